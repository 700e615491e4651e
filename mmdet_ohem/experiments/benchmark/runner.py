"""The real runner, with its loader, logger and mining log, beside the bare step of the same model."""

import time
from typing import Any

import torch
from mmengine.hooks import Hook

from ...models.sampler import find_ohem_samplers
from .measure import add_speedups, interleave, measure_seconds, summarize_times

_MAX_BARE_BATCH_COUNT = 100


class RunnerTimer(Hook):
    """Times a run in ``round_count`` rounds of ``step_count`` steps, after one such round of warm-up."""

    priority = 'LOWEST'

    def __init__(self, step_count: int, round_count: int, state: dict) -> None:
        self.step_count, self.round_count, self.state = step_count, round_count, state
        self.timestamps: list[float] = []
        self.rows: list[dict] = []

    def before_train(self, runner: Any) -> None:
        """Load the workload's weights."""
        runner.model.load_state_dict(self.state)
        if next(runner.model.parameters()).is_cuda:
            torch.cuda.empty_cache()
        self._add_timestamp()

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        """Record the end of each round."""
        if self.every_n_train_iters(runner, self.step_count):
            self._add_timestamp()

    def _add_timestamp(self) -> None:
        measure_seconds(bool)  # waits for the device
        self.timestamps.append(time.perf_counter())

    def after_train(self, runner: Any) -> None:
        """Time the bare step on batches preloaded from the same loader, and fill ``rows``."""
        is_cuda = next(runner.model.parameters()).is_cuda
        memory = {'reserved GB': torch.cuda.memory_reserved() / 1e9} if is_cuda else {}
        warmup_seconds, *times = (end - start for start, end in zip(self.timestamps, self.timestamps[1:], strict=False))
        # The loop's own iterator: a second one over mmdet's AspectRatioBatchSampler would never fill a batch.
        batches = [
            next(runner.train_loop.dataloader_iterator) for _ in range(min(self.step_count, _MAX_BARE_BATCH_COUNT))
        ]
        for sampler in find_ohem_samplers(runner.model):
            sampler.records = None

        def run_bare_steps() -> None:
            for batch in batches:
                runner.model.train_step(batch, runner.optim_wrapper)

        interleave({'warm-up': run_bare_steps}, int(is_cuda))
        [bare_times] = interleave({'bare': run_bare_steps}, self.round_count).values()
        rows: list[dict] = [
            {
                'runner': 'bare step',
                **summarize_times(bare_times, len(batches)),
                'warm-up round s': '',
                **dict.fromkeys(memory, ''),
            },
            {
                'runner': 'with loader and logs',
                **summarize_times(times, self.step_count),
                'warm-up round s': warmup_seconds,
                **memory,
            },
        ]
        self.rows = add_speedups(rows, 'bare step')
