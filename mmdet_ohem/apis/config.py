"""Loading a config, and the changes that flags make to it."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.device import get_device

from ..compat.configs import convert_lazy_config, find_dataset_configs, get_type_name
from ..compat.device import select_device
from ..engine.run_directory import RunDirectory
from ..engine.runner import OHEMRunner
from ..utils.builtin_configs import config_path
from ..utils.errors import UserError
from ..utils.parallel import get_core_count

LOADERS = 'train_dataloader', 'val_dataloader', 'test_dataloader'
_TEST_SCALES = 480, 576, 688, 864, 1000  # the paper's, for a model trained at 600


def load_config(config: str | Path | Config, options: dict | None = None) -> Config:
    """Read a config from a path or by its built-in name, and merge dotted ``options`` into it."""
    if not isinstance(config, Config):
        path = str(config) if Path(config).is_file() else config_path(str(config))
        if not path.endswith(('.py', '.json', '.yaml', '.yml')):
            raise UserError(f'{path} is not a config; CONFIG comes first')
        try:
            config = Config.fromfile(path)
        except (SyntaxError, NameError) as error:
            raise UserError(f'{path}: {error}') from None
    assert isinstance(config, Config)
    cfg = copy.deepcopy(convert_lazy_config(config))
    merge_options(cfg, options or {})
    return cfg


def _find_proposal_steps(cfg: Config) -> Iterator[tuple[Any, Any]]:
    """Yield each ``EnsureProposals`` step with the config of its dataset."""
    for loader in filter(None, map(cfg.get, LOADERS)):
        for dataset in find_dataset_configs(loader.dataset):
            yield from (
                (step, dataset) for step in dataset.get('pipeline') or () if get_type_name(step) == 'EnsureProposals'
            )


def merge_options(cfg: Config, options: dict) -> None:
    """Apply ``--cfg-options`` in place. ``EnsureProposals`` follows its dataset's ``num_proposals`` unless it differs."""
    for step, dataset in _find_proposal_steps(cfg):
        if step.get('num_proposals') == dataset.get('num_proposals'):
            step.pop('num_proposals', None)
    try:
        cfg.merge_from_dict(options)
    except (TypeError, KeyError) as error:
        raise UserError(f'--cfg-options: {error.args[0]}') from None
    for step, dataset in _find_proposal_steps(cfg):
        if dataset.get('num_proposals'):
            step.setdefault('num_proposals', dataset.num_proposals)


def choose_work_dir(cfg: Config, work_dir: str | Path | None) -> Path:
    """Return ``work_dir``, else the directory of a run's saved config, else the config's setting or the default."""
    if (
        not work_dir
        and cfg.filename
        and Path(cfg.filename) in RunDirectory(Path(cfg.filename).parent).find_saved_configs()
    ):
        return Path(cfg.filename).parent  # its ``work_dir`` key names the original of a copied or archived run
    return Path(work_dir or cfg.get('work_dir') or Path('work_dirs', Path(cfg.filename or 'run').stem))


def check_launcher(launcher: str, device: str | None) -> None:
    """Reject one named GPU for several processes."""
    if launcher != 'none' and device and device not in ('cpu', 'cuda'):
        raise UserError(
            f'--device {device} cannot serve --launcher {launcher}; pass cpu or cuda, and set CUDA_VISIBLE_DEVICES'
        )


def prepare_run(cfg: Config, work_dir: str | Path | None, launcher: str, device: str | None = None) -> None:
    """Set what training and testing share."""
    check_launcher(launcher, device)
    select_device(device)
    cfg.launcher = launcher
    cfg.work_dir = str(choose_work_dir(cfg, work_dir))
    # Loading is light beside a CPU step, and workers would take its cores.
    max_worker_count = get_core_count() // 4 if get_device() == 'cpu' else get_core_count()
    for loader in filter(None, map(cfg.get, LOADERS)):
        loader.num_workers = min(loader.get('num_workers', 0), max_worker_count)
        if not loader.num_workers:
            loader.update(persistent_workers=False, prefetch_factor=None)
        if loader.get('pin_memory') and get_device() != 'cuda':
            loader.pin_memory = False


def build_runner(cfg: Config) -> Any:
    """Build the runner that a config names, or ``OHEMRunner``."""
    runner_type = RUNNERS.get(cfg.get('runner_type', OHEMRunner.__name__))
    if not issubclass(runner_type, OHEMRunner):  # it has only mmengine's way to resume
        cfg.pop('run_request', None)
        if checkpoint := cfg.pop('resume_from', None):
            cfg.update(resume=True, load_from=checkpoint)
    return runner_type.from_cfg(cfg)


def unwrap_dataset(dataset: Any) -> Any:
    """Return the dataset inside wrappers such as ``RepeatDataset``; of several, the first."""
    return next(find_dataset_configs(dataset))


def set_num_classes(cfg: Config, count: int) -> None:
    """Size every box and mask head."""

    def visit(node: Any) -> None:
        if isinstance(node, dict) and 'num_classes' in node:
            node['num_classes'] = count
        children = node if isinstance(node, list | tuple) else []
        if isinstance(node, dict):
            children = [child for key, child in node.items() if key not in ('semantic_head', 'rpn_head')]
        for child in children:
            visit(child)

    visit(cfg.model)


def use_weights(cfg: Config, source: str | None, style: str | None) -> None:
    """Start from other ImageNet weights, or from 'scratch'."""
    backbone, start = cfg.model.backbone, cfg.model.get('init_cfg')
    if get_type_name(start) != 'ImageNetWeights':  # an upstream backbone, which initializes itself
        if style == 'caffe':
            raise UserError(
                '--weights-style caffe is for the VGG configs; set model.data_preprocessor for other weights'
            )
        if source:
            backbone.init_cfg = None if source == 'scratch' else dict(type='ImageNetWeights', source=source)
    else:
        start.update({key: value for key, value in dict(source=source, style=style).items() if value})
    if source == 'scratch':
        trainable = dict(frozen_convs=0, frozen_stages=-1, norm_eval=False)
        backbone.update({key: value for key, value in trainable.items() if key in backbone})


def set_test_options(cfg: Config, multi_scale: bool, iterative: bool) -> None:
    """Turn on the paper's M and B. The scales follow the config's own in proportion."""
    if not (multi_scale or iterative):
        return
    if get_type_name(cfg.model) != 'TunedFastRCNN':
        raise UserError(f'--multi-scale and --iterative are for Fast R-CNN, and this model is {cfg.model.type}')
    settings = cfg.model.test_cfg.rcnn
    if iterative:
        settings.setdefault('iterative', dict(score_thr=0.1, vote_iou_thr=0.5))
    if multi_scale and not settings.get('pyramid'):
        resize = next(
            step for step in unwrap_dataset(cfg.test_dataloader.dataset).pipeline if get_type_name(step) == 'Resize'
        )
        short, long = sorted(resize['scale'])
        scales: Sequence[int] = [round(scale * short / 600) for scale in _TEST_SCALES]
        settings.pyramid = dict(scales=scales, max_size=long, side=224 * short / 600)
        resize['scale'] = (long, min(long, max(scales)))


def lower_score_threshold(cfg: Config, score_thr: float) -> None:
    """Make the model keep detections down to ``score_thr``, if it does not already."""
    test_cfg = cfg.model.get('test_cfg') or {}
    if 'score_thr' in (settings := test_cfg.get('rcnn') or test_cfg):
        settings['score_thr'] = min(settings['score_thr'], score_thr)
