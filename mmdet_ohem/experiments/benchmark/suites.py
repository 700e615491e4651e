"""Running the benchmark's suites."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from ...apis import config as configs
from ...apis.data_config import use_data
from ...apis.testing import fit_to_checkpoint
from ...compat.checkpoints import read_checkpoint
from ...compat.configs import get_type_name
from ...compat.device import select_device
from ...engine.checkpoints.loading import resolve_checkpoint_path
from ...utils.errors import UserError
from ...utils.memory import reuse_freed_memory
from ..synthetic import write_synthetic_dataset
from . import inference, parts, steps
from .runner import RunnerTimer
from .workload import Workload

_GPU_STEP_COUNT = 400  # per round of the runner suite


def _time_runner(work: Workload, round_count: int, device: str | None) -> list[dict]:
    """Train with the config's loader and hooks, but with no validation and no checkpoint."""
    cfg = copy.deepcopy(work.cfg)
    timer = RunnerTimer(2 if work.device.type == 'cpu' else _GPU_STEP_COUNT, round_count, work.state)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, log_level='ERROR')
    cfg.model.init_cfg = cfg.default_hooks.checkpoint = None
    cfg.train_cfg.max_iters = timer.step_count * (round_count + 1)
    with TemporaryDirectory() as work_dir:
        configs.prepare_run(cfg, work_dir, 'none', device)
        runner = configs.build_runner(cfg)
        runner.register_hook(timer)
        runner.train()
    return timer.rows


def benchmark(
    config: str,
    suites: Sequence[str],
    *,
    data: str | Path | None = None,
    checkpoint: str | None = None,
    weights: str | None = None,
    rounds: int = 5,
    images: int = 10,
    proposals: int = 2000,
    variants: Sequence[str] | None = None,
    opencv_python: str | None = None,
    cfg_options: dict | None = None,
    device: str | None = None,
) -> Iterator[str | list[dict]]:
    """Yield a line on the set-up, then each suite's table. Arguments are the flags of ``mmdet-ohem benchmark``."""
    select_device(device)
    init_default_scope('mmdet')
    reuse_freed_memory()  # as our runner does; the peers gain from it too
    MMLogger.get_instance('benchmark', log_level='ERROR')
    cfg = configs.load_config(config, cfg_options)
    if (
        get_type_name(cfg.model) != 'TunedFastRCNN'
        or get_type_name(cfg.model.train_cfg.rcnn.sampler) != 'OHEMNMSSampler'
    ):
        raise UserError(f'{config} is not Fast R-CNN with OHEMNMSSampler')
    with TemporaryDirectory() as synthetic_data:
        source = data or cfg.train_dataloader.dataset.data_root
        if data is None and not Path(source).exists():
            write_synthetic_dataset(Path(source := synthetic_data), 8 * rounds, images)
        use_data(cfg, source)
        if weights == 'scratch':  # with the layers frozen as usual, for they set the cost of a step
            cfg.model.init_cfg = None
        elif weights:
            configs.use_weights(cfg, weights, None)
        saved = read_checkpoint(resolve_checkpoint_path(checkpoint)) if checkpoint else {}
        fit_to_checkpoint(cfg, saved)
        work = Workload(cfg, proposals, saved.get('state_dict'))
        hardware = (
            torch.cuda.get_device_name() if work.device.type == 'cuda' else f'{torch.get_num_threads()} CPU threads'
        )
        yield (
            f'{hardware}, torch {torch.__version__}, our precision {"bf16" if work.bf16 else "fp32"}, '
            f'{proposals} proposals, {"synthetic images" if source == synthetic_data else source}'
        )
        dataset = work.build_dataset('test_dataloader', images)
        files = [Path(dataset.get_data_info(index)['img_path']) for index in range(len(dataset))]
        runs = {
            'step': lambda: steps.time_training_step(work, rounds, variants),
            'test': lambda: inference.time_testing(work, images, rounds),
            'runner': lambda: _time_runner(work, rounds, device),
            'sampler': lambda: parts.time_sampler(files[0], rounds),
            'search': lambda: parts.time_search(files, opencv_python),
        }
        for suite in suites:
            yield runs[suite]()
