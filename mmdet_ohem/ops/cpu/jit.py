"""Numba kernels that take tensors and follow torch's thread setting."""

from collections.abc import Callable
from typing import Any

import numba
import torch

from ...utils.jit import compile_cached


def tensor_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a multi-threaded CPU kernel that sees tensors as arrays, without a copy."""
    compiled = compile_cached(parallel=True, fastmath={'contract'})(function)

    def launch(*args: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        if torch.get_num_threads() != threads:  # numba's start-up resets the OpenMP pool that both use
            torch.set_num_threads(threads)
        compiled(*(a.detach().numpy() if isinstance(a, torch.Tensor) else a for a in args))

    return launch
