"""Under an RPN, background must be trained on even where foreground outranks all of it."""

import numpy as np
import pytest
import torch
from helpers import narrow
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData

from mmdet_ohem.apis.config import load_config, set_num_classes
from mmdet_ohem.models.sampler import find_ohem_samplers

SIDE, CELL = 256, 16


def build_detector(name, **sampler):
    cfg = load_config(f'{name}_rcnn_r50_fpn_ohem_coco')
    set_num_classes(cfg, 1)
    model, stages = cfg.model, cfg.model.train_cfg.rcnn
    model.backbone.update(depth=18, base_channels=4, stem_channels=4, init_cfg=None)
    model.neck.in_channels = [4, 8, 16, 32]
    narrow(model.neck, model.rpn_head, model.roi_head)
    for stage in stages if isinstance(stages, list) else [stages]:
        stage.sampler.update(sampler)
    return MODELS.build(model)


def make_crowded_image():
    """Return features, proposals and a sample with an object in three of every four cells."""
    corners = torch.cartesian_prod(*[torch.arange(0.0, SIDE, CELL)] * 2)
    boxes, is_object = torch.cat([corners, corners + CELL - 4], 1), torch.arange(len(corners)) % 4 > 0
    gt_instances = InstanceData(bboxes=boxes[is_object], labels=torch.zeros(int(is_object.sum()), dtype=torch.long))
    gt_instances.masks = BitmapMasks(np.ones((len(gt_instances), 8, 8), np.uint8), 8, 8)
    proposals = boxes.repeat(3, 1) + 2 * torch.rand(3 * len(boxes), 4) - 1
    sample = DetDataSample(metainfo=dict(img_shape=(SIDE, SIDE), scale_factor=(1, 1)), gt_instances=gt_instances)
    return [torch.zeros(1, 16, SIDE // s, SIDE // s) for s in (4, 8, 16, 32)], proposals, sample


def count_trained_background(name, **sampler):
    detector = build_detector(name, **sampler)
    feats, proposals, sample = make_crowded_image()
    results = []
    for own in find_ohem_samplers(detector):
        own.sample = lambda *args, call=own.sample, **kwargs: results.append(call(*args, **kwargs)) or results[-1]
        torch.nn.init.zeros_(own.scorer.head.fc_cls.weight)
        own.scorer.head.fc_cls.bias.data = torch.zeros(2)  # every RoI scores 0.5
    detector.roi_head.loss(feats, [InstanceData(bboxes=proposals, scores=torch.ones(len(proposals)))], [sample])
    return [len(result.neg_inds) for result in results]


@pytest.mark.parametrize('name', ['faster', 'mask', 'cascade'])
def test_crowded_images_still_train_the_background(name):
    paper = dict(num=128, pos_fraction=None)
    assert count_trained_background(name, **paper, hard_fraction=1)[0] == 0
    assert min(count_trained_background(name, **paper)) >= 64
    assert min(count_trained_background(name)) >= 128


def test_the_defaults_under_an_rpn_keep_the_configs_budget():
    [sampler] = find_ohem_samplers(build_detector('faster'))
    assert (sampler.strategy.num, sampler.random_foreground, sampler.random_background) == (128, 96, 288)
