import logging

import numpy as np
import pytest
from helpers import coco_data, write_image, write_json, write_voc
from mmdet.registry import DATASETS, TRANSFORMS
from mmengine.dataset import Compose

from mmdet_ohem.data import dataset as module


@pytest.mark.stacks
@pytest.mark.parametrize(
    'steps',
    [
        [dict(type='Resize', scale=(500, 233), keep_ratio=True), dict(type='RandomFlip', prob=1.0)],
        [dict(type='RandomFlip', prob=1.0, direction='vertical'), dict(type='RandomChoiceResize', scales=[(99, 70)])],
    ],
)
def test_proposals_move_as_mmdet_moves_boxes(steps):
    boxes = np.array([[10, 20, 60, 70], [0, 0, 159, 95]], np.float32)
    results = dict(
        img=np.zeros((96, 160, 3), np.uint8), img_shape=(96, 160), gt_bboxes=boxes.copy(), proposals=boxes.copy()
    )
    results = Compose([TRANSFORMS.build(step) for step in [*steps, dict(type='ProjectProposals')]])(results)
    assert not np.allclose(results['proposals'], boxes)
    assert np.allclose(results['proposals'], results['gt_bboxes'], atol=1e-3)


def test_works_with_an_upstream_configs_arguments(tmp_path):
    for directory in ('train2017', 'val2017'):
        write_image(tmp_path / directory / 'a.jpg')
    write_json(tmp_path / 'annotations/x.json', coco_data(['a.jpg']))
    upstream = dict(
        ann_file='annotations/x.json',
        data_prefix=dict(img='val2017/'),
        filter_cfg=dict(min_size=999),
        backend_args=None,
    )
    dataset = DATASETS.build(
        dict(type='AutoDetDataset', data_root=str(tmp_path), metainfo=dict(classes=('tile', 'brick')), **upstream)
    )
    info = dataset.get_data_info(0)
    assert (info['img_path'], info['instances'][0]['bbox_label']) == (str(tmp_path / 'val2017/a.jpg'), 1)


def test_poor_coverage_is_warned_of_by_class_and_size(tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr(module, '_log', lambda message, level=logging.INFO: lines.append((level, str(message))))
    write_voc(tmp_path / 'a.jpg', objects=[('speck', (5 * i, 5, 5 * i + 2, 7)) for i in range(1, 13)])
    DATASETS.build(dict(type='AutoDetDataset', data_root=str(tmp_path), num_proposals=100))
    [warning] = [text for level, text in lines if level == logging.WARNING]
    assert all(part in warning for part in ('class speck: 0 of 12', 'small', 'num_proposals'))


def test_a_mask_config_is_rejected_on_data_without_masks(tmp_path):
    write_voc(tmp_path / 'a.jpg')
    pipeline = [dict(type='LoadAnnotations', with_mask=True)]
    with pytest.raises(ValueError, match=r'needs masks.*a\.xml'):
        DATASETS.build(dict(type='AutoDetDataset', data_root=str(tmp_path), pipeline=pipeline))
