"""A bbox head's box coder and loss modules, as the per-RoI functions that ``mining`` takes."""

from typing import Any

import torch
from mmdet.models.losses import CrossEntropyLoss, L1Loss, SmoothL1Loss
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn import functional

from ..ops import decode_boxes, encode_boxes


def _has_plain_coder(head: Any) -> bool:
    return type(head.bbox_coder) is DeltaXYWHBBoxCoder and not head.bbox_coder.add_ctr_clamp


def _has_plain_class_loss(head: Any) -> bool:
    loss = head.loss_cls
    return type(loss) is CrossEntropyLoss and not (loss.use_sigmoid or loss.use_mask) and loss.class_weight is None


def _has_plain_box_loss(head: Any) -> bool:
    return type(head.loss_bbox) in (SmoothL1Loss, L1Loss) and not head.reg_decoded_bbox


def has_plain_losses(head: Any) -> bool:
    """Return whether ``head`` has the paper's coder and losses, which are computed here without synchronization."""
    if not (head.with_cls and head.with_reg and _has_plain_coder(head)):
        return False
    is_averaged = head.loss_cls.reduction == head.loss_bbox.reduction == 'mean'
    return _has_plain_class_loss(head) and _has_plain_box_loss(head) and is_averaged


def _apply_weight(losses: Tensor, module: Any) -> Tensor:
    return losses if module.loss_weight == 1 else losses * module.loss_weight


def encode_targets(head: Any, boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """Return what the box loss of ``head`` compares its predictions with."""
    if head.reg_decoded_bbox:
        return gt_boxes
    if _has_plain_coder(head):
        return encode_boxes(boxes, gt_boxes, head.bbox_coder.means, head.bbox_coder.stds)
    return head.bbox_coder.encode(boxes.flatten(0, -2), gt_boxes.flatten(0, -2)).view_as(boxes)


def decode_deltas(head: Any, boxes: Tensor, deltas: Tensor) -> Tensor:
    """Return the boxes that (..., 4) ``deltas`` predict, not clipped. ``boxes`` broadcasts against them."""
    if _has_plain_coder(head):
        return decode_boxes(boxes, deltas, head.bbox_coder.means, head.bbox_coder.stds)
    decoded = head.bbox_coder.decode(boxes.expand_as(deltas).flatten(0, -2), deltas.flatten(0, -2))
    return get_box_tensor(decoded).view_as(deltas)


def compute_class_terms(head: Any, logits: Tensor, labels: Tensor) -> list[Tensor]:
    """Call the class loss module without reduction, and restore its state afterwards."""
    loss = head.loss_cls
    saved_buffers = [buffer.clone() for buffer in loss.buffers()]  # Seesaw counts the labels it sees, in any mode
    # Seesaw's two terms differ in length, so it cannot add them.
    overrides = {'return_dict': True} if getattr(loss, 'return_dict', True) is False else {}
    vars(loss).update(overrides)
    terms = loss(logits, labels, logits.new_ones(len(labels)), reduction_override='none')
    vars(loss).update(dict.fromkeys(overrides, False))
    for buffer, value in zip(loss.buffers(), saved_buffers, strict=True):
        buffer.copy_(value)
    return list(terms.values()) if isinstance(terms, dict) else [terms]


def compute_class_losses(head: Any, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the (M,) class losses."""
    if _has_plain_class_loss(head):
        return _apply_weight(functional.cross_entropy(logits, labels, reduction='none'), head.loss_cls)
    losses = logits.new_zeros(len(logits))
    for term in compute_class_terms(head, logits, labels):
        if term.ndim:  # with no foreground, a term that covers only the foreground is a scalar zero
            rows = slice(None) if len(term) == len(losses) else labels < head.num_classes
            losses[rows] += term if term.ndim == 1 else term.sum(1)
    return losses


def compute_box_losses(head: Any, deltas: Tensor, box_targets: Tensor, boxes: Tensor) -> Tensor:
    """Return the (M,) box losses."""
    if _has_plain_box_loss(head):
        losses = functional.smooth_l1_loss(
            deltas, box_targets, reduction='none', beta=getattr(head.loss_bbox, 'beta', 0.0)
        )
        return _apply_weight(losses.sum(1), head.loss_bbox)
    predictions = decode_deltas(head, boxes, deltas) if head.reg_decoded_bbox else deltas
    losses = head.loss_bbox(predictions, box_targets, reduction_override='none')
    return losses if losses.ndim == 1 else torch.sum(losses, 1)
