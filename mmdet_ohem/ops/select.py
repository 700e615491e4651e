"""Greedy selection: from boxes and scores to indices. It serves mining, random sampling and the final NMS.

Shapes: N images, R boxes per image.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from .registry import Operator

NO_SUPPRESSION = 2.0  # an IoU threshold that no pair reaches


def _find_survivors(boxes: Tensor, iou_thr: float, labels: Tensor | None) -> Tensor:
    """Return the mask of the boxes that greedy NMS keeps. They are already in descending order of score."""
    exclusive_thr = float(np.nextafter(np.float32(iou_thr), np.float32(0)))  # torchvision compares with >
    groups = [torch.arange(len(boxes))]
    if labels is not None:  # offsetting the coordinates by label would change their rounding
        groups = list(labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist()))
    survives = torch.zeros(len(boxes), dtype=torch.bool)
    for group in groups:
        survives[group[nms(boxes[group], -group.float(), exclusive_thr)]] = True
    return survives


def _select_plain(
    boxes: Tensor, scores: Tensor, num: int, iou_thr: float, labels: Tensor | None, limited: Tensor | None, limit: int
) -> Tensor:
    """Select on the host, where the data-dependent loop costs one synchronization."""
    device = boxes.device
    boxes, scores = boxes.cpu(), scores.cpu()
    labels, limited = (None if tensor is None else tensor.cpu() for tensor in (labels, limited))
    selected = torch.full((len(boxes), num), -1)
    for image in range(len(boxes) if num else 0):
        candidates = (scores[image] != -torch.inf).nonzero()[:, 0]
        order = candidates[scores[image, candidates].argsort(descending=True, stable=True)]
        # A box's result depends only on higher-scoring boxes, so NMS on a prefix is exact, and usually sufficient.
        prefix_length = 8 * num
        while True:
            indices = order[:prefix_length]
            if iou_thr <= 1 and len(indices):
                own_labels = None if labels is None else labels[image, indices]
                indices = indices[_find_survivors(boxes[image, indices], iou_thr, own_labels)]
            if limited is not None:
                is_limited = limited[image, indices]
                indices = indices[~is_limited | (is_limited.cumsum(0) <= limit)]
            if len(indices) >= num or prefix_length >= len(order):
                break
            prefix_length *= 4
        selected[image, : len(indices)] = indices[:num]
    return selected.to(device)


def _infer_shape(boxes: Tensor, scores: Tensor, num: int, *_: object) -> Tensor:
    return boxes.new_empty(boxes.shape[0], num, dtype=torch.long)


def _make_samples(dtype: torch.dtype) -> Iterator[tuple]:
    """Yield tied scores, non-candidates, and many pairs with an IoU of exactly the threshold."""
    generator = torch.Generator().manual_seed(0)
    widths, scores, labels = torch.randint(0, 11, (3, 2, 48), generator=generator)
    boxes = torch.stack([labels % 2, 0 * widths, labels % 2 + widths, 1 + labels % 3], 2).to(dtype)
    scores = scores.float().masked_fill(scores == 0, -torch.inf)
    yield boxes, scores, 40, 0.7, None, None, 0
    yield boxes, scores, 8, 0.5, labels % 2, labels < 5, 2


OPERATOR = Operator(
    'select_boxes(Tensor boxes, Tensor scores, int num, float iou_thr, Tensor? labels, Tensor? limited, int limit)'
    ' -> Tensor',
    _select_plain,
    _infer_shape,
    {'cuda': '.cuda.select'},
    _make_samples,
)


def select_greedy(
    boxes: Tensor,
    scores: Tensor,
    num: int,
    iou_thr: float | None,
    *,
    labels: Tensor | None = None,
    limit: tuple[Tensor, int] | None = None,
) -> Tensor:
    """Select each image's highest-scoring boxes, skipping near-duplicates.

    Args:
        boxes: (N, R, 4) as x1, y1, x2, y2, in continuous coordinates.
        scores: (N, R). A box with -inf is no candidate, and NaN ranks first. Ties go to the lower index.
        num: The number of boxes to select. With fewer survivors there is no refill.
        iou_thr: A box is suppressed if its fp32 IoU with a higher-scoring survivor is at least this. None disables NMS.
        labels: (N, R) integers. If given, a box suppresses only boxes with the same label.
        limit: An (N, R) mask and a count. Masked survivors beyond that count are not selected, but still suppress.

    Returns:
        (N, ``num``) indices in descending order of score, padded with -1.
    """
    if num < 0 or not (iou_thr is None or 0 < iou_thr <= 1):
        raise ValueError(f'expected num >= 0 and iou_thr in (0, 1] or None, got {num} and {iou_thr}')
    return torch.ops.mmdet_ohem.select_boxes(
        boxes.detach().float(), scores.detach(), num, iou_thr or NO_SUPPRESSION, labels, *(limit or (None, 0))
    )


def select_hard(
    boxes: Tensor,
    losses: Tensor,
    num: int,
    iou_thr: float | None = 0.7,
    *,
    labels: Tensor | None = None,
    limit: tuple[Tensor, int] | None = None,
) -> Tensor:
    """Return ``select_greedy``'s indices for one image's (R, 4) boxes and (R,) losses, without padding."""
    if losses.ndim != 1 or boxes.shape != (len(losses), 4):
        raise ValueError(f'expected (N, 4) boxes and (N,) losses, got {tuple(boxes.shape)} and {tuple(losses.shape)}')
    [indices] = select_greedy(
        boxes[None], losses[None], min(num, len(boxes)), iou_thr,
        labels=None if labels is None else labels[None], limit=limit and (limit[0][None], limit[1]),
    )  # fmt: skip
    return indices[indices >= 0]
