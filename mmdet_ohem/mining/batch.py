"""The proposals and annotations of a batch, padded to bucket sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

PADDING, IGNORE_REGION = -1, -2  # values of ``gt_labels``
PROPOSAL, GROUND_TRUTH = 1, 2  # values of ``box_kinds``, in which padding is 0
_BOX_MULTIPLE, _GT_MULTIPLE = 512, 64


class RoIBatch(NamedTuple):
    """Each image's ``boxes`` start with its ground-truth boxes, in the order of ``gt_boxes``."""

    boxes: Tensor  # (N, R, 4)
    box_kinds: Tensor  # (N, R)
    gt_boxes: Tensor  # (N, G, 4) objects, then ignore regions
    gt_labels: Tensor  # (N, G)


def round_up(value: int, multiple: int) -> int:
    """Return the smallest positive multiple of ``multiple`` that is at least ``value``."""
    return max(1, -(-value // multiple)) * multiple


def pad_rois(images: Sequence[tuple[Tensor, Tensor, Tensor, Tensor]]) -> RoIBatch:
    """Pad each image's proposals, ground-truth boxes, ground-truth labels and ignore regions into one batch."""
    box_count = round_up(max(len(proposals) + len(labels) for proposals, _, labels, _ in images), _BOX_MULTIPLE)
    gt_count = round_up(max(len(labels) + len(regions) for _, _, labels, regions in images), _GT_MULTIPLE)
    device = images[0][0].device
    batch = RoIBatch(
        torch.zeros(len(images), box_count, 4, device=device),
        torch.zeros(len(images), box_count, dtype=torch.int8, device=device),
        torch.zeros(len(images), gt_count, 4, device=device),
        torch.full((len(images), gt_count), PADDING, device=device),
    )
    for index, (proposals, gt_boxes, gt_labels, regions) in enumerate(images):
        objects = slice(len(gt_labels))
        proposal_slots, region_slots = (slice(objects.stop, objects.stop + len(part)) for part in (proposals, regions))
        batch.boxes[index, objects], batch.boxes[index, proposal_slots] = gt_boxes, proposals
        batch.box_kinds[index, objects], batch.box_kinds[index, proposal_slots] = GROUND_TRUTH, PROPOSAL
        batch.gt_boxes[index, objects], batch.gt_boxes[index, region_slots] = gt_boxes, regions
        batch.gt_labels[index, objects], batch.gt_labels[index, region_slots] = gt_labels, IGNORE_REGION
    return batch
