"""The hook that logs what is mined."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook

from ..data.geometry import flatten_transforms, is_untracked
from ..data.wrappers import collect_transforms, compute_dataset_fingerprint, walk_datasets
from ..engine.run_directory import MINING_LOG_NAME
from ..models.sampler import OHEMNMSSampler, find_ohem_samplers
from ..utils.errors import UserError
from .mining_log import create_empty_log, read_log, write_log
from .mining_summary import ImageSummary, compute_curve_point, downsample_curve, summarize, track_image
from .training_label_errors import trim_candidates, update_candidates

_MAX_BUFFERED_RECORDS = 1000  # bounds the device memory of a very long interval
_WRITE_EVERY = 60  # seconds; the file is also written with each checkpoint and evaluation


def _describe_sampler(runner: Any, sampler: OHEMNMSSampler | None) -> str:
    own = getattr(getattr(getattr(runner.model, 'module', runner.model), 'roi_head', None), 'bbox_sampler', None)
    return str(sampler or (type(own[0] if isinstance(own, list) else own).__name__ if own else ''))


@HOOKS.register_module()
class MiningLogHook(Hook):
    """Sends mining metrics to the log and the visual back ends, and keeps ``mining.json`` for ``mmdet-ohem report``.

    A cascade is logged by its first stage, the one that sees all proposals. A run with
    another sampler gets its loss and evaluations logged, for comparison.

    Args:
        interval: Steps between points of the curves.
    """

    priority = 'NORMAL'  # before the logger's and the checkpoint's hooks

    def __init__(self, interval: int = 20) -> None:
        if interval < 1:
            raise UserError(f"MiningLogHook's interval must be at least 1, got {interval}")
        self.interval = interval
        self.log: dict | None = None
        self.sampler: OHEMNMSSampler | None = None
        self._step, self._logs_boxes = 0, True
        self._summaries: list[ImageSummary] = []
        self._losses: list[torch.Tensor] = []
        self._written = time.monotonic()

    def before_train(self, runner: Any) -> None:
        """Start listening. A resumed run's log is truncated to its checkpoint."""
        start = getattr(runner, 'resume_point', None)
        directory = start.path.parent if start and start.is_fork else runner.work_dir
        resumed = runner.iter > 0 and Path(directory, MINING_LOG_NAME).exists()
        self.log = log = read_log(directory) if resumed else create_empty_log()
        for entry in log['curve'] + log['evaluations']:
            entry['step'] = math.ceil(entry['step'] * (start.iteration_scale if start else 1))
        for key in ('curve', 'evaluations'):
            log[key] = [entry for entry in log[key] if entry['step'] <= runner.iter]
        self.sampler = next(iter(find_ohem_samplers(runner.model)), None)
        dataset = runner.train_dataloader.dataset
        log.update(
            classes=list(next(walk_datasets(dataset)).metainfo['classes']), rule=_describe_sampler(runner, self.sampler)
        )
        if self.sampler:
            self.sampler.records = []
            self._request_geometry(runner, list(flatten_transforms(collect_transforms(dataset))))

    def _request_geometry(self, runner: Any, transforms: list) -> None:
        """Make the pipeline pass on the matrix that maps boxes back, or log no boxes if a transform keeps none."""
        for transform in transforms:
            if hasattr(transform, 'meta_keys') and 'homography_matrix' not in transform.meta_keys:
                transform.meta_keys = (*transform.meta_keys, 'homography_matrix')
        if untracked := next(filter(is_untracked, transforms), None):
            self._logs_boxes = False
            runner.logger.warning(
                f'The mining log has curves but no boxes, because {type(untracked).__name__} does not record how it moves them.'
            )

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        """Buffer the loss, and flush every ``interval`` steps."""
        self._losses.append(outputs['loss'].detach())
        self._step = runner.iter + 1
        if self.every_n_train_iters(runner, self.interval) or self.is_last_train_iter(runner):
            self.flush_buffers(runner)
        elif self.sampler and len(self.sampler.records or ()) >= _MAX_BUFFERED_RECORDS:
            self._summarize_records()

    def _summarize_records(self) -> None:
        if self.sampler and self.sampler.records:
            self._summaries += summarize(self.sampler.records, self.sampler.scorer)
            self.sampler.records = []

    def flush_buffers(self, runner: Any) -> None:
        """Read the buffered steps from the device and log them as one point. All ranks must call this."""
        if not self._losses:
            return
        self._summarize_records()
        gathered = all_gather_object((self._summaries, float(torch.stack(self._losses).mean())))
        self._summaries, self._losses = [], []
        if not is_main_process() or self.log is None:
            return
        log, step = self.log, self._step
        summaries = [summary for own, _ in gathered for summary in own]
        point: dict = dict(step=step, loss=sum(loss for _, loss in gathered) / len(gathered))
        if summaries and self.sampler:
            num_classes = self.sampler.scorer.head.num_classes
            point |= compute_curve_point(summaries, num_classes)
            scalars = {key: value for key, value in point.items() if key not in ('step', 'loss', 'classes', 'audits')}
            runner.logger.info(
                f'Mining [{step}]  ' + '  '.join(f'{key}: {value:.4g}' for key, value in scalars.items())
            )
            scalars['classes_picked'] = len(point['classes'])
            runner.visualizer.add_scalars({f'mining/{key}': value for key, value in scalars.items()}, step=step)
            for summary in (summary for summary in summaries if self._logs_boxes and summary.has_original_boxes):
                track_image(log['watched'], summary, step)
                if 2 * step > runner.max_iters:
                    update_candidates(log['suspects'], summary, step)
            log['suspects'] = trim_candidates(log['suspects'])
        log['curve'] = downsample_curve([*log['curve'], point])
        if time.monotonic() - self._written > _WRITE_EVERY:
            self._write(runner)

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        """Keep the evaluation. Only the latest keeps its AP by class."""
        if self.log is not None and metrics:
            for entry in self.log['evaluations']:
                entry['metrics'] = {key: value for key, value in entry['metrics'].items() if '/AP/' not in key}
            numbers = {key: float(value) for key, value in metrics.items() if isinstance(value, int | float)}
            fingerprint = compute_dataset_fingerprint(runner.val_dataloader.dataset)
            entry = dict(step=runner.iter, metrics=numbers, fingerprint=fingerprint)
            self.log['evaluations'] = [*self.log['evaluations'][-999:], entry]
            self._write(runner)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        """Write the log, so that it reaches as far as the checkpoint."""
        self._write(runner)

    def after_train(self, runner: Any) -> None:
        """Write the log."""
        self._write(runner)

    def _write(self, runner: Any) -> None:
        if is_main_process() and self.log is not None:
            if hasattr(runner, 'directory'):
                runner.directory.verify_writer()
            write_log(runner.work_dir, self.log)
            self._written = time.monotonic()
