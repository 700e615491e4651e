"""The batched path against the per-image one, which runs mmdet's own assigner, targets and losses."""

import copy
import random

import pytest
import torch
from helpers import make_item
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch.testing import assert_close

from mmdet_ohem.data.collate import collate_padded
from mmdet_ohem.experiments.benchmark.measure import OperatorTrace
from mmdet_ohem.models.roi_head import HARDEST_IMAGE_KEY

SAMPLER_OPTIONS = dict(
    num=[1, 8, 64], iou_thr=[0.7, 0.7, 0.3, 1.0, None], class_agnostic=[True, False], add_gt_as_proposals=[True, False],
    pos_fraction=[None, 0.25], neg_pos_ub=[-1, 0, 1.5], chunk_size=[37, 1024],
)  # fmt: skip


def build_heads(sampler, device='cpu', bg_lo=0.0, **bbox_head):
    """Return the batched head and an upstream one with the same weights."""
    upstream_assigner = dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False)
    assigner = dict(type='FastRCNNAssigner', bg_lo=bg_lo)
    bbox_head = dict(in_channels=8, roi_feat_size=2, fc_channels=[64], num_classes=3, dropout=0) | bbox_head
    heads = [
        MODELS.build(ConfigDict(
            type=head_type, bbox_roi_extractor=dict(type='RoIPoolExtractor', output_size=2, stride=8),
            bbox_head=dict(type='FCBBoxHead', **bbox_head),
            train_cfg=dict(assigner=own_assigner, sampler={'type': 'OHEMNMSSampler', **sampler}, pos_weight=-1),
        ))
        for head_type, own_assigner in (('FastRCNNRoIHead', assigner), ('StandardRoIHead', assigner if bg_lo else upstream_assigner))
    ]  # fmt: skip
    # Weights and features on a binary grid make the logits exact, so rounding cannot reorder RoIs between the paths.
    for parameter in heads[0].parameters():
        parameter.data = torch.randint(-2, 3, parameter.shape) / 8
    heads[1].load_state_dict(heads[0].state_dict())
    return [head.to(device).train() for head in heads]


def make_features(image_count, device='cpu'):
    return (torch.randint(0, 4, (image_count, 8, 12, 16), device=device) / 4).requires_grad_()


def run_head(head, features, *inputs):
    """Return each image's sorted selected boxes, the losses and all gradients."""
    rois = []
    hook = head.bbox_roi_extractor.register_forward_pre_hook(lambda _, args: rois.append(args[1]))
    losses = head.loss((features,), *inputs)
    hook.remove()
    total = losses.get('loss_cls', 0) + losses['loss_bbox']
    grads = torch.autograd.grad(total, [features, *head.parameters()], allow_unused=True)
    grads = [
        torch.zeros_like(t) if g is None else g for g, t in zip(grads, [features, *head.parameters()], strict=True)
    ]
    return (
        rois[-1],
        [float(losses.get(key, torch.tensor(0)).detach()) for key in ('loss_cls', 'loss_bbox', 'acc')],
        grads,
    )


def assert_paths_agree(heads, items, device='cpu'):
    batched, upstream = heads
    features, batch = make_features(len(items), device), collate_padded(items).to(torch.device(device))
    samples = [copy.deepcopy(item['data_samples']).to(device) for item in items]
    selections, sample_batch = [], batched.sample_batch
    batched.sample_batch = lambda *args: selections.append(sample_batch(*args)) or selections[-1]
    rois, *actual = run_head(batched, features, batch)
    del batched.sample_batch
    expected_rois, *expected = run_head(upstream, features, [sample.proposals for sample in samples], samples)
    assert sorted(rois[selections[0].flatten() >= 0].tolist()) == sorted(expected_rois.tolist())
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    return selections[0]


def snap_to_grid(item):
    """Round all boxes to tens of pixels, which gives duplicates, tied losses and IoUs of exactly 0.5 and 0.7."""
    sample = item['data_samples']
    for instances in (sample.gt_instances, sample.proposals, sample.ignored_instances):
        corners = (instances.bboxes[:, :2] / 40).floor() * 10
        instances.bboxes = torch.cat(
            [corners, corners + torch.tensor([50.0, 70, 100])[torch.randint(0, 3, corners.shape)]], 1
        )
    return item


@pytest.mark.stacks
@pytest.mark.parametrize('seed', range(40))
def test_both_paths_select_the_same_rois_with_the_same_losses_and_gradients(seed, device):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    sampler = {name: rng.choice(values) for name, values in SAMPLER_OPTIONS.items()}
    loss_bbox = dict(type=rng.choice(['SmoothL1Loss', 'L1Loss']), loss_weight=rng.choice([1.0, 2.0]))
    heads = build_heads(
        sampler, device, rng.choice([0, 0.1]), loss_bbox=loss_bbox, reg_class_agnostic=rng.random() < 0.3
    )
    items = [
        make_item(
            object_count=rng.choice([0, 1, 5]), proposal_count=rng.choice([0, 6, 150]), region_count=rng.choice([0, 2])
        )
        for _ in range(rng.randint(1, 3))
    ]
    assert_paths_agree(heads, [snap_to_grid(item) if seed % 2 else item for item in items], device)


def test_an_iou_of_exactly_the_threshold_suppresses_and_ties_go_to_the_lower_index(device):
    heads, item = build_heads(dict(num=4), device), make_item(object_count=0, proposal_count=3)
    for head in heads:
        head.bbox_head.fc_cls.weight.data.zero_()
    item['data_samples'].proposals.bboxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 7], [0, 3.01, 10, 10]])
    assert assert_paths_agree(heads, [item], device).tolist() == [[0, 2, -1, -1]]


def test_screening_gives_one_result_on_both_paths(device):
    heads = build_heads(dict(num=4, screen=dict(rank=8, warmup=0, audit_every=3, min_agreement=0)), device)
    heads[0].bbox_sampler.records = []
    for _ in range(2):
        assert_paths_agree(heads, [make_item(proposal_count=300), make_item(proposal_count=200)], device)
    assert [list(record.agreements) for record in heads[0].bbox_sampler.records] == [[0], [1]]


def test_random_rois_give_one_result_on_both_paths_when_they_take_every_candidate(device):
    heads = build_heads(dict(num=4, random_foreground=30, random_background=70), device)
    indices = assert_paths_agree(
        heads, [make_item(proposal_count=60), make_item(object_count=0, proposal_count=9)], device
    )
    assert (indices >= 0).sum(1).tolist() == [63, 9]


@pytest.mark.parametrize(
    ('sampler', 'expected_counts'),
    [
        (dict(type='RandomSampler', num=16, pos_fraction=0.25), [(4, 12), (1, 15), (0, 5)]),
        (dict(type='RandomSampler', num=16, pos_fraction=0.25, neg_pos_ub=2), [(4, 8), (1, 2), (0, 2)]),
        (dict(num=4, pos_fraction=0.1, random_foreground=3, random_background=2), [(3, 6), (1, 6), (0, 5)]),
    ],
)
def test_random_rois_are_unique_fill_their_quotas_and_cover_all_candidates(sampler, expected_counts, device):
    head, _ = build_heads(sampler, device)
    items = [
        make_item(proposal_count=30),
        make_item(object_count=0, proposal_count=30),
        make_item(object_count=0, proposal_count=5),
    ]
    items[1]['data_samples'].gt_instances = items[0]['data_samples'].gt_instances[:1]
    items[1]['data_samples'].proposals.bboxes += 200
    batch, features = collate_padded(items).to(torch.device(device)), make_features(3, device)
    targets = head.assign_batch(batch)
    draw_counts = torch.zeros(targets.valid.shape, device=device)
    for _ in range(200):
        indices = head.sample_batch(targets, (features,), batch)
        for own_indices, foreground, expected, counts in zip(
            indices, targets.foreground, expected_counts, draw_counts, strict=True
        ):
            kinds = foreground[own_indices[own_indices >= 0].unique()]
            assert (int(kinds.sum()), int((~kinds).sum())) == expected and (own_indices >= 0).sum() == sum(expected)
            counts[own_indices[own_indices >= 0]] += 1
    assert torch.equal(draw_counts > 0, targets.valid)


def test_the_heuristic_equals_upstreams_when_it_takes_every_candidate(device):
    heads = build_heads(dict(type='RandomSampler', num=256, pos_fraction=0.5), device, bg_lo=0.1)
    assert_paths_agree(heads, [make_item(region_count=1), make_item(object_count=0)], device)


@pytest.mark.slow
def test_20000_proposals_and_5000_objects_agree_in_bounded_memory(device):
    heads, item = build_heads(dict(chunk_size=500), device, bg_lo=0.01), make_item((96, 128), 5000, 20000, 3)
    assert_paths_agree(heads, [item], device)
    row_counts = []
    heads[0].bbox_head.register_forward_pre_hook(lambda _, args: row_counts.append(len(args[0])))
    with OperatorTrace() as trace:
        heads[0].loss((make_features(1, device),), collate_padded([item]).to(torch.device(device)))
    assert 250 < max(row_counts) <= 500
    # All pairs at once would be 125 million elements.
    assert max(shape.numel() for _, outputs in trace.operators for _, shape in outputs) <= 2**22


@pytest.mark.parametrize('sampler', [{}, dict(type='RandomSampler', num=16, pos_fraction=0.25)])
def test_the_image_with_a_non_finite_loss_is_identified(sampler, device):
    head, _ = build_heads(sampler, device)
    features = make_features(3, device).detach()
    features[1] = torch.nan
    losses = head.loss((features,), collate_padded([make_item() for _ in range(3)]).to(torch.device(device)))
    assert not losses['loss_cls'].isfinite() and losses[HARDEST_IMAGE_KEY] == 1


@pytest.mark.parametrize(
    ('sampler', 'bbox_head', 'expected'),
    [
        ({}, {}, []),
        (dict(type='OHEMSampler', num=8, pos_fraction=0.25), {}, ['train_cfg.rcnn.sampler']),
        ({}, dict(loss_cls=dict(type='FocalLoss')), ['roi_head.bbox_head']),
        ({}, dict(loss_bbox=dict(type='GIoULoss'), reg_decoded_bbox=True), ['roi_head.bbox_head']),
    ],
)
def test_settings_that_need_the_per_image_path_are_named(sampler, bbox_head, expected):
    assert build_heads(sampler, **bbox_head)[0].find_unsupported_settings() == expected
