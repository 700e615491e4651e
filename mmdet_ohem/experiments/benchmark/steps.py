"""The training step, on preloaded batches."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import torch
from mmengine.optim import build_optim_wrapper

from ...models import TunedFastRCNN
from .measure import (
    OperatorTrace,
    add_speedups,
    count_syncs,
    interleave,
    measure_peak_bytes,
    measure_seconds,
    summarize_times,
)
from .peers import build_upstream_model, make_naive
from .workload import Workload

_MIN_SCREENED_WIDTH = 1024
_GPU_BATCH_COUNT = 16  # per round; a CPU's round is one batch
_NEVER = 10**9


def _get_model_builders(work: Workload) -> dict[str, Callable[[], Any]]:
    cfg = work.cfg.model
    exact = {**cfg.train_cfg.rcnn.sampler, 'screen': False}
    builders = {
        'stock-random': lambda: build_upstream_model(work.build_model(), cfg, 'RandomSampler'),
        'stock-ohem': lambda: build_upstream_model(work.build_model(), cfg, 'OHEMSampler'),
        'stock-ohem-bf16': lambda: build_upstream_model(work.build_model(), cfg, 'OHEMSampler'),
        'naive': lambda: make_naive(work.build_model(exact)),
        'heuristic': lambda: work.build_model(
            dict(type='RandomSampler', num=exact['num'], pos_fraction=0.25), bg_lo=0.1
        ),
        'exact': lambda: work.build_model(exact),
        'screened': lambda: work.build_model({**exact, 'screen': True}),
    }
    if not work.bf16:  # our precision is fp32 here, so that row is stock-ohem
        del builders['stock-ohem-bf16']
    if min(cfg.roi_head.bbox_head.fc_channels) < _MIN_SCREENED_WIDTH:
        del builders['screened']
    return builders


class _Trainer:
    """One variant's model, optimizer and batches."""

    def __init__(self, work: Workload, model: Any, items: list[dict], bf16: bool) -> None:
        self.model, self.is_upstream = model.train(), not isinstance(model, TunedFastRCNN)
        self.autocast = partial(torch.autocast, work.device.type, torch.bfloat16, enabled=bf16)
        is_padded = not self.is_upstream and not model.find_unsupported_settings()
        collate = [model.data_preprocessor.get_collate_function()] if is_padded else []
        self.batches = work.preload_batches(items, work.cfg.train_dataloader.batch_size, *collate)
        self.optimizer = build_optim_wrapper(model, work.cfg.optim_wrapper)

    def compute_gradients(self, batch: Any) -> dict:
        """Run the forward and the backward pass, and return the logged values."""
        with self.autocast():
            losses = self.model(**self.model.data_preprocessor(batch, True), mode='loss')
        loss, log_vars = self.model.parse_losses(losses)
        self.optimizer.backward(loss)
        return log_vars

    def run_step(self, batch: Any) -> None:
        """Train on one batch. mmengine's runner reads every logged value in every step, and ``OHEMRunner`` does not."""
        log_vars = self.compute_gradients(batch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        for value in log_vars.values() if self.is_upstream else ():
            value.item()

    def run_round(self) -> None:
        """Train on every batch."""
        for batch in self.batches:
            self.run_step(batch)

    def count_resources(self) -> dict:
        """Return table columns for a warm step."""
        with OperatorTrace() as trace:
            self.compute_gradients(self.batches[0])
        self.optimizer.zero_grad()
        states = [value for state in self.optimizer.optimizer.state.values() for value in state.values()]
        resident_bytes = sum(t.nbytes for t in (*self.model.parameters(), *states) if isinstance(t, torch.Tensor))
        peak_bytes = measure_peak_bytes(partial(self.run_step, self.batches[0]))
        return {'operators': len(trace.operators), 'peak GB': (peak_bytes + resident_bytes) / 1e9}


def _measure_periodic_screening(trainer: _Trainer, image_count: int, usual_seconds: float) -> float:
    """Time a step with audits and one with a refresh, and return the seconds that they add to the mean step."""
    screen, run_step = trainer.model.roi_head.bbox_sampler.screen, partial(trainer.run_step, trainer.batches[0])
    defaults = type(screen.options)()
    screen.options.min_agreement, screen.options.audit_every = 0, 1
    audit_seconds = measure_seconds(run_step) - usual_seconds
    screen.options.audit_every = _NEVER
    screen.checkpoint()
    refresh_seconds = measure_seconds(run_step) - usual_seconds
    return max(audit_seconds, 0) / defaults.audit_every + max(refresh_seconds, 0) * image_count / defaults.refresh_every


def time_training_step(work: Workload, round_count: int, names: Sequence[str] | None) -> list[dict]:
    """Time each variant on the same preloaded batches, after a warm-up on every one of them."""
    batch_size = work.cfg.train_dataloader.batch_size
    batch_count = 1 if work.device.type == 'cpu' else _GPU_BATCH_COUNT
    dataset = work.build_dataset('train_dataloader', 4 * batch_size * batch_count)
    shapes = [(info['width'] < info['height'], i) for i in range(len(dataset)) for info in [dataset.get_data_info(i)]]
    order = [index for _, index in sorted(shapes)] * batch_size * batch_count  # landscape images first
    items = [dataset[index] for index in order[: batch_size * batch_count]]
    trainers, resources = {}, {}
    for name, build_model in _get_model_builders(work).items():
        if names and name not in names:
            continue
        trainer = trainers[name] = _Trainer(work, build_model(), items, name.endswith('bf16'))
        if name == 'screened':
            screen = trainer.model.roi_head.bbox_sampler.screen
            screen.options.audit_every = screen.options.refresh_every = _NEVER
            screen.images = screen.options.warmup + 1
        trainer.run_round()
        resources[name] = trainer.count_resources()
        resources[name] |= count_syncs(partial(trainer.run_step, trainer.batches[0]))
    times = interleave({name: trainer.run_round for name, trainer in trainers.items()}, round_count)
    rows = []
    for name, trainer in trainers.items():
        usual_seconds = median(times[name]) / batch_count
        extra_seconds = _measure_periodic_screening(trainer, batch_size, usual_seconds) if name == 'screened' else 0
        rows.append({'step': name, **summarize_times(times[name], batch_count, extra_seconds), **resources[name]})
    return add_speedups(rows, 'stock-ohem', 'stock-ohem-bf16')
