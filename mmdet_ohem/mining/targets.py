"""Fast R-CNN's training targets: a label for each RoI and, for foreground, a box target."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops import mark_ignored_pairs
from ..ops.constants import mask_values
from ..utils.boxes import compute_overlaps
from .batch import GROUND_TRUTH, IGNORE_REGION, PROPOSAL, RoIBatch

_MAX_PAIR_COUNT = 2**21  # (RoI, annotation) pairs compared at a time


class RoITargets(NamedTuple):
    """An RoI that is not ``valid`` is padding or ignored. It is never ``foreground``."""

    boxes: Tensor  # (N, R, 4)
    labels: Tensor  # (N, R) with C for background
    box_targets: Tensor  # (N, R, 4) meaningful only for foreground
    foreground: Tensor  # (N, R)
    valid: Tensor  # (N, R)

    def gather(self, indices: Tensor) -> 'RoITargets':
        """Return the RoIs at (N, K) ``indices`` of valid RoIs. An index of -1 gives an RoI that is not valid."""
        valid, indices = indices >= 0, indices.clamp(min=0)
        rows = indices[..., None].expand(-1, -1, 4)
        boxes, box_targets = self.boxes.gather(1, rows), self.box_targets.gather(1, rows)
        return RoITargets(
            boxes, self.labels.gather(1, indices), box_targets, self.foreground.gather(1, indices) & valid, valid
        )


def match_rois(
    boxes: Tensor, gt_boxes: Tensor, gt_labels: Tensor, fg_iou_thr: float, bg_lo: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each box's highest IoU with an object, that object's index, and whether the box is ignored.

    Ties go to the lower index. A box is ignored if it is on an ignore region or its IoU is under ``bg_lo``. On an
    image with no objects the IoU is -1, and ``bg_lo`` does not apply. G must be at least 1.
    """
    is_object, is_region = gt_labels[:, None] >= 0, gt_labels[:, None] == IGNORE_REGION
    chunks = []
    for chunk in boxes.split(max(1, _MAX_PAIR_COUNT // gt_labels.numel()), 1):
        iou, inside_fraction = compute_overlaps(chunk, gt_boxes)
        max_iou, matches = mask_values(is_object, iou, -1).max(2)
        ignored = (mark_ignored_pairs(iou, inside_fraction, max_iou < fg_iou_thr) & is_region).any(2)
        if bg_lo:
            ignored |= (max_iou >= 0) & (max_iou < bg_lo)
        chunks.append((max_iou, matches, ignored))
    return chunks[0] if len(chunks) == 1 else tuple(torch.cat(column, 1) for column in zip(*chunks, strict=True))  # type: ignore[return-value]


def assign_targets(
    batch: RoIBatch,
    num_classes: int,
    encode: Callable[[Tensor, Tensor], Tensor],
    *,
    fg_iou_thr: float = 0.5,
    bg_lo: float = 0.0,
    include_gt: bool = True,
) -> RoITargets:
    """Label the RoIs of a batch. Foreground is IoU >= ``fg_iou_thr``, and background is [``bg_lo``, ``fg_iou_thr``).

    With ``include_gt``, each ground-truth box is a foreground RoI of its own object, even inside an ignore region.
    ``encode`` maps RoIs and their ground-truth boxes to box targets.
    """
    max_iou, matches, ignored = match_rois(batch.boxes, batch.gt_boxes, batch.gt_labels, fg_iou_thr, bg_lo)
    valid = (batch.box_kinds == PROPOSAL) & ~ignored
    foreground = valid & (max_iou >= fg_iou_thr)
    if include_gt:
        is_gt = batch.box_kinds == GROUND_TRUTH
        matches = torch.where(is_gt, torch.arange(matches.shape[1], device=matches.device), matches)
        valid, foreground = valid | is_gt, foreground | is_gt
    labels = torch.where(foreground, batch.gt_labels.gather(1, matches), num_classes)
    gt_boxes = batch.gt_boxes.gather(1, matches[..., None].expand(-1, -1, 4))
    return RoITargets(batch.boxes, labels, encode(batch.boxes, gt_boxes), foreground, valid)
