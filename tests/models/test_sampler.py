import copy

import pytest
import torch
from helpers import random_boxes
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch.nn import functional
from torchvision import ops

from mmdet_ohem.models import FastRCNNAssigner
from mmdet_ohem.utils.errors import UserError

pytestmark = pytest.mark.stacks
STOCK_ASSIGNER = dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False)


def build(assigner=STOCK_ASSIGNER, **sampler):
    head = MODELS.build(
        ConfigDict(
            type='StandardRoIHead',
            bbox_roi_extractor=dict(type='RoIPoolExtractor', output_size=3, stride=8),
            bbox_head=dict(type='FCBBoxHead', in_channels=8, roi_feat_size=3, fc_channels=[64, 64], num_classes=3),
            train_cfg=dict(assigner=assigner, sampler=dict(type='OHEMNMSSampler', **sampler), pos_weight=-1),
        )
    )
    torch.nn.init.normal_(head.bbox_head.fc_cls.weight)
    return head.train()


def make_inputs(objects=3, proposals=200, crowds=0):
    gt_instances = InstanceData(bboxes=random_boxes(objects), labels=torch.arange(objects) % 3)
    boxes = random_boxes(proposals)
    if objects:
        boxes[::5] = gt_instances.bboxes[torch.arange(len(boxes[::5])) % objects] + torch.rand(len(boxes[::5]), 4) * 3
    sample = DetDataSample(metainfo=dict(img_path='photos/cat.jpg'), gt_instances=gt_instances)
    sample.ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 60, 60]])[:crowds])
    return torch.rand(1, 8, 13, 13), boxes, sample


def run_sampler(head, features, boxes, sample):
    """Run the head's own training pass, and return the sampler's result."""
    results, sample_fn = [], head.bbox_sampler.sample
    head.bbox_sampler.sample = lambda *args, **kwargs: results.append(sample_fn(*args, **kwargs)) or results[0]
    head.loss((features,), [InstanceData(bboxes=boxes)], [sample])
    del head.bbox_sampler.sample
    return results[0]


def indices(result):
    return sorted(result.pos_inds.tolist() + result.neg_inds.tolist())


def by_the_paper(head, features, proposals, gt_instances, num, per_label):
    net, boxes = copy.deepcopy(head.bbox_head).eval(), torch.cat([gt_instances.bboxes, proposals])
    losses, labels = [], []
    for box in boxes:
        logits, deltas = net(ops.roi_pool(features, [box[None]], 3, 1 / 8))
        overlaps = ops.box_iou(box[None], gt_instances.bboxes)[0]
        label = int(gt_instances.labels[overlaps.argmax()]) if (overlaps >= 0.5).any() else 3
        loss = -logits[0].log_softmax(0)[label]
        if label < 3:
            own, expected = (
                ops.box_convert(b, 'xyxy', 'cxcywh') for b in (box, gt_instances.bboxes[overlaps.argmax()])
            )
            target = torch.cat([(expected[:2] - own[:2]) / own[2:] / 0.1, (expected[2:] / own[2:]).log() / 0.2])
            loss = loss + functional.smooth_l1_loss(deltas.view(3, 4)[label], target, reduction='sum')
        losses.append(loss.item())
        labels.append(label)
    kept, overlaps = [], ops.box_iou(boxes, boxes)
    for i in sorted(range(len(boxes)), key=lambda i: (-losses[i], i)):
        if len(kept) < num and all(overlaps[i, j] < 0.7 or (per_label and labels[i] != labels[j]) for j in kept):
            kept.append(i)
    return sorted(kept)


@pytest.mark.parametrize(('objects', 'proposals'), [(3, 200), (0, 200), (3, 0), (0, 0), (1, 9)])
@pytest.mark.parametrize(('chunk_size', 'per_label'), [(1024, False), (7, False), (1024, True)])
def test_equals_the_papers_loop(device, objects, proposals, chunk_size, per_label):
    head = build(num=24, chunk_size=chunk_size, class_agnostic=not per_label)
    features, boxes, sample = make_inputs(objects, proposals)
    expected = by_the_paper(head, features, boxes, sample.gt_instances, 24, per_label)
    assert indices(run_sampler(head.to(device), features.to(device), boxes.to(device), sample.to(device))) == expected


def test_ties_go_to_the_lower_index_not_to_foreground():
    head = build(num=5, iou_thr=None, add_gt_as_proposals=False)
    head.bbox_head.loss_bbox.loss_weight = 0
    for parameter in head.bbox_head.fc_cls.parameters():
        parameter.data.zero_()
    assert indices(run_sampler(head, *make_inputs())) == [0, 1, 2, 3, 4]


def test_scoring_leaves_modes_and_random_state():
    head = build()
    head.bbox_head.fcs[0].eval()
    features, boxes, sample = make_inputs()
    pred_instances = InstanceData(priors=boxes)
    modes, state = [module.training for module in head.modules()], torch.get_rng_state()
    head.bbox_sampler.sample(
        head.bbox_assigner.assign(pred_instances, sample.gt_instances),
        pred_instances,
        sample.gt_instances,
        feats=[features],
    )
    assert [module.training for module in head.modules()] == modes and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize('assigner', [STOCK_ASSIGNER, dict(type='FastRCNNAssigner')])
@pytest.mark.parametrize('objects', [0, 2])
def test_nothing_inside_a_crowd_is_mined(assigner, objects):
    result = run_sampler(build(assigner, add_gt_as_proposals=False), *make_inputs(objects, crowds=1))
    inside = ops.box_area(result.priors.clamp(0, 60)) / ops.box_area(result.priors)
    assert len(inside) > 20 and inside.max() <= 0.7


def test_limits():
    free, limited = (
        run_sampler(build(num=16, iou_thr=None, **limits), *make_inputs())
        for limits in ({}, dict(pos_fraction=0.125, neg_pos_ub=3))
    )
    assert len(free.pos_inds) > 2
    assert (len(limited.pos_inds), len(limited.neg_inds)) == (2, 6)


@pytest.mark.parametrize('proposals', [200, 9])
def test_random_rois_of_each_kind_join_the_hardest(proposals):
    mixed, hard, every = (
        build(num=8, random_foreground=2, random_background=5),
        build(num=8),
        build(num=999, iou_thr=None),
    )
    hard.load_state_dict(mixed.state_dict())
    inputs = make_inputs(proposals=proposals)
    one, other, hardest, candidates = (run_sampler(head, *inputs) for head in (mixed, mixed, hard, every))
    for kind, extra in (('pos_inds', 2), ('neg_inds', 5)):
        pred_instances, mined = getattr(one, kind).tolist(), getattr(hardest, kind).tolist()
        assert (
            len(set(pred_instances)) == len(pred_instances) == min(len(mined) + extra, len(getattr(candidates, kind)))
        )
        assert set(pred_instances) >= set(mined)
    assert proposals == 9 or indices(one) != indices(other)


def test_a_non_finite_loss_names_the_image():
    features, boxes, sample = make_inputs()
    with pytest.raises(FloatingPointError, match=r'photos/cat\.jpg'):
        run_sampler(build(), features * torch.nan, boxes, sample)


@pytest.mark.parametrize(
    'option',
    [dict(iou_th=0.7), dict(num=0), dict(num=1.5), dict(iou_thr=70), dict(pos_fraction=2), dict(neg_pos_ub=-2),
     dict(chunk_size=0), dict(random_foreground=-1), dict(random_background=0.5), dict(class_agnostic='no'), dict(screen=dict(rnk=1)), dict(screen=dict(shortlist=2)), dict(screen=True)],
)  # fmt: skip
def test_bad_options_are_rejected_by_name(option):
    with pytest.raises(UserError, match=next(iter(option))):
        build(**option)


def test_a_small_candidate_count_is_warned_of_once(monkeypatch):
    head, lines = build(), []
    monkeypatch.setattr('mmdet_ohem.models.sampler.print_log', lambda text, **_: lines.append(text))
    for proposals in (500, 30, 30):
        run_sampler(head, *make_inputs(proposals=proposals))
    assert len(lines) == 1 and 'lower sampler.num' in lines[0]


def test_background_starts_at_bg_lo():
    gt_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 10, 10]]), labels=torch.tensor([2]))
    pred_instances = InstanceData(
        priors=torch.tensor([[0, 0, 10, 5], [0, 0, 10, 4.9], [0, 0, 10, 1.01], [0, 0, 10, 0.9]])
    )
    assigned = FastRCNNAssigner(bg_lo=0.1).assign(pred_instances, gt_instances)
    assert (assigned.gt_inds.tolist(), assigned.labels.tolist()) == ([1, 0, 0, -1], [2, -1, -1, -1])


def screened_pair(rank, **options):
    screened, exact = build(num=8, screen=dict(rank=rank, warmup=0, **options)), build(num=8)
    for layer in screened.bbox_head.fcs:  # of rank 8, so that a copy of that rank is perfect
        layer.weight.data.copy_(torch.randn(64, 8) @ torch.randn(8, layer.in_features) / 30)
    exact.load_state_dict(screened.state_dict())
    screened.bbox_sampler.records = []
    return screened, exact


def test_screening_with_a_perfect_copy_is_exact_and_scores_few(device):
    screened, exact = (head.to(device) for head in screened_pair(8, audit_every=3))
    rows = []
    screened.bbox_head.fcs[0].register_forward_hook(
        lambda m, x, _: rows.append(len(x[0])) if 'forward' not in vars(m) else None
    )
    for _ in range(3):
        inputs = [item.to(device) for item in make_inputs(proposals=600)]
        assert indices(run_sampler(screened, *inputs)) == indices(run_sampler(exact, *inputs))
    assert [record.agreements for record in screened.bbox_sampler.records] == [{0: 1}, {}, {}]
    assert max(rows[2:]) <= 76 < rows[0]


def test_screening_can_be_kept_off_a_gpu(device):
    head = screened_pair(8, on_gpu=False)[0].to(device)
    run_sampler(head, *(item.to(device) for item in make_inputs(proposals=600)))
    assert head.bbox_sampler.records[0].agreements == ({0: 1} if device == 'cpu' else {})


def test_a_poor_copy_widens_the_shortlist_until_mining_is_exact():
    screened, exact = screened_pair(1, audit_every=1)
    # This copy ignores its input, so its shortlist is unrelated to the losses.
    screened.bbox_sampler.screen._factorize = lambda layer: lambda x: x.new_zeros(len(x), layer.out_features)
    for _ in range(12):
        run_sampler(screened, *make_inputs(0, 600))
    screen = screened.bbox_sampler.screen
    assert screened.bbox_sampler.records[0].agreements[0] < 0.97 and screen.fraction >= 0.5
    screen.options.audit_every = 1000
    inputs = make_inputs(0, 600)
    assert indices(run_sampler(screened, *inputs)) == indices(run_sampler(exact, *inputs))


def test_a_head_that_renames_its_samples_keeps_its_ignore_regions_and_its_log():
    head, (features, boxes, sample) = build(add_gt_as_proposals=False), make_inputs(objects=0, crowds=1)
    head.bbox_sampler.records = []

    def compute_loss(renamed_samples):
        proposals, gt_instances = InstanceData(priors=boxes), renamed_samples[0].gt_instances
        return head.bbox_sampler.sample(
            head.bbox_assigner.assign(proposals, gt_instances), proposals, gt_instances, feats=[features]
        )

    priors = compute_loss([sample]).priors
    assert (ops.box_area(priors.clamp(0, 60)) / ops.box_area(priors)).max() <= 0.7
    assert head.bbox_sampler.records[0].metainfo[0]['img_path'] == 'photos/cat.jpg'
