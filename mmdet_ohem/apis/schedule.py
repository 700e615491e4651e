"""What ``--steps`` and ``--accumulate`` change in a config."""

from collections.abc import Iterable
from typing import Any

from mmengine.config import Config

from ..engine.checkpoints.resuming import get_accumulation_count
from ..utils.errors import UserError

_MAX_CHECKPOINT_INTERVAL, _MAX_VAL_INTERVAL = 1000, 5000  # iterations, for a config that counted epochs


def _get_schedulers(cfg: Config, by_epoch: bool) -> list:
    schedulers = cfg.get('param_scheduler') or []
    return [
        s for s in (schedulers if isinstance(schedulers, list) else [schedulers]) if s.get('by_epoch', True) == by_epoch
    ]


def _scale_count(count: int, factor: float) -> int:
    return max(1, round(count * factor))


def _stretch_schedulers(schedulers: Iterable[Any], factor: float) -> None:
    for scheduler in schedulers:
        if 'milestones' in scheduler:
            scheduler.milestones = [_scale_count(step, factor) for step in scheduler.milestones]
        for key in ('begin', 'end', 'T_max', 'step_size'):
            if scheduler.get(key):
                scheduler[key] = _scale_count(scheduler[key], factor)
        if 'end' in scheduler:  # a linear schedule needs two steps
            scheduler.end = max(scheduler.end, scheduler.get('begin', 0) + 2)


def _convert_to_iterations(cfg: Config, iteration_count: int) -> None:
    """Replace an epoch-based schedule by one of the same shape. A warmup takes at most a tenth of it."""
    warmups, schedulers = _get_schedulers(cfg, by_epoch=False), _get_schedulers(cfg, by_epoch=True)
    warmup_end = max((scheduler.get('end', 1) for scheduler in warmups), default=1)
    _stretch_schedulers(warmups, min(1, iteration_count / 10 / warmup_end))
    _stretch_schedulers(schedulers, iteration_count / cfg.train_cfg.max_epochs)
    for scheduler in schedulers:
        scheduler.by_epoch = False
        scheduler.pop('convert_to_iter_based', None)
    cfg.train_cfg = dict(type='IterBasedTrainLoop', max_iters=iteration_count, val_interval=_MAX_VAL_INTERVAL)
    cfg.merge_from_dict({
        'default_hooks.checkpoint': dict(type='CheckpointHook', by_epoch=False, interval=_MAX_CHECKPOINT_INTERVAL),
        'log_processor.by_epoch': False,
    })  # fmt: skip
    cfg.default_hooks.checkpoint.setdefault('max_keep_ckpts', 4)


def set_steps(cfg: Config, update_count: int) -> None:
    """Train for ``update_count`` updates, with the warmup and the learning rate decays moved in proportion."""
    iteration_count = update_count * get_accumulation_count(cfg)
    if 'max_iters' not in cfg.train_cfg:
        _convert_to_iterations(cfg, iteration_count)
        return
    _stretch_schedulers(_get_schedulers(cfg, by_epoch=False), iteration_count / cfg.train_cfg.max_iters)
    cfg.train_cfg.max_iters = iteration_count


def set_accumulation(cfg: Config, pass_count: int) -> None:
    """Split each update's images into ``pass_count`` passes, whatever their number was before.

    mmengine counts each pass as an iteration, so all iteration counts change to match.
    """
    image_count = cfg.train_dataloader.batch_size * get_accumulation_count(cfg)
    if image_count % pass_count:
        raise UserError(f'--accumulate {pass_count} does not divide the batch size of {image_count}')
    if (factor := pass_count / get_accumulation_count(cfg)) == 1:
        return
    _stretch_schedulers(_get_schedulers(cfg, by_epoch=False), factor)
    cfg.train_dataloader.batch_size, cfg.optim_wrapper.accumulative_counts = image_count // pass_count, pass_count
    if 'max_iters' in cfg.train_cfg:
        for key in ('max_iters', 'val_interval'):
            cfg.train_cfg[key] = _scale_count(cfg.train_cfg.get(key, 1000), factor)
    if (checkpoint := cfg.get('default_hooks', {}).get('checkpoint')) and not checkpoint.get('by_epoch', True):
        checkpoint.interval = _scale_count(checkpoint.interval, factor) if checkpoint.get('interval', -1) > 0 else -1
    if 'base_batch_size' in cfg.get('auto_scale_lr', {}):
        cfg.auto_scale_lr.base_batch_size /= factor
