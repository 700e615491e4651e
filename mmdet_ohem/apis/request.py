"""Resolving a run's config from its request: a base config and the flags given so far.

A request is an ordered dict. Its keys are flag names, and ``--cfg-options`` keys with a prefix. A key that is given
again replaces the earlier one and moves to the end, and resolving always starts from the base config, so repeating a
command changes nothing.
"""

import ast
import copy
import warnings
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device

from ..compat.configs import set_filename
from ..engine.checkpoints.loading import resolve_checkpoint_path
from ..engine.checkpoints.resuming import get_accumulation_count
from ..engine.run_directory import RunDirectory, compute_text_digest, find_latest_checkpoint, is_saved_config
from ..engine.runner import get_checkpoint_out_dir
from ..utils.errors import UserError
from . import config as configs
from .background_config import use_background
from .data_config import use_data, use_proposals
from .schedule import set_accumulation, set_steps

_OPTION_PREFIX = 'option:'
_PATH_FLAGS = 'data', 'val_data', 'background', 'proposals', 'weights', 'load_from'


def make_request(cfg_options: dict | None, **flags: Any) -> dict:
    """Return the request of one command. Paths become absolute, so that a run resumes from any directory."""
    options = dict(cfg_options or {})
    if options.get('load_from'):
        flags['load_from'] = flags.get('load_from') or options.pop('load_from')
    request = {_OPTION_PREFIX + key: value for key, value in options.items()}
    for name, value in flags.items():
        if value and name in _PATH_FLAGS:
            path = Path(value).expanduser()
            value = str(path.absolute() if path.exists() and value != 'scratch' else value)
        if value:
            request[name] = value
    return request


def merge_requests(saved: dict, new: dict) -> dict:
    """Return ``saved`` followed by ``new``, with each key once."""
    return {key: value for key, value in saved.items() if key not in new} | new


def apply_request(base: Config, request: dict) -> tuple[Config, list[str]]:
    """Return the config that ``request`` makes of ``base``, and log lines on the choices made."""
    cfg, messages = copy.deepcopy(base), []
    if 'val_data' in request and 'data' not in request:
        raise UserError('--val-data goes with --data')
    if 'background_ratio' in request and 'background' not in request:
        raise UserError('--background-ratio goes with --background')
    for key, value in request.items():
        if key.startswith(_OPTION_PREFIX):
            configs.merge_options(cfg, {key.removeprefix(_OPTION_PREFIX): copy.deepcopy(value)})
        elif key == 'data':
            messages += use_data(cfg, value, request.get('val_data'))
        elif key == 'proposals':
            use_proposals(cfg, value)
        elif key in ('weights', 'weights_style'):
            configs.use_weights(cfg, request.get('weights'), request.get('weights_style'))
        elif key == 'steps':
            set_steps(cfg, value)
        elif key == 'load_from':
            cfg.load_from = value
        elif key == 'amp' and get_device() == 'cuda':
            cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')
        elif key == 'amp':
            warnings.warn(
                '--amp has no effect without a GPU; model.precision sets the precision on a CPU', stacklevel=2
            )
        elif key == 'auto_scale_lr':
            if 'base_batch_size' not in cfg.get('auto_scale_lr', {}):
                raise UserError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config')
            cfg.auto_scale_lr.enable = True
    if 'background' in request:  # after --data, which replaces the datasets
        use_background(cfg, request['background'], request.get('background_ratio'))
    if 'accumulate' in request:  # last, so that every count in the request is in whole updates
        set_accumulation(cfg, request['accumulate'])
    return cfg, messages


def _read_saved_request(directory: RunDirectory, given: Config) -> tuple[Config, dict, bool]:
    """Return the base config and the request of the run in ``directory``, and whether the base replaces ``given``."""
    if not (paths := directory.find_saved_configs()):
        return given, {}, False
    state, saved_cfg = directory.read_state(), configs.load_config(paths[0])
    is_given = bool(given.filename) and Path(given.filename).is_file() and paths[0].samefile(given.filename)
    if stored := state.get('request'):
        if state['config_digest'] == compute_text_digest(paths[0].read_text(encoding='utf-8')):
            try:
                flags, base = ast.literal_eval(stored['flags']), ast.literal_eval(stored['base_config'])
            except (ValueError, SyntaxError):  # a value such as inf has no literal
                pass
            else:
                uses_stored_base = is_given or stored['is_pinned']
                return Config(base) if uses_stored_base else given, flags, stored['is_pinned']
    elif not (is_given or saved_cfg.get('set_by_flags')):
        return given, {}, False
    # The saved config was edited, or no request was stored with it, so it is the base from now on.
    saved_cfg.pop('set_by_flags', None)
    saved_cfg.update(resume=False, load_from=None if saved_cfg.get('resume') else saved_cfg.get('load_from'))
    pass_count = get_accumulation_count(saved_cfg)
    set_accumulation(saved_cfg, 1)
    return saved_cfg, {'accumulate': pass_count}, True


def _extract_resume(given: Config, request: dict, resume: str | Path | None) -> tuple[dict, str | Path | None]:
    """Translate mmengine's ``resume = True``, under which ``load_from`` names the checkpoint, into ``--resume``."""
    if given.get('resume') and given.filename and is_saved_config(Path(given.filename)):
        given.update(resume=False, load_from=None)  # how an earlier process joined the run
    request = dict(request)
    if request.pop(f'{_OPTION_PREFIX}resume', given.get('resume')) and not resume:
        resume, given.load_from = request.pop('load_from', None) or given.get('load_from') or 'auto', None
    return request, resume


def resolve_config(
    config: str | Path | Config, request: dict, work_dir: str | Path | None = None, resume: str | Path | None = None
) -> tuple[Config, list[str]]:
    """Return the config of a training run, and log lines for it. Nothing is written.

    ``resume`` is 'auto' or a checkpoint. With it, ``request`` is added to that of the run being resumed.
    """
    given = configs.load_config(config)
    given.pop('set_by_flags', None)
    request, resume = _extract_resume(given, request, resume)
    work_dir = configs.choose_work_dir(given, work_dir or request.get(f'{_OPTION_PREFIX}work_dir'))
    checkpoint = None if resume in (None, 'auto') else Path(resolve_checkpoint_path(str(resume)))
    base, is_pinned = given, False
    saved_request: dict = {}
    if resume:
        has_own_run = checkpoint and RunDirectory(checkpoint.parent).find_saved_configs()
        base, saved_request, is_pinned = _read_saved_request(
            RunDirectory(checkpoint.parent if checkpoint and has_own_run else work_dir), given
        )
    merged = merge_requests(saved_request, request)
    cfg, messages = apply_request(base, merged)
    if resume == 'auto' and not (checkpoint := find_latest_checkpoint(work_dir, get_checkpoint_out_dir(cfg))):
        messages.append(f'No checkpoint in {work_dir} to resume from: starting at step 0.')
    if checkpoint and not is_pinned and saved_request and merged.get('load_from') != saved_request.get('load_from'):
        raise UserError(f'a resumed run cannot change load_from; drop --resume to start from {merged["load_from"]}')
    if is_pinned:
        messages.append("The run's saved config is its base, so CONFIG is not used; change the run with flags.")
    set_filename(cfg, given.filename)
    stored = dict(base_config=repr(base.to_dict()), flags=repr(merged), is_pinned=is_pinned)
    cfg.update(work_dir=str(work_dir), resume=False, resume_from=checkpoint and str(checkpoint), run_request=stored)
    return cfg, messages
