"""Resuming under the config in force: what may not change, and how everything else takes effect."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...compat.checkpoints import read_checkpoint
from ...compat.configs import get_type_name
from ...utils.errors import UserError
from ..run_directory import RunDirectory
from .loading import get_dataset_meta

_ADVICE = 'To start a new run from these weights, pass --load-from instead of --resume'
_FIXED_KEYS = re.compile(r'model\.type|model\.train_cfg\..*|model\..*init_cfg.*|optim_wrapper\.optimizer\.type')
_SPEED_KEYS = re.compile(r'.*\.sampler\.(screen|chunk_size)\b.*')
_SCHEDULE_KEYS = re.compile(r'(param_scheduler|optim_wrapper\.optimizer)\..*')


def _flatten(node: Any, prefix: str = '') -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _flatten(get_type_name(node) if key == 'type' else child, f'{prefix}{key}.')
    elif node is not None:
        yield prefix[:-1], node


def get_accumulation_count(cfg: Config) -> int:
    """Return the number of iterations per update."""
    return (cfg.get('optim_wrapper') or {}).get('accumulative_counts', 1)


def has_stateful_scheduler(cfg: Config) -> bool:
    """Return whether the schedule depends on validation results, and so cannot be replayed."""
    return 'Plateau' in str(cfg.get('param_scheduler'))


@dataclass
class ResumePoint:
    """The checkpoint that a run resumes from."""

    path: Path
    saved_cfg: Config | None  # of the run that wrote it
    iteration_scale: float  # the new number of iterations per update over the checkpoint's
    is_fork: bool  # whether resuming in place would overwrite checkpoints of the run in the work directory

    def read_checkpoint(self) -> dict:
        """Return the checkpoint, with its iteration count converted."""
        checkpoint = read_checkpoint(self.path)
        meta = checkpoint['meta']
        meta['iter'] = int(meta['iter'] * self.iteration_scale)
        runtime_info = checkpoint['message_hub'].get('runtime_info', {})
        for key in list(runtime_info):
            if key in ('max_iters', 'max_epochs', 'cfg', 'dataset_meta') or (
                self.is_fork and key.startswith(('best_', 'keep_ckpt'))
            ):
                del runtime_info[key]
            elif (
                key.startswith('best_ckpt') and runtime_info[key]
            ):  # the hook deletes this file, so it must not be a copy's original
                runtime_info[key] = str(self.path.with_name(Path(runtime_info[key]).name))
        return checkpoint


def find_resume_point(path: Path, cfg: Config, latest: Path | None, work_dir: Path) -> ResumePoint:
    """Describe resuming from ``path`` into ``work_dir``, whose own last checkpoint is ``latest``."""
    checkpoint = read_checkpoint(path, lazily=True)
    if 'iter' not in checkpoint.get('meta', {}) or 'message_hub' not in checkpoint:
        raise UserError(f'{path} holds only weights; start from it with --load-from FILE')
    is_latest = latest is not None and path.samefile(latest)
    saved_paths = RunDirectory(work_dir if is_latest else path.parent).find_saved_configs()
    saved_cfg = Config.fromfile(saved_paths[0]) if saved_paths else None
    saved_count = checkpoint['meta'].get('accumulation_count') or get_accumulation_count(saved_cfg or cfg)
    scale = get_accumulation_count(cfg) / saved_count
    return ResumePoint(path.absolute(), saved_cfg, scale, is_fork=scale != 1 or not is_latest)


def check_resumable(cfg: Config, point: ResumePoint, checkpoint: dict, classes: Sequence[str] | None) -> None:
    """Reject, by name, the settings that differ from the checkpoint's run and cannot take effect."""
    saved_classes = get_dataset_meta(checkpoint).get('classes')
    if classes and saved_classes and list(classes) != list(saved_classes):
        differing = sorted(set(classes) ^ set(saved_classes)) or ['their order']
        raise UserError(f'the classes differ from those of {point.path}: {", ".join(differing)}. {_ADVICE}')
    seed, saved_seed = (cfg.get('randomness') or {}).get('seed'), checkpoint['meta'].get('seed')
    changes = {'randomness.seed': (saved_seed, seed)} if None not in (seed, saved_seed) and seed != saved_seed else {}
    if point.saved_cfg is not None:
        old, new = dict(_flatten(point.saved_cfg.to_dict())), dict(_flatten(cfg.to_dict()))
        for key in sorted(old.keys() | new.keys()):
            is_fixed = _FIXED_KEYS.fullmatch(key) or (has_stateful_scheduler(cfg) and _SCHEDULE_KEYS.fullmatch(key))
            if is_fixed and not _SPEED_KEYS.fullmatch(key) and old.get(key) != new.get(key):
                changes[key] = old.get(key), new.get(key)
        if ('train_cfg.max_epochs' in old) != ('train_cfg.max_epochs' in new):
            changes['train_cfg.max_epochs (which --steps replaces)'] = (
                old.get('train_cfg.max_epochs'),
                new.get('train_cfg.max_epochs'),
            )
    if changes:
        described = '; '.join(f'{key} was {old!r} and is {new!r}' for key, (old, new) in list(changes.items())[:5])
        raise UserError(f'a resumed run cannot change these settings: {described}. {_ADVICE}')


def apply_current_schedule(checkpoint: dict, optim_wrapper: Any, schedulers: Any) -> None:
    """Advance the config's own schedulers to the checkpoint's step, and keep only the checkpoint's optimizer state.

    mmengine would restore the saved learning rates and schedulers, whatever the config says now.
    """
    iteration_count, epoch_count = checkpoint['meta']['iter'], checkpoint['meta']['epoch']
    checkpoint.pop('param_schedulers', None)
    by_epoch, by_iteration = ([s for s in schedulers or () if s.by_epoch == kind] for kind in (True, False))
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # they warn that the optimizer has not stepped
        for iteration in range(iteration_count):
            is_epoch_end = (iteration + 1) * epoch_count // iteration_count > iteration * epoch_count // iteration_count
            for scheduler in by_iteration + by_epoch * is_epoch_end:
                scheduler.step()
    if saved := checkpoint.get('optimizer'):
        current = optim_wrapper.state_dict()
        if [group['params'] for group in current['param_groups']] != [
            group['params'] for group in saved['param_groups']
        ]:
            raise UserError(f'a resumed run cannot change its frozen layers or optim_wrapper.paramwise_cfg. {_ADVICE}')
        checkpoint['optimizer'] = current | {
            key: saved[key] for key in ('state', 'loss_scaler') if key in saved and key in current
        }
