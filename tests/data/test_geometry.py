import numpy as np
import pytest
from helpers import TINY, read_run_log, write_tiny_config, write_upstream_config
from mmdet.registry import DATASETS
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.dataset import Compose

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.apis.config import load_config
from mmdet_ohem.apis.training import train
from mmdet_ohem.components import MiningLogHook
from mmdet_ohem.data.annotations.discovery import Layout
from mmdet_ohem.data.annotations.reader import read_annotations
from mmdet_ohem.data.geometry import check_proposals_follow
from mmdet_ohem.utils.boxes import compute_pixel_iou
from mmdet_ohem.utils.errors import UserError

FLIP = dict(type='RandomFlip', prob=1.0)
TRANSFORMS = [
    dict(type='Resize', scale=(99, 77)), dict(type='FixScaleResize', scale=(200, 99), keep_ratio=True),
    dict(type='FixShapeResize', width=90, height=70), dict(type='ResizeShortestEdge', scale=70, max_size=200),
    dict(type='RandomResize', scale=(200, 100), ratio_range=(0.5, 2)), dict(type='RandomChoiceResize', scales=[(80, 80)]),
    FLIP, dict(type='Pad', size_divisor=64), dict(type='RandomCrop', crop_size=(140, 90)), dict(type='Rotate'),
    dict(type='ShearX'), dict(type='ShearY'), dict(type='TranslateX'), dict(type='TranslateY'),
    dict(type='RandAugment'), dict(type='AutoAugment'), dict(type='PhotoMetricDistortion'),
    dict(type='Expand'), dict(type='RandomAffine'), dict(type='RandomShift', max_shift_px=9), dict(type='MinIoURandomCrop'),
    dict(type='CachedMosaic', img_scale=(160, 96), max_cached_images=5), dict(type='RandomApply', transforms=[dict(type='Expand')], prob=0.9),
    dict(type='RandomChoice', transforms=[[FLIP], [dict(type='RandomAffine')]]), dict(type='RandomOrder', transforms=[FLIP, dict(type='Expand')]),
]  # fmt: skip


@pytest.mark.parametrize('transform', TRANSFORMS, ids=lambda transform: transform['type'])
def test_a_transform_is_rejected_exactly_if_proposals_would_not_follow_it(transform):
    pipeline, errors = Compose([transform, dict(type='ProjectProposals')]), []
    np.random.seed(0)  # noqa: NPY002 - the generator that mmdet's transforms use
    for _ in range(20):
        boxes = np.array([[70, 40, 90, 56]], np.float32)
        results = pipeline(dict(
            img=np.zeros((96, 160, 3), np.uint8), img_shape=(96, 160), proposals=boxes.copy(), gt_bboxes=HorizontalBoxes(boxes),
            gt_bboxes_labels=np.zeros(1, int), gt_ignore_flags=np.zeros(1, bool),
        ))  # fmt: skip
        if results is not None and len(results['gt_bboxes']):
            centers = (results['gt_bboxes'].numpy()[:1], results['proposals'])
            errors.append(np.abs(np.subtract(*(b[:, :2] + b[:, 2:] for b in centers))).max(initial=0) / 2)
    if max(errors) < 1:
        check_proposals_follow(pipeline.transforms)
    else:
        with pytest.raises(UserError, match='cannot follow'):
            check_proposals_follow(pipeline.transforms)


@pytest.mark.parametrize(
    ('index', 'transform', 'message'), [(3, dict(type='Expand'), 'Expand moves'), (5, FLIP, 'ProjectProposals')]
)
def test_the_dataset_rejects_them_at_build(small_synthetic_data, index, transform, message):
    dataset = load_config('_base_/demo.py').train_dataloader.dataset
    dataset.pipeline.insert(index, transform)
    with pytest.raises(UserError, match=message):
        DATASETS.build({**dataset, 'data_root': small_synthetic_data, 'split': None})


def test_logged_boxes_are_mapped_back_through_a_crop(tmp_path, small_synthetic_data):
    config = write_tiny_config(
        tmp_path,
        TINY + "_base_.train_dataloader.dataset.pipeline.insert(2, dict(type='RandomCrop', crop_size=(160, 120)))",
    )
    train(config, work_dir=tmp_path / 'run', data=small_synthetic_data, steps=8)
    objects = {
        str(record.path): record.get_objects()[0] for record in read_annotations(Layout(small_synthetic_data)).records
    }
    overlaps = [
        compute_pixel_iou(np.array([box['box']]), objects[image]).max()
        for image, visits in read_log(tmp_path / 'run')['watched'].items()
        for visit in visits.values()
        for box in visit['boxes']
        if box['label'] < 2
    ]
    assert len(overlaps) > 10 and np.percentile(overlaps, 25) > 0.48  # an object that the crop cuts overlaps less


def test_the_log_has_no_boxes_after_an_untracked_transform(tmp_path, small_synthetic_data):
    cfg = load_config(write_upstream_config(tmp_path))
    cfg.train_dataloader.dataset.pipeline.insert(2, dict(type='Expand'))
    runner = train(cfg, work_dir=tmp_path / 'run', data=small_synthetic_data, steps=1)
    log = read_log(tmp_path / 'run')
    assert any(isinstance(hook, MiningLogHook) for hook in runner.hooks)
    assert log['curve'][0]['pool'] and not log['watched'] and 'because Expand' in read_run_log(tmp_path / 'run')
