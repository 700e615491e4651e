"""A loaded model that detects objects in files or arrays."""

import logging
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope

from ..analysis.roi_pass import PassResult, RoIPass
from ..compat.checkpoints import read_checkpoint
from ..compat.configs import get_type_name
from ..compat.device import select_device
from ..engine.checkpoints.loading import load_weights, resolve_checkpoint_path
from ..engine.checkpoints.thresholds import find_thresholds
from ..engine.data_checks import raise_detection_limit
from ..evaluation.metrics import encode_masks
from ..models import TunedFastRCNN
from ..models.tuning import tune_layers
from ..utils.errors import UserError
from ..utils.images import read_image
from ..utils.parallel import get_core_count, map_threads
from . import config as configs
from .testing import fit_to_checkpoint

ImageInput = str | os.PathLike | np.ndarray
_MAX_LOADER_THREADS = 8  # each holds up to four decoded images
_MAX_ASPECT_RATIO = 100


def _load_image(source: ImageInput) -> np.ndarray:
    if not isinstance(source, np.ndarray):
        name, image = str(source), read_image(Path(source))
    elif source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
        raise UserError(f'expected an (H, W, 3) uint8 BGR array, got shape {source.shape} and dtype {source.dtype}')
    else:
        name, image = 'array', np.ascontiguousarray(source)
    if max(image.shape[:2]) > _MAX_ASPECT_RATIO * min(image.shape[:2]):
        raise UserError(f'{name}: one side of the image is over {_MAX_ASPECT_RATIO} times the other')
    return image


class Predictor:
    """Loads a checkpoint once. Calling it on an image returns that image's detections.

    Args:
        config: A config file, a built-in config's name, or a ``Config``.
        checkpoint: A file, a URL, or a run's directory.
        score_thr: The lowest score to report.
        precision: If set, each class gets the threshold that met this precision in validation, instead of ``score_thr``.
        multi_scale, iterative, cfg_options, device: As the flags of ``mmdet-ohem detect``.
    """

    def __init__(
        self,
        config: str | Path | Config,
        checkpoint: str | Path,
        *,
        score_thr: float = 0.5,
        precision: float | None = None,
        multi_scale: bool = False,
        iterative: bool = False,
        cfg_options: dict | None = None,
        device: str | None = None,
    ) -> None:
        if not 0 <= score_thr <= 1:
            raise UserError(f'--score-thr must be in [0, 1], got {score_thr}')
        select_device(device)
        cfg = configs.load_config(config, cfg_options)
        path = Path(resolve_checkpoint_path(str(checkpoint)))
        saved = read_checkpoint(path, lazily=True)
        trained_on = fit_to_checkpoint(cfg, saved)
        self.cfg, self.trained_on = cfg, trained_on
        self.classes: Sequence[str] | None = trained_on.get('classes')
        raise_detection_limit(cfg.model.get('test_cfg'), trained_on.get('max_object_count', 0))
        self._detection_limit = ((cfg.model.get('test_cfg') or {}).get('rcnn') or {}).get('max_per_img', 0)
        configs.set_test_options(cfg, multi_scale, iterative)
        self.thresholds = None if precision is None else find_thresholds(path, precision, cfg.model.get('test_cfg'))
        self._min_scores = torch.tensor([score_thr], device=get_device())
        if self.thresholds:
            print_log(self.thresholds.description, 'current')
            self.classes = self.classes or list(self.thresholds.by_class)
            scores = map(self.thresholds.by_class.get, self.classes)
            self._min_scores = self._min_scores.new_tensor([torch.inf if score is None else score for score in scores])
            configs.lower_score_threshold(cfg, 0.99 * float(self._min_scores.min()))
        init_default_scope(cfg.get('default_scope', 'mmdet'))
        cfg.model.train_cfg = None
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        load_weights(self.model, saved, checkpoint, complete=True)
        tune_layers(self.model)
        self.model.to(get_device()).eval()
        _, *steps = configs.unwrap_dataset(cfg.test_dataloader.dataset).pipeline
        steps = [step for step in steps if get_type_name(step) != 'LoadAnnotations']
        self._pipeline = Compose([dict(type='LoadImageFromNDArray'), *steps])
        # An upstream detector's results depend on the padding, and so on an image's neighbors in the batch.
        self._batch_size = cfg.test_dataloader.get('batch_size', 1) if isinstance(self.model, TunedFastRCNN) else 1
        self._thread_count = 2 if get_device() == 'cpu' else min(get_core_count(), _MAX_LOADER_THREADS)

    def __call__(self, images: ImageInput | Sequence[ImageInput]) -> list:
        """Return the detections of one path or (H, W, 3) uint8 BGR array or, for a list of them, a list per image.

        A detection is a dict with ``class``, ``score``, ``bbox`` and, from a model with masks, ``mask``.
        """
        if isinstance(images, ImageInput):
            return self([images])[0]
        results = []
        for outcome in self.predict_instances(list(images)):
            if isinstance(outcome, UserError):
                raise outcome
            results.append(self.describe_instances(outcome[1]))
        return results

    def predict_rois(
        self, dataset: Any, indices: Sequence[int], ignored_labels: tuple[int, ...] = ()
    ) -> Iterator[PassResult]:
        """Yield the scores of all RoIs for some images of an mmdet ``dataset`` whose pipeline is empty."""

        def prepare(index: int) -> tuple[dict, list[dict]]:
            info = dataset.prepare_data(index)
            image, proposals = read_image(Path(info['img_path'])), {k: v for k, v in info.items() if k == 'proposals'}
            return self._pipeline(dict(img=image, img_id=0, **proposals)), info['instances']

        roi_pass = RoIPass(self.model, ignored_labels)
        for item, instances in map_threads(prepare, indices, 'Scoring RoIs', self._thread_count):
            yield roi_pass.score_image(item, instances)

    def _prepare(self, source: ImageInput) -> tuple | UserError:
        try:
            image = _load_image(source)
        except UserError as error:
            return error
        return image, self._pipeline(dict(img=image, img_id=0))

    def predict_instances(self, images: Sequence[ImageInput]) -> Iterator[tuple[np.ndarray, Any] | UserError]:
        """Yield each image's pixels and ``InstanceData``, or the error that reading it gave."""
        prepared, truncated_count = map_threads(self._prepare, images, 'Detecting', self._thread_count), 0
        while batch := list(islice(prepared, self._batch_size)):
            items = [outcome[1] for outcome in batch if not isinstance(outcome, UserError)]
            with torch.no_grad():
                samples = iter(self.model.test_step(pseudo_collate(items)) if items else [])
            for outcome in batch:
                if isinstance(outcome, UserError):
                    yield outcome
                    continue
                instances = next(samples).pred_instances
                instances = instances[instances.scores >= self._min_scores[instances.labels if self.thresholds else 0]]
                truncated_count += 0 < self._detection_limit <= len(instances)
                yield outcome[0], instances
        if truncated_count:
            print_log(
                f'{truncated_count} images reached the limit of {self._detection_limit} detections; raise '
                'model.test_cfg.rcnn.max_per_img with --cfg-options.',
                'current', logging.WARNING,
            )  # fmt: skip

    def describe_instances(self, instances: Any) -> list[dict]:
        """Return an image's detections as ``detections.json`` lists them."""
        boxes, scores, labels = (instances[key].tolist() for key in ('bboxes', 'scores', 'labels'))
        detections = [
            {
                'class': self.classes[label] if self.classes else str(label),
                'score': round(score, 4),
                'bbox': [round(v, 1) for v in box],
            }
            for box, score, label in zip(boxes, scores, labels, strict=True)
        ]
        for detection, mask in zip(
            detections, encode_masks(instances.masks) if 'masks' in instances else (), strict=False
        ):
            detection['mask'] = mask
        return detections
