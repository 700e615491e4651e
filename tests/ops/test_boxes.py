import torch
from helpers import random_boxes
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import tensor
from torch.testing import assert_close

from mmdet_ohem.ops import decode_boxes, encode_boxes, find_nearest_scale, mark_ignored_pairs, vote_boxes
from mmdet_ohem.utils.boxes import compute_overlaps


def test_voting_by_hand():
    boxes = tensor([[0.0, 0, 10, 10], [0, 0, 10, 20], [0, 0, 10, 21], [0, 0, 10, 11]])  # IoU 1, 0.5, 0.48, 0.91
    voted = vote_boxes(boxes[:1], tensor([0]), boxes, tensor([0, 0, 0, 1]), tensor([0.75, 0.25, 0.9, 0.9]), 0.5)
    assert voted.tolist() == [[0, 0, 10, 12.5]]


def test_a_box_with_no_area_keeps_its_index():
    box = tensor([[3.0, 3, 3, 3]])
    assert torch.equal(vote_boxes(box, tensor([0]), box, tensor([0]), tensor([1.0]), 0.5), box)


def test_scale_choice_by_hand():
    sides = tensor(
        [448.0, 224, 112, 150, 140, 10]
    )  # 150: 22,500 is nearer 50,176 than 90,000 is; 140: 78,400 is nearer
    boxes = torch.stack([sides * 0, sides * 0, sides, sides], 1)
    assert find_nearest_scale(boxes, tensor([0.5, 1, 2])).tolist() == [0, 1, 2, 1, 2, 2]


def test_ignored_regions_by_hand():
    boxes = tensor([[10.0, 10, 20, 20], [94, 0, 104, 10], [0, 0, 100, 190], [0, 0, 100, 190], [0, 0, 100, 210]])
    background = tensor([False, True, True, False, True])
    ignored = mark_ignored_pairs(*compute_overlaps(boxes, tensor([[0.0, 0, 100, 100]])), background)
    assert ignored[:, 0].tolist() == [True, False, True, False, False]


def test_box_coding_equals_mmdets():
    constants = (0.1, 0.0, -0.2, 0.3), (0.1, 0.2, 0.3, 0.4)
    coder, boxes, gt_boxes = DeltaXYWHBBoxCoder(*constants), random_boxes(50), random_boxes(50)
    deltas = torch.randn(50, 4) * 10  # large enough for the limit on growth to apply
    assert_close(encode_boxes(boxes, gt_boxes, *constants), coder.encode(boxes, gt_boxes), atol=1e-4, rtol=1e-5)
    assert_close(decode_boxes(boxes, deltas, *constants), coder.decode(boxes, deltas), atol=1e-3, rtol=1e-5)
