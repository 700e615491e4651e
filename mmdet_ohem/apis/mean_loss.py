"""The mean loss over all RoIs of the training set, whichever sampler trained the model."""

import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mmdet.registry import DATASETS
from mmengine.config import Config

from ..engine.data_checks import adopt_checkpoint_data
from ..engine.run_directory import find_checkpoints
from ..utils.errors import UserError
from . import config as configs
from .data_config import require_data
from .predictor import Predictor


def compute_mean_losses(
    config: str | Path | Config,
    checkpoints: list[Path],
    images: int | None = None,
    cfg_options: dict | None = None,
    device: str | None = None,
) -> Iterator[tuple[Path, dict[str, float]]]:
    """Yield the class, box and total loss per proposal for each checkpoint, or each one in a run's directory.

    Background is IoU [0, 0.5) for every model, and there is no augmentation, so that runs can be compared.
    """
    files = [file for path in checkpoints for file in (find_checkpoints(path) if path.is_dir() else [path])]
    if not files:
        raise UserError(f'no checkpoints in {checkpoints[0]}')
    cfg, dataset = configs.load_config(config, cfg_options), None
    require_data(cfg, 'train_dataloader')
    for file in files:
        predictor = Predictor(cfg, file, device=device)
        if dataset is None:
            adopt_checkpoint_data([cfg.train_dataloader], predictor.trained_on)
            settings = copy.deepcopy(configs.unwrap_dataset(cfg.train_dataloader.dataset))
            settings.pop('background', None)
            dataset = DATASETS.build({**settings, 'pipeline': [], 'indices': images or settings.get('indices')})
        results = predictor.predict_rois(dataset, range(len(dataset)))
        class_loss, box_loss, count = np.sum(
            [(r.class_loss, r.box_loss, r.proposal_count) for r in results], 0
        ).tolist()
        class_loss, box_loss = class_loss / max(count, 1), box_loss / max(count, 1)
        yield file, dict(loss=class_loss + box_loss, loss_cls=class_loss, loss_bbox=box_loss)
