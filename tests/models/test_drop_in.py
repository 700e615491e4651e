"""mmdet's own configs, made small, with nothing changed but the sampler's type."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import narrow, random_boxes
from mmdet.models.task_modules import AssignResult
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.hub import get_config
from mmengine.structures import InstanceData, PixelData
from torch.nn import functional
from torchvision import ops

from mmdet_ohem.compat.mmcv_ops import has_compiled_ops
from mmdet_ohem.compat.roi_extractor import extract_without_sync
from mmdet_ohem.experiments.benchmark.measure import count_syncs
from mmdet_ohem.models.sampler import find_ohem_samplers
from mmdet_ohem.utils.errors import UserError

pytestmark = pytest.mark.stacks
FASTER = 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco'
DETECTORS = {
    'faster': FASTER,
    'mask': 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco',
    'cascade': 'cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco',
    'htc': 'htc/htc_r50_fpn_1x_coco',
    'scnet': 'scnet/scnet_r50_fpn_1x_coco',
    'c4': 'faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco',
    'double': 'double_heads/dh-faster-rcnn_r50_fpn_1x_coco',
    'dynamic': 'dynamic_rcnn/dynamic-rcnn_r50_fpn_1x_coco',
    'grid': 'grid_rcnn/grid-rcnn_r50_fpn_gn-head_2x_coco',
    'libra': 'libra_rcnn/libra-faster-rcnn_r50_fpn_1x_coco',
}
HEADS = {
    'sigmoid': dict(loss_cls=dict(type='CrossEntropyLoss', use_sigmoid=True)),
    'focal': dict(loss_cls=dict(type='FocalLoss', use_sigmoid=True)),
    'seesaw': dict(loss_cls=dict(type='SeesawLoss', num_classes=80)),
    'smooth l1': dict(loss_bbox=dict(type='SmoothL1Loss'), reg_class_agnostic=True),
    'giou': dict(loss_bbox=dict(type='GIoULoss'), reg_decoded_bbox=True),
    'iou': dict(loss_bbox=dict(type='IoULoss'), reg_decoded_bbox=True, reg_class_agnostic=True),
    'batchnorm': dict(type='Shared4Conv1FCBBoxHead', norm_cfg=dict(type='BN')),
    'dropout': dict(_delete_=True, type='FCBBoxHead', in_channels=256, fc_channels=[32], num_classes=80),
}


def model_config(name):
    return get_config(f'mmdet::{name}.py').model


def roi_head_of(name, head=None):
    model = model_config(name)
    cfg, rcnn = model.roi_head, model.train_cfg.rcnn
    for stage in rcnn if isinstance(rcnn, list) else [rcnn]:
        stage.sampler.update(type='OHEMNMSSampler', num=8)
    if head:
        head = dict(head)
        cfg.bbox_head = head if head.pop('_delete_', False) else {**cfg.bbox_head, **head}
    if 'shared_head' in cfg:
        cfg.shared_head.update(init_cfg=None, depth=18)
        cfg.bbox_head.in_channels, cfg.bbox_roi_extractor.out_channels = 512, 256
    elif 'grid_head' in cfg:
        narrow(cfg)
        cfg.grid_head.update(point_feat_channels=4, num_convs=1)
    elif 'feat_relay_head' in cfg:
        narrow(cfg)
        cfg.feat_relay_head.update(in_channels=32, out_conv_channels=16)
    else:
        narrow(cfg)
    cfg.update(train_cfg=rcnn, test_cfg=model.test_cfg.rcnn)
    return MODELS.build(cfg).train()


def batch(head, device, images=((2, 30), (0, 30), (1, 0))):
    """By default: an ordinary image, one with no objects, and one with no proposals."""
    extractor = head.bbox_roi_extractor[0] if hasattr(head, 'num_stages') else head.bbox_roi_extractor
    strides = [16] if head.with_shared_head else [4, 8, 16, 32, 64]
    feats = [torch.randn(len(images), extractor.out_channels, 128 // s, 128 // s, device=device) for s in strides]
    samples, proposal_list = [], []
    for objects, proposals in images:
        gt_instances = InstanceData(bboxes=random_boxes(objects), labels=torch.arange(objects))
        gt_instances.masks = BitmapMasks(np.ones((objects, 128, 128), np.uint8), 128, 128)
        sample = DetDataSample(metainfo=dict(img_shape=(128, 128), scale_factor=(1, 1)), gt_instances=gt_instances)
        sample.gt_sem_seg = PixelData(sem_seg=torch.zeros(1, 128, 128, dtype=torch.long))
        samples.append(sample.to(device))
        boxes = torch.cat([gt_instances.bboxes + 0.5, random_boxes(proposals)])[:proposals]
        proposal_list.append(InstanceData(bboxes=boxes, scores=torch.ones(proposals)).to(device))
    return feats, proposal_list, samples


def samplers(head):
    return find_ohem_samplers(type('Detector', (), {'roi_head': head}))


def check_step(head, inputs, autocast=False):
    calls = []
    for stage, sampler in enumerate(samplers(head)):

        def guarded(*args, stage=stage, mine=sampler.mine):
            before = [buffer.clone() for buffer in head.buffers()]
            heads = head.bbox_head if hasattr(head, 'num_stages') else [head.bbox_head]
            hooks = [
                h.register_forward_hook(lambda m, *_, i=i: calls.append((stage, i, m.training)))
                for i, h in enumerate(heads)
            ]
            mined = mine(*args)
            assert all(map(torch.equal, before, head.buffers()))
            for hook in hooks:
                hook.remove()
            return mined

        sampler.mine = guarded
    with torch.autocast(inputs[0][0].device.type, torch.bfloat16, enabled=autocast):
        losses = head.loss(*inputs)
    total = sum(value.sum() for key, value in losses.items() if 'loss' in key)
    total.backward()
    assert total.isfinite()
    assert set(calls) == {(stage, stage, False) for stage in range(getattr(head, 'num_stages', 1))}
    return [name for name, weight in head.named_parameters() if weight.requires_grad and weight.grad is None]


@pytest.mark.parametrize('name', DETECTORS)
def test_detectors(name, device):
    head = roi_head_of(DETECTORS[name]).to(device)
    # Dynamic R-CNN's own statistics need a proposal on every image.
    images = [(2, 30), (0, 30), (1, 1 if name == 'dynamic' else 0)]
    unused = check_step(head, batch(head, device, images))
    assert [name for name in unused if 'mask_head.0.conv_res' not in name] == []  # which HTC itself never uses


@pytest.mark.parametrize('name', HEADS)
def test_losses_and_layers(name, device):
    if name == 'focal' and device == 'cuda' and not has_compiled_ops():
        pytest.skip("mmdet's focal loss needs compiled mmcv on a GPU")
    head = roi_head_of(FASTER, HEADS[name]).to(device)
    assert check_step(head, batch(head, device)) == []
    assert all(weight.grad.any() for weight in head.parameters())


def compute_reference_losses(name, logits, decoded_boxes, labels, gt_boxes):
    """Return each RoI's loss from torchvision's functions, or from the Seesaw paper's formula."""
    foreground, one_hot = labels < 80, functional.one_hot(labels, 81).float()
    if name == 'focal':
        return ops.sigmoid_focal_loss(logits, one_hot).sum(1)
    if name == 'seesaw':
        scores, own = logits[:, :80].softmax(1), one_hot[:, :80]
        ratios = scores / (scores * own).sum(1, keepdim=True).clamp(min=0.01)
        factors = torch.where((ratios > 1) & (own == 0), ratios**2, 1)
        counts = own.sum(0).clamp(min=1)
        factors *= (counts / (counts * own).sum(1, keepdim=True).clamp(min=1)).clamp(max=1) ** 0.8
        class_losses = functional.cross_entropy(logits[:, :80] + factors.log(), labels.clamp(max=79), reduction='none')
        return class_losses * foreground + functional.cross_entropy(
            logits[:, 80:], (~foreground).long(), reduction='none'
        )
    iou = ops.box_iou(decoded_boxes, gt_boxes).diag()
    box_losses = ops.generalized_box_iou_loss(decoded_boxes, gt_boxes) if name == 'giou' else -iou.log()
    return functional.cross_entropy(logits, labels, reduction='none') + torch.where(foreground, box_losses, 0)


@pytest.mark.parametrize('name', ['focal', 'seesaw', 'giou', 'iou'])
def test_rankings_equal_the_reference(name):
    head = roi_head_of(FASTER, HEADS[name] | {'reg_class_agnostic': True})
    torch.nn.init.normal_(head.bbox_head.fc_cls.weight, std=3)
    if name in ('focal', 'seesaw'):
        head.bbox_head.loss_bbox.loss_weight = 0
    feats, proposals, [sample] = batch(head, 'cpu', [(1, 40)])
    head.bbox_sampler.records = []
    head.loss(feats, proposals, [sample])
    actual = head.bbox_sampler.records[0].tensors
    [boxes], [labels] = actual.boxes, actual.labels
    with torch.no_grad():
        outputs = head._bbox_forward(feats, functional.pad(boxes, (1, 0)))
    decoded_boxes = head.bbox_head.bbox_coder.decode(boxes, outputs['bbox_pred'])
    gt_boxes = sample.gt_instances.bboxes.expand_as(boxes)
    expected = compute_reference_losses(name, outputs['cls_score'], decoded_boxes, labels, gt_boxes)
    torch.testing.assert_close(actual.losses[0], expected, rtol=1e-3, atol=1e-4)
    assert (labels < 80).sum() >= 2 and actual.indices[0, 0] == expected.argmax()


@pytest.mark.parametrize('name', ['smooth l1', 'batchnorm', 'dropout'])
def test_every_weight_gets_a_gradient_under_autocast(name, device):
    head = roi_head_of(FASTER, HEADS[name]).to(device)
    assert check_step(head, batch(head, device), autocast=True) == []
    assert all(weight.grad.any() for weight in head.parameters())


def test_an_all_background_selection_in_mask_rcnn(device):
    head = roi_head_of(DETECTORS['mask']).to(device)
    head.bbox_head.fc_cls.bias.data[-1] = -100
    head.bbox_sampler.records = []
    assert check_step(head, batch(head, device, [(2, 60)])) == []
    [record] = head.bbox_sampler.records
    [labels], [indices] = record.tensors.labels, record.tensors.indices
    assert (labels < 80).any() and (labels[indices] == 80).all()


@pytest.mark.parametrize(('proposal_count', 'expected_count'), [(30, 0), (8, 1)])
def test_the_warning_about_few_proposals_counts_ignored_ones(monkeypatch, proposal_count, expected_count):
    head = roi_head_of(FASTER)
    monkeypatch.setattr('mmdet_ohem.models.sampler.print_log', print_log := Mock())
    feats, proposals, [sample] = batch(head, 'cpu', [(1, proposal_count)])
    sample.ignored_instances = InstanceData(bboxes=torch.tensor([[-500.0, -500, 500, 500]]))
    head.loss(feats, proposals, [sample])
    assert print_log.call_count == expected_count


@pytest.mark.parametrize('roi_scale_factor', [None, 1.3])
def test_extraction_without_sync_equals_upstreams(device, roi_scale_factor):
    extractor = roi_head_of(FASTER).bbox_roi_extractor
    feats = [torch.randn(2, 16, 1024 // stride, 1024 // stride, device=device) for stride in (4, 8, 16, 32)]
    boxes = random_boxes(60, 1000)
    boxes[:20] = torch.cat([boxes[:20, :2] / 4, boxes[:20, 2:].clamp(min=750)], 1)
    rois = torch.cat([torch.randint(0, 2, (60, 1)), boxes], 1).to(device)
    assert len(extractor.map_roi_levels(rois, 4).unique()) >= 3
    actual = extract_without_sync(extractor, feats, rois, roi_scale_factor)
    assert torch.equal(actual, extractor(feats, rois, roi_scale_factor))


@pytest.mark.parametrize('device', ['meta', pytest.param('cuda', marks=pytest.mark.cuda)])
def test_sampling_under_an_upstream_head_synchronizes_once(device, monkeypatch):
    head = roi_head_of(FASTER).to(device)
    feats, [proposals], [sample] = batch(head, device, [(2, 30)])
    proposals.priors = proposals.pop('bboxes')
    gt_indices = torch.arange(30, device=device) % 3
    head.bbox_sampler.records = []

    def call_sampler():
        assigned = AssignResult(2, gt_indices, gt_indices.float(), gt_indices - 1)
        return head.bbox_sampler.sample(assigned, proposals, sample.gt_instances, feats=feats)

    if device == 'cuda':
        call_sampler()
        assert count_syncs(call_sampler) == {'syncs': 1}
        return
    for layer in head.bbox_roi_extractor.roi_layers:  # RoIAlign has no meta kernel on every stack
        layer.forward = lambda features, rois: features.new_empty(len(rois), 16, 7, 7)
    read_counts = Mock(return_value=[2, 8, 32])  # any other read of a meta tensor raises
    monkeypatch.setattr(torch.Tensor, 'tolist', read_counts)
    result = call_sampler()
    assert (read_counts.call_count, len(result.pos_inds), len(result.neg_inds)) == (1, 2, 6)


@pytest.mark.parametrize(
    'name',
    ['sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco', 'sabl/sabl-faster-rcnn_r50_fpn_1x_coco', 'pisa/faster-rcnn_r50_fpn_pisa_1x_coco',
     'crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman'],
)  # fmt: skip
def test_heads_that_cannot_work_are_rejected(name):
    model = model_config(name)
    for stage in model.train_cfg.rcnn if isinstance(model.train_cfg.rcnn, list) else [model.train_cfg.rcnn]:
        stage.sampler = dict(type='OHEMNMSSampler')
    with pytest.raises(UserError, match=r'rcnn\.sampler'):
        MODELS.build({**model.roi_head, 'train_cfg': model.train_cfg.rcnn})


def test_dense_heads_are_rejected():
    faster, retina = model_config(FASTER), model_config('retinanet/retinanet_r50_fpn_1x_coco')
    for head, train_cfg in (
        ({**faster.rpn_head, 'num_classes': 1}, faster.train_cfg.rpn),
        (retina.bbox_head, retina.train_cfg),
    ):
        train_cfg.sampler.type = 'OHEMNMSSampler'
        with pytest.raises(UserError, match=r'Head is an RPN or one-stage head.*train_cfg'):
            MODELS.build({**head, 'train_cfg': train_cfg})
