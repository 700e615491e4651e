"""Training one config with its own sampler and with mining, on equal data, steps and seeds."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.config import Config

from ..analysis.comparison_report import render_comparison
from ..analysis.comparison_summary import BASELINE, MINING, describe_verdict
from ..compat.configs import get_type_name
from ..compat.device import select_device
from ..data.annotations.splits import compute_fingerprint
from ..engine.checkpoints.loading import resolve_checkpoint_path
from ..evaluation.comparison import DEFAULT_RECALLS, Comparison
from ..utils.errors import UserError
from ..utils.files import compute_file_digest
from ..utils.outputs import write_output
from .config import load_config, lower_score_threshold
from .data_config import collect_data_digests, require_data
from .request import make_request, resolve_config
from .resumable_run import ResumableRun

UPSTREAM = 'upstream_ohem'
_MIN_SCORE = 0.001  # samplers shift the scores, so a higher threshold would limit their recalls unequally
_SHARED_SAMPLER_KEYS = 'num', 'pos_fraction', 'neg_pos_ub', 'add_gt_as_proposals'


@dataclass
class ComparisonResult:
    """What ``compare`` returns."""

    comparison: Comparison
    verdict: str
    config_lines: str
    page: Path
    runs: dict[str, list[ResumableRun]]


def _get_stages(cfg: Config) -> list:
    stages = (cfg.model.get('train_cfg') or {}).get('rcnn')
    if not stages:
        raise UserError(
            f'compare needs a two-stage detector, and this {get_type_name(cfg.model)} has no train_cfg.rcnn'
        )
    return stages if isinstance(stages, list) else [stages]


def _set_sampler(cfg: Config, variant: str) -> None:
    """Give ``cfg`` a variant's sampler. If the config already mines, the baseline is random sampling."""
    for stage in _get_stages(cfg):
        is_mining = get_type_name(stage.sampler) == 'OHEMNMSSampler'
        if variant == (MINING if is_mining else BASELINE):
            continue
        sampler = {key: stage.sampler[key] for key in _SHARED_SAMPLER_KEYS if stage.sampler.get(key) is not None}
        if get_type_name(stage.assigner) == 'FastRCNNAssigner':
            stage.assigner.bg_lo = 0.1 if variant == BASELINE else 0.0
            sampler.pop('pos_fraction', None)  # the paper's algorithm has no quota
        if variant == MINING:
            stage.sampler = sampler | {'type': 'OHEMNMSSampler'}
        else:
            stage.sampler = dict(num=64, pos_fraction=0.25) | sampler
            stage.sampler.type = 'RandomSampler' if variant == BASELINE else 'OHEMSampler'


def _format_config_lines(cfg: Config) -> str:
    """Return a config file that inherits the user's and has the sampler of ``cfg``."""
    lines = [
        f'_base_ = {os.path.abspath(cfg.filename or "my_config.py")!r}',
        f'custom_imports = dict(imports={cfg.custom_imports.imports})',
    ]
    for index, stage in enumerate(_get_stages(cfg)):
        name = '_base_.model.train_cfg.rcnn' + f'[{index}]' * isinstance(cfg.model.train_cfg.rcnn, list)
        options = ', '.join(f'{key}={value!r}' for key, value in {'type': None, **stage.sampler}.items())
        lines.append(f'{name}.sampler = dict({options})')
        if 'bg_lo' in stage.assigner:
            lines.append(f'{name}.assigner.bg_lo = {stage.assigner.bg_lo}')
    return '\n'.join(lines)


def _build_run(base: Config, variant: str, seed: int, work_dir: Path, device: str | None) -> ResumableRun:
    cfg = copy.deepcopy(base)
    _set_sampler(cfg, variant)
    cfg.randomness = {**(cfg.get('randomness') or {}), 'seed': seed}
    return ResumableRun(work_dir / f'{variant}_seed{seed}', cfg, device)


def _prepare_config(config: str | Path | Config, request: dict, work_dir: Path, log: Callable[[str], None]) -> Config:
    cfg, messages = resolve_config(config, request, work_dir)
    _get_stages(cfg)
    require_data(cfg, 'train_dataloader')
    for message in messages:
        log(message)
    for key in ('run_request', 'resume_from', 'work_dir'):
        cfg.pop(key)
    if cfg.get('load_from'):
        cfg.load_from = resolve_checkpoint_path(cfg.load_from)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, runner_type='OHEMRunner')
    cfg.custom_hooks = list(cfg.get('custom_hooks') or ())
    if 'MiningLogHook' not in map(get_type_name, cfg.custom_hooks):
        cfg.custom_hooks.append(dict(type='MiningLogHook'))
    imports = (cfg.get('custom_imports') or {}).get('imports') or []
    cfg.custom_imports = dict(
        imports=list(dict.fromkeys([*([imports] if isinstance(imports, str) else imports), 'mmdet_ohem']))
    )
    cfg.merge_from_dict(
        {
            'default_hooks.checkpoint': dict(
                type='CheckpointHook', max_keep_ckpts=1, save_last=True, out_dir=None, save_best=None
            )
        }
    )
    lower_score_threshold(cfg, _MIN_SCORE)
    return cfg


def _complete_runs(runs: Sequence[ResumableRun], log: Callable[[str], None]) -> None:
    """Do the runs that no other process is doing, and then wait for those."""
    for timeout, run in product((0, -1), runs):
        with suppress(Timeout), FileLock(run.directory / '.compare.lock', timeout=timeout):
            if not run.is_tested():
                log(f'Training {run.directory}')
                run.train()
                run.test()


def compare(
    config: str | Path | Config,
    *,
    work_dir: str | Path | None = None,
    seeds: int = 3,
    upstream_ohem: bool = False,
    recalls: Sequence[float] = DEFAULT_RECALLS,
    cfg_options: dict | None = None,
    device: str | None = None,
    log: Callable[[str], None] = print,
    data: str | Path | None = None,
    val_data: str | Path | None = None,
    background: str | Path | None = None,
    background_ratio: float | None = None,
    weights: str | Path | None = None,
    load_from: str | Path | None = None,
    steps: int | None = None,
    amp: bool = False,
) -> ComparisonResult:
    """Train and test each sampler with each seed, and write ``report.html`` and ``comparison.json`` to ``work_dir``.

    Arguments are the flags of ``mmdet-ohem compare``. Finished runs are kept, and an unfinished one resumes.
    """
    if seeds < 1 or not (len(recalls) == 2 and 0 < recalls[0] <= recalls[1] <= 1):
        raise UserError(f'expected --seeds >= 1 and --recalls 0 < LOW <= HIGH <= 1, got {seeds} and {list(recalls)}')
    select_device(device)
    work_dir = Path(
        work_dir or Path('work_dirs', f'compare_{Path(load_config(config).filename or "run").stem}')
    ).absolute()
    request = make_request(
        cfg_options, data=data, val_data=val_data, weights=weights, load_from=load_from, steps=steps, amp=amp,
        background=background, background_ratio=background_ratio,
    )  # fmt: skip
    cfg = _prepare_config(config, request, work_dir, log)
    variants = [BASELINE, MINING, *[UPSTREAM] * upstream_ohem]
    runs = {name: [_build_run(cfg, name, seed, work_dir, device) for seed in range(seeds)] for name in variants}
    ordered = [run for same_seed in zip(*runs.values(), strict=True) for run in same_seed]
    start = Path(cfg.get('load_from') or '')
    inputs = compute_fingerprint([*collect_data_digests(cfg), compute_file_digest(start) if start.is_file() else ''])
    for run in ordered:
        run.claim_directory(inputs)
    _complete_runs(ordered, log)

    matches = {name: [run.load_matches() for run in group] for name, group in runs.items()}
    if not len(matches[BASELINE][0].gt_labels):
        raise UserError('the test images have no labelled objects; pass --val-data')
    comparison, config_lines = Comparison.from_runs(matches, recalls), _format_config_lines(runs[MINING][0].cfg)
    summary: dict[str, Any] = dict(
        verdict=describe_verdict(comparison),
        scores={
            name: {k: v[:, 0].tolist() for k, v in scores._asdict().items()}
            for name, scores in comparison.scores.items()
        },
        metrics={name: [run.test() for run in group] for name, group in runs.items()},
        against={n: {k: asdict(d) for k, d in comparison.compare(n, MINING).items()} for n in runs if n != MINING},
    )
    with FileLock(work_dir / '.compare.lock'):
        write_output(work_dir / 'comparison.json', json.dumps(summary, indent=1))
        write_output(work_dir / 'report.html', render_comparison(comparison, config_lines))
    return ComparisonResult(comparison, summary['verdict'], config_lines, work_dir / 'report.html', runs)
