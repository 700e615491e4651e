"""Fitting a run's data, model and checkpoint to each other before anything is scored."""

import logging
import math
from collections.abc import Iterable
from typing import Any

from mmengine.logging import print_log

from ..compat.configs import find_dataset_configs, get_type_name
from ..data.annotations.file_index import normalize_name
from ..data.annotations.splits import LOWEST_FIFTH, count_packed
from ..data.wrappers import collect_digests, collect_transforms
from ..utils.errors import UserError

_DEFAULT_DETECTION_LIMIT = 100


def adopt_checkpoint_data(loader_cfgs: Iterable[Any], dataset_meta: dict) -> None:
    """Give the loaders' ``AutoDetDataset`` configs the checkpoint's class order and its division of the images."""
    saved_classes = list(dataset_meta.get('classes') or ())
    for loader in (loader for loader in loader_cfgs if isinstance(loader, dict)):
        for dataset in find_dataset_configs(loader['dataset']) if isinstance(loader['dataset'], dict) else ():
            if get_type_name(dataset) != 'AutoDetDataset':
                continue
            classes = (dataset.get('metainfo') or {}).get('classes') or ()
            if classes and sorted(map(normalize_name, classes)) == sorted(map(normalize_name, saved_classes)):
                dataset['metainfo']['classes'] = saved_classes
            if dataset.get('part') and 'divided' in dataset_meta:
                dataset['max_val_digest'] = dataset_meta.get('max_val_digest', LOWEST_FIFTH)


def check_evaluator(loop: Any) -> None:
    """Reject upstream's ``VOCMetric`` on a pipeline that gives it no annotations, which would fail after training."""
    transform_names = {type(transform).__name__ for transform in collect_transforms(loop.dataloader.dataset)}
    metric_names = {type(metric).__name__ for metric in getattr(loop.evaluator, 'metrics', ())}
    if 'VOCMetric' in metric_names and 'LoadAnnotations' not in transform_names:
        raise UserError(
            "VOCMetric needs LoadAnnotations in the pipeline; use dict(type='VOCAP') as the evaluator instead"
        )


def report_trained_images(dataset: Any, trained_digests: str | None, role: str) -> None:
    """Log how many images of a validation or test ``dataset`` are among ``trained_digests``."""
    if not (digests := collect_digests(dataset)):
        return
    if trained_digests is None:
        print_log(f'The checkpoint does not record its training images, so {role} images may be among them.', 'current')
        return
    count = count_packed(digests, trained_digests)
    level, consequence = (logging.WARNING, ', so their scores are too high') if count else (logging.INFO, '')
    print_log(f'{count} of the {len(digests)} {role} images were trained on{consequence}.', 'current', level)


def raise_detection_limit(test_cfg: Any, object_count: int) -> None:
    """Make room for the ``object_count`` objects of the densest image in a detector's ``test_cfg``, in place.

    The default limit of 100 is raised to twice that count. Any other limit is the user's, and gets a warning.
    """
    settings = (test_cfg or {}).get('rcnn') or {}
    if not 0 < settings.get('max_per_img', 0) < object_count:
        return
    situation = f'An image has {object_count} objects, and model.test_cfg.rcnn.max_per_img'
    if settings['max_per_img'] != _DEFAULT_DETECTION_LIMIT:
        print_log(f'{situation} keeps only {settings["max_per_img"]} detections.', 'current', logging.WARNING)
        return
    limit = settings['max_per_img'] = math.ceil(object_count / 50) * 100
    if 'max_per_img' in (rpn := test_cfg.get('rpn') or {}):
        rpn.update(max_per_img=max(rpn['max_per_img'], limit), nms_pre=max(rpn.get('nms_pre', limit), limit))
    print_log(f'{situation} is raised from {_DEFAULT_DETECTION_LIMIT} to {limit}.', 'current')
