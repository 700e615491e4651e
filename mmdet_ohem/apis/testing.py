"""Testing checkpoints."""

from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from mmengine.config import Config

from ..compat.checkpoints import read_checkpoint
from ..compat.configs import find_dataset_configs, get_type_name
from ..engine.checkpoints.loading import get_dataset_meta, resolve_checkpoint_path
from ..engine.run_directory import RunDirectory
from ..evaluation.dump import DumpPredictions
from ..utils.errors import UserError
from . import config as configs
from .background_config import use_test_background
from .data_config import require_data, use_proposals, use_test_data


def fit_to_checkpoint(cfg: Config, checkpoint: dict) -> dict:
    """Size the heads for the checkpoint's classes, and return what it knows of its training data."""
    trained_on = get_dataset_meta(checkpoint) | {'trained_digests': checkpoint.get('meta', {}).get('trained_digests')}
    if classes := trained_on.get('classes'):
        configs.set_num_classes(cfg, len(classes))
        for dataset in find_dataset_configs(cfg.test_dataloader.dataset):
            if get_type_name(dataset) == 'AutoDetDataset':
                dataset.metainfo = dict(classes=list(classes))
    return trained_on


def build_test_runner(
    config: str | Path | Config,
    checkpoint: str | Path,
    *,
    work_dir: str | Path | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    background: str | Path | None = None,
    proposals: str | Path | None = None,
    multi_scale: bool = False,
    iterative: bool = False,
    results: str | Path | None = None,
    out: str | Path | None = None,
    show: bool = False,
    show_dir: str | Path | None = None,
    wait_time: float = 2,
    cfg_options: dict | None = None,
    launcher: str = 'none',
    device: str | None = None,
) -> Any:
    """Return the runner that evaluates a checkpoint. Arguments are the flags of ``mmdet-ohem test``."""
    cfg = configs.load_config(config, cfg_options)
    configs.prepare_run(cfg, work_dir, launcher, device)
    cfg.update(load_from=resolve_checkpoint_path(str(checkpoint)), resume=False)
    if out and not str(out).endswith(('.pkl', '.pickle')):
        raise UserError(f'--out writes a pickle, so {out} should end in .pkl')
    if data is None and background is None and not Path(cfg.load_from).is_file():
        require_data(cfg, 'test_dataloader')
    trained_on = fit_to_checkpoint(cfg, read_checkpoint(cfg.load_from, lazily=True))
    choice = None
    if data is not None:
        choice = use_test_data(cfg, data, split, trained_on)
    elif split is not None:
        cfg.test_dataloader.dataset.update(split=split, part=None)
    if background is not None:
        use_test_background(cfg, background, trained_on)
    require_data(cfg, 'test_dataloader')
    if proposals is not None:
        use_proposals(cfg, proposals)
    configs.set_test_options(cfg, multi_scale, iterative)
    if results:
        cfg.test_evaluator.outfile_prefix = str(results)
    if (
        show_dir and Path(show_dir).is_absolute() and any(Path(show_dir).glob('*'))
    ):  # a relative one is in the new log directory
        show_dir = mkdtemp(prefix='detections_', dir=show_dir)
    if show or show_dir:
        drawing = dict(
            type='DetVisualizationHook',
            draw=True,
            show=show,
            wait_time=wait_time,
            test_out_dir=show_dir and str(show_dir),
        )
        cfg.default_hooks.visualization = drawing
    if RunDirectory(cfg.work_dir).find_saved_configs():  # keeps the logs of testing apart from those of training
        cfg.work_dir = str(Path(cfg.work_dir, 'test'))
    runner = configs.build_runner(cfg)
    if choice:
        runner.logger.info(choice)
    if out:
        runner.test_evaluator.metrics.append(DumpPredictions(out_file_path=str(out)))
    return runner


def test(config: str | Path | Config, checkpoint: str | Path, **options: Any) -> dict[str, float]:
    """Evaluate a checkpoint and return the metrics. ``options`` are those of ``build_test_runner``."""
    return build_test_runner(config, checkpoint, **options).test()


vars(test)['__test__'] = False  # pytest would collect it from any test module that imports it
