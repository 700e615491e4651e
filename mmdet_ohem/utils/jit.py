"""Compilation with numba. Import this module only where a kernel is about to run: numba is slow to load."""

from collections.abc import Callable
from typing import Any

import numba


def compile_cached(**options: Any) -> Callable[[Callable], Any]:
    """Return ``numba.njit(**options)`` with the disk cache, or without it if no cache directory is writable."""

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return decorate
