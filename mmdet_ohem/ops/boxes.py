"""Functions on boxes, all (..., 4) as x1, y1, x2, y2 in continuous coordinates."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_area

from ..utils.boxes import INSIDE_IGNORED, compute_overlaps
from .constants import get_constant

SAME_AS_IGNORED = 0.5
_MAX_LOG_RATIO = math.log(1000 / 16)  # mmdet's limit on a decoded box's growth


def mark_ignored_pairs(iou: Tensor, inside_fraction: Tensor, background: Tensor) -> Tensor:
    """Mark the (box, region) pairs in which a crowd or a difficult object excludes the box from training.

    Those are boxes that lie over 70% inside the region, and (..., R) ``background`` boxes with IoU >= 0.5 to it.
    """
    return (inside_fraction > INSIDE_IGNORED) | (background[..., None] & (iou >= SAME_AS_IGNORED))


def _split_centers_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    sizes = boxes[..., 2:] - boxes[..., :2]
    return torch.add(boxes[..., :2], sizes, alpha=0.5), sizes


def encode_boxes(boxes: Tensor, gt_boxes: Tensor, means: Sequence[float], stds: Sequence[float]) -> Tensor:
    """Return R-CNN's regression targets. mmdet's coder gives the same, but synchronizes to copy its constants."""
    (centers, sizes), (gt_centers, gt_sizes) = _split_centers_and_sizes(boxes), _split_centers_and_sizes(gt_boxes)
    deltas = torch.cat([(gt_centers - centers) / sizes, (gt_sizes / sizes).log()], -1)
    if any(means):
        deltas -= get_constant(tuple(means), boxes.device)
    return deltas / get_constant(tuple(stds), boxes.device)


def decode_boxes(boxes: Tensor, deltas: Tensor, means: Sequence[float], stds: Sequence[float]) -> Tensor:
    """Invert ``encode_boxes``. ``boxes`` broadcasts against ``deltas``."""
    deltas = torch.addcmul(get_constant(tuple(means), boxes.device), deltas, get_constant(tuple(stds), boxes.device))
    centers, sizes = _split_centers_and_sizes(boxes)
    centers = torch.addcmul(centers, sizes, deltas[..., :2])
    sizes = sizes * deltas[..., 2:].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    return torch.cat([torch.sub(centers, sizes, alpha=0.5), torch.add(centers, sizes, alpha=0.5)], -1)


def vote_boxes(
    kept: Tensor, kept_labels: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor, iou_thr: float
) -> Tensor:
    """Replace each kept box by the score-weighted mean of its label's ``boxes`` with IoU >= ``iou_thr`` to it.

    A box that gets no votes stays as it is.
    """
    weights = ((compute_overlaps(kept, boxes)[0] >= iou_thr) & (kept_labels[:, None] == labels)) * scores
    total = weights.sum(1, keepdim=True)
    return torch.where(total > 0, weights @ boxes / total, kept)


def find_nearest_scale(boxes: Tensor, factors: Tensor, side: float = 224) -> Tensor:
    """For each box, the index of the resize factor that brings its area nearest ``side`` squared."""
    return (box_area(boxes)[:, None] * factors**2 - side**2).abs().argmin(1)
