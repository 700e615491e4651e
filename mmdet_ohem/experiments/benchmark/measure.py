"""Clocks and counters."""

import time
import warnings
from collections.abc import Callable, Mapping
from itertools import accumulate
from statistics import median
from typing import Any

import torch
from mmengine.device import get_device
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

_ALLOCATORS = {'empty', 'empty_like', 'empty_strided', 'new_empty', 'new_empty_strided', '_unsafe_view'}


def _synchronize() -> None:
    if get_device() != 'cpu':
        getattr(torch, get_device()).synchronize()


def measure_seconds(work: Callable[[], object]) -> float:
    """Time one call, with all it queued on a GPU."""
    _synchronize()
    start = time.perf_counter()
    work()
    _synchronize()
    return time.perf_counter() - start


def interleave(variants: Mapping[str, Callable[[], object]], round_count: int) -> dict[str, list[float]]:
    """Time each variant once per round, so that drift in the machine's speed affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(round_count):
        for name, variant in variants.items():
            times[name].append(measure_seconds(variant))
    return times


def summarize_times(times: list[float], item_count: int = 1, extra_seconds: float = 0) -> dict[str, float]:
    """Return table columns of milliseconds per item, for timings of ``item_count`` items each."""
    statistics = {'median ms': median(times), 'min ms': min(times), 'max ms': max(times)}
    return {name: 1000 * (value / item_count + extra_seconds) for name, value in statistics.items()}


def add_speedups(rows: list[dict], *peers: str) -> list[dict]:
    """Add how many times faster each row is than each of ``peers`` that has a row."""
    medians = {next(iter(row.values())): row['median ms'] for row in rows}
    return [row | {f'x {peer}': medians[peer] / row['median ms'] for peer in peers if peer in medians} for row in rows]


def measure_peak_bytes(work: Callable[[], object]) -> int:
    """Return the most bytes of new tensors alive at once."""
    if get_device() == 'cuda':
        torch.cuda.reset_peak_memory_stats()
        allocated_before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - allocated_before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    changes = [event for event in profiler.profiler.kineto_results.events() if event.name() == '[memory]']
    return max(accumulate(event.nbytes() for event in changes), default=0)


def count_syncs(work: Callable[[], object]) -> dict[str, int]:
    """Return a table column with the number of host synchronizations that torch reports; none without a CUDA GPU."""
    if get_device() != 'cuda':
        return {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        torch.cuda.set_sync_debug_mode('warn')
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode('default')
    return {'syncs': sum('called a synchronizing' in str(warning.message) for warning in caught)}


class OperatorTrace(TorchDispatchMode):
    """Records the name, dtypes and shapes of each operator that computes: views and bare allocations are left out."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[tuple[str, list[tuple[torch.dtype, torch.Size]]]] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = function(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
        is_empty = not any(tensor.numel() for tensor in tensors)  # also a query such as prim.device
        if not (function.is_view or is_empty or function.overloadpacket.__name__ in _ALLOCATORS):
            self.operators.append((str(function), [(tensor.dtype, tensor.shape) for tensor in tensors]))
        return result
