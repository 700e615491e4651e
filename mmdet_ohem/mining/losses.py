"""The loss of each RoI: its class loss plus, for foreground, its box loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.constants import mask_values
from .targets import RoITargets

ClassLoss = Callable[[Tensor, Tensor], Tensor]  # (M, C + 1) logits and (M,) labels to (M,)
BoxLoss = Callable[[Tensor, Tensor, Tensor], Tensor]  # (M, 4) deltas, box targets and boxes to (M,)


def select_class_deltas(deltas: Tensor, labels: Tensor) -> Tensor:
    """Reduce (M, 4 C) deltas to the (M, 4) of each RoI's label. Class-agnostic deltas are returned as they are."""
    if deltas.shape[1] == 4:
        return deltas
    deltas = deltas.unflatten(1, (-1, 4))
    return deltas.gather(1, labels.clamp(max=deltas.shape[1] - 1)[:, None, None].expand(-1, 1, 4)).squeeze(1)


def compute_roi_losses(
    logits: Tensor, deltas: Tensor | None, targets: RoITargets, class_loss: ClassLoss, box_loss: BoxLoss
) -> tuple[Tensor, Tensor]:
    """Return the (N, R) class and box losses for (N, R, C + 1) logits and (N, R, 4) deltas, not normalized.

    Both are 0 for an RoI that is not valid. ``deltas`` is None for a head that has no regressor.
    """
    class_losses = class_loss(logits.flatten(0, 1), targets.labels.flatten()).view_as(targets.labels)
    class_losses = mask_values(targets.valid, class_losses, 0)
    if deltas is None:
        return class_losses, torch.zeros_like(class_losses)
    box_targets = targets.box_targets
    if deltas.requires_grad:  # a masked-out target may be NaN, and the backward pass would multiply it by zero
        box_targets = mask_values(targets.foreground[..., None], box_targets, 0)
    box_losses = box_loss(deltas.flatten(0, 1), box_targets.flatten(0, 1), targets.boxes.flatten(0, 1))
    return class_losses, mask_values(targets.foreground, box_losses.view_as(class_losses), 0)


def average_losses(class_losses: Tensor, box_losses: Tensor, logits: Tensor, targets: RoITargets) -> dict[str, Tensor]:
    """Average both losses and the accuracy over the valid RoIs of the whole batch, under mmdet's names."""
    roi_count = targets.valid.sum().clamp(min=1)
    correct_count = ((logits.argmax(2) == targets.labels) & targets.valid).sum()
    return dict(
        loss_cls=class_losses.sum() / roi_count,
        acc=100 * correct_count / roi_count,
        loss_bbox=box_losses.sum() / roi_count,
    )
