import copy

import pytest
import torch
from helpers import make_item
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from torch.testing import assert_close

from mmdet_ohem.apis.config import load_config
from mmdet_ohem.data.collate import collate_padded
from mmdet_ohem.experiments.benchmark.peers import build_upstream_model, make_naive


def build_model(name='_base_/demo.py', sampler=None):
    options = {'model.precision': 'fp32', 'model.train_cfg.rcnn.sampler': sampler or {}}
    cfg = load_config(name, options).model
    return MODELS.build(cfg), cfg


@pytest.mark.parametrize('name', ['_base_/demo.py', 'fast_rcnn_r18_voc'])
@torch.no_grad()
def test_the_upstream_model_detects_the_same_boxes(name):
    model, cfg = build_model(name)
    upstream, item = build_upstream_model(model, cfg, 'OHEMSampler'), make_item(proposal_count=20)
    assert type(upstream).__module__.startswith('mmdet.') and type(upstream.roi_head).__module__.startswith('mmdet.')
    actual, expected = (m.eval().test_step(pseudo_collate([copy.deepcopy(item)]))[0] for m in (model, upstream))
    assert len(actual.pred_instances) > 20
    assert_close(actual.pred_instances.scores, expected.pred_instances.scores)
    assert_close(
        actual.pred_instances.bboxes.sort(0).values, expected.pred_instances.bboxes.sort(0).values, atol=1e-2, rtol=0
    )


def test_naive_mining_has_the_same_loss():
    model, _ = build_model(sampler=dict(_delete_=True, type='OHEMNMSSampler', num=16))
    inputs = model.data_preprocessor(collate_padded([make_item(), make_item()]), True)
    expected = model.parse_losses(model(**inputs, mode='loss'))[0]
    assert_close(make_naive(model)(**inputs, mode='loss')['loss'], expected)
