"""Choosing the RoIs to train on. Each function returns (N, K) indices, in which -1 marks an unused slot."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops import select_greedy
from ..ops.constants import mask_values
from .targets import RoITargets


@dataclass(frozen=True)
class SamplingStrategy:
    """The selection options of ``OHEMNMSSampler``, which documents them."""

    num: int
    iou_thr: float | None = None
    class_agnostic: bool = True
    pos_fraction: float | None = None
    neg_pos_ub: float = -1

    @property
    def max_foreground_count(self) -> int:
        """The limit that ``pos_fraction`` sets."""
        return self.num if self.pos_fraction is None else int(self.num * self.pos_fraction)


def select_rois(targets: RoITargets, scores: Tensor, strategy: SamplingStrategy) -> Tensor:
    """Select the valid RoIs with the highest (N, R) ``scores``, in descending order. Losses as scores give OHEM."""
    indices = select_greedy(
        targets.boxes, mask_values(targets.valid, scores, -torch.inf), strategy.num, strategy.iou_thr,
        labels=None if strategy.class_agnostic else targets.labels,
        limit=None if strategy.pos_fraction is None else (targets.foreground, strategy.max_foreground_count),
    )  # fmt: skip
    if strategy.neg_pos_ub < 0:
        return indices
    foreground = targets.gather(indices).foreground
    max_background_count = strategy.neg_pos_ub * foreground.sum(1, keepdim=True).clamp(min=1)
    return torch.where(foreground | ((~foreground).cumsum(1) <= max_background_count), indices, -1)


def _draw_scores(targets: RoITargets) -> Tensor:
    return torch.rand(targets.valid.shape, device=targets.valid.device)


def select_random_rois(targets: RoITargets, strategy: SamplingStrategy) -> Tensor:
    """Fast R-CNN's heuristic: random foreground up to the limit, then random background up to ``strategy.num``."""
    return select_rois(targets, _draw_scores(targets) + targets.foreground, strategy)


def add_random_rois(targets: RoITargets, indices: Tensor, foreground_count: int, background_count: int) -> Tensor:
    """Append random foreground and background RoIs that are not among ``indices``."""
    if not (foreground_count or background_count):
        return indices
    # The extra first column absorbs the indices of -1.
    remaining = torch.nn.functional.pad(targets.valid, (1, 0)).scatter_(1, indices + 1, False)[:, 1:]
    scores, parts = mask_values(remaining, _draw_scores(targets), -torch.inf), [indices]
    for excluded, count in ((~targets.foreground, foreground_count), (targets.foreground, background_count)):
        parts.append(select_greedy(targets.boxes, scores.masked_fill(excluded, -torch.inf), count, None))
    return torch.cat(parts, 1)
