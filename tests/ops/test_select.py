import random
from fractions import Fraction

import pytest
import torch

from mmdet_ohem.ops import select_hard

pytestmark = pytest.mark.stacks


def iou(a, b):
    intersection_area = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection_area
    return Fraction(intersection_area, union or 1)


def greedy(boxes, losses, num, thr, labels):
    selected = []
    for i in sorted(range(len(boxes)), key=lambda i: (-losses[i], i)):
        rivals = [j for j in selected if labels is None or labels[j] == labels[i]]
        if len(selected) < num and (thr is None or all(iou(boxes[i], boxes[j]) < Fraction(str(thr)) for j in rivals)):
            selected.append(i)
    return selected


def test_equals_a_plain_greedy_loop(device):
    rng = random.Random(0)
    for _ in range(300):
        # A coarse grid and few loss values give many ties and many overlaps exactly at the threshold.
        corners = [(rng.randint(0, 3), rng.randint(0, 1)) for _ in range(rng.choice([0, 1, 5, 40, 150]))]
        boxes = [(x, y, x + rng.randint(0, 10), y + rng.randint(1, 3)) for x, y in corners]
        losses = [rng.randint(0, 5) for _ in boxes]
        labels = rng.choice([None, [rng.randint(0, 2) for _ in boxes]])
        num, thr = rng.choice([1, 3, 8, 64]), rng.choice([0.7, 0.7, 0.3, 0.5, 1.0, None])
        selected = select_hard(
            torch.tensor(boxes, device=device).float().view(-1, 4),
            torch.tensor(losses, device=device).float(),
            num,
            thr,
            labels=None if labels is None else torch.tensor(labels, device=device),
        )
        assert selected.tolist() == greedy(boxes, losses, num, thr, labels)


def test_iou_of_exactly_the_threshold_suppresses(device):
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 7], [0, 3.01, 10, 10]], device=device)
    assert select_hard(boxes, torch.tensor([3.0, 2, 1], device=device), 64, 0.7).tolist() == [0, 2]


def test_a_limit_passes_over_masked_boxes():
    boxes = torch.arange(40.0)[:, None] * 10 + torch.tensor([0, 0, 5, 5])
    selected = select_hard(boxes, -torch.arange(40.0), 3, 0.7, limit=(torch.arange(40) < 30, 1))
    assert selected.tolist() == [0, 30, 31]


def test_wrong_shapes_are_rejected():
    with pytest.raises(ValueError, match=r'\(N, 4\)'):
        select_hard(torch.zeros(3, 4), torch.zeros(2), 1, 0.7)
