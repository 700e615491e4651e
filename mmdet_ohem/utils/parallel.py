"""Work on all cores, with a progress bar."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar('Item')
Result = TypeVar('Result')


def get_core_count() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], title: str, workers: int | None = None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order. Only a few results wait in memory at a time."""
    workers = workers or get_core_count()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as executor:
        for done in tqdm(range(len(items)), desc=title, unit='image', delay=1, mininterval=1):
            while len(pending) < 4 * workers and done + len(pending) < len(items):
                pending.append(executor.submit(function, items[done + len(pending)]))
            yield pending.popleft().result()
