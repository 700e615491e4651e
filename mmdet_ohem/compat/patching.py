"""Temporary replacement of a module's ``forward``. Upstream RoI heads offer no other way to alter one pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def replace_forward(module: nn.Module, forward: Callable) -> Iterator[None]:
    """Make calls of ``module`` run ``forward`` inside the context."""
    vars(module)['forward'] = forward
    try:
        yield
    finally:
        del vars(module)['forward']
