"""The built-in models on meta tensors, which have no values: any host synchronization raises."""

from unittest.mock import Mock

import pytest
import torch
from helpers import make_item
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from mmdet_ohem.apis.config import load_config
from mmdet_ohem.data.collate import collate_padded
from mmdet_ohem.experiments.benchmark.measure import OperatorTrace
from mmdet_ohem.models.sampler import find_ohem_samplers
from mmdet_ohem.ops.constants import get_constant


def build_meta_model(name, options=None):
    cfg = load_config(name, {'model.precision': 'fp32', **(options or {})})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('mmdet_ohem.models.scoring.Scorer._check_losses', Mock())  # it computes on the CPU
        with torch.device('meta'):
            model = MODELS.build(cfg.model).to('meta')
    for sampler in find_ohem_samplers(model):
        sampler.records = []
    return model


def trace_step(model, items):
    return trace_batch(model, collate_padded(items).to(torch.device('meta')))


def trace_batch(model, batch):
    model.zero_grad()
    with OperatorTrace() as trace:
        losses = model.train()(**model.data_preprocessor(batch, True), mode='loss')
        model.parse_losses(losses)[0].backward()
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)
    return trace.operators


@pytest.mark.parametrize(
    ('name', 'sampler'),
    [
        ('fast_rcnn_vgg16_ohem_voc', {}),
        (
            'fast_rcnn_vgg16_ohem_voc',
            dict(class_agnostic=False, pos_fraction=0.25, neg_pos_ub=3, add_gt_as_proposals=False),
        ),
        ('fast_rcnn_vgg16_voc', {}),
        ('fast_rcnn_vggm_ohem_voc', {}),
        ('fast_rcnn_r18_ohem_voc', {}),
    ],
)
def test_batches_of_one_bucket_give_one_trace_with_no_sync_and_no_float64(name, sampler):
    model = build_meta_model(name, {'model.train_cfg.rcnn.sampler': sampler})
    first = [make_item((600, 800), 3, 2000), make_item((600, 790), 1, 2000, 2)]
    second = [make_item((577, 769), 0, 1700), make_item((608, 500), 40, 0)]
    trace_step(model, first)  # creates the cached constants
    operators = trace_step(model, first)
    assert operators == trace_step(model, second)
    assert torch.float64 not in {dtype for _, outputs in operators for dtype, _ in outputs}


def test_the_main_step_has_at_most_300_operators(monkeypatch):
    """Autocast ignores meta tensors, so fake CPU tensors take the GPU's path here, with its casts to bf16."""
    monkeypatch.setattr('mmdet_ohem.models.detector.tune_layers', Mock())
    monkeypatch.setattr('mmdet_ohem.models.scoring.pools_plainly', lambda _: False)
    monkeypatch.setattr('mmdet_ohem.models.scoring.Scorer._check_losses', Mock())
    cfg = load_config('fast_rcnn_vgg16_ohem_voc', {'model.precision': 'bf16'})
    batch = collate_padded([make_item((600, 800), 3, 2000) for _ in range(2)])
    get_constant.cache_clear()
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.nn.Module, 'to', lambda module, **_: module)  # it cannot convert fake parameters
            model = MODELS.build(cfg.model)
            model.roi_head.bbox_sampler.records = []
            operators = [trace_batch(model, batch) for _ in range(2)][1]
    finally:
        get_constant.cache_clear()
    assert sum(name == 'aten._to_copy.default' for name, _ in operators) > 50 and len(operators) <= 300


@pytest.mark.parametrize('name', ['fast_rcnn_vgg16_ohem_voc', 'fast_rcnn_vgg16_ohem_voc_ms', 'fast_rcnn_r18_ohem_voc'])
@torch.no_grad()
def test_a_test_batch_synchronizes_once_after_the_final_nms(name, monkeypatch):
    model = build_meta_model(name).eval()
    batch = pseudo_collate([make_item((600, 800), 0, 2000), make_item((901, 600), 0, 1500)])
    trace, to_list = OperatorTrace(), torch.Tensor.tolist
    read_counts = Mock(side_effect=lambda: [sum('select_boxes' in name for name, _ in trace.operators)] * 2)
    monkeypatch.setattr(torch.Tensor, 'tolist', lambda tensor: read_counts() if tensor.is_meta else to_list(tensor))
    with trace:
        samples = model.test_step(batch)
    assert read_counts.call_count == 1 and [len(sample.pred_instances) for sample in samples] == [2, 2]
    assert torch.float64 not in {dtype for _, outputs in trace.operators for dtype, _ in outputs}


@pytest.mark.stacks
def test_padded_batches_are_normalized_as_upstream_does(device):
    options = dict(mean=[123.0, 116, 103], std=[58.0, 57, 56], bgr_to_rgb=True, pad_size_divisor=64, pad_value=2)
    padded, upstream = (
        MODELS.build(dict(type=name, **options)).to(device)
        for name in ('PaddedBatchPreprocessor', 'DetDataPreprocessor')
    )
    items = [make_item((70, 50)), make_item((33, 65))]
    expected = upstream(pseudo_collate(items), True)['inputs']
    for collate in (padded.get_collate_function(), pseudo_collate):
        assert_close(padded(collate(items), True)['inputs'], expected)
