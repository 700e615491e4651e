"""Greedy selection in Triton.

One program handles one image. It reads the candidates in descending order of score, one block at a time, so its
register use does not depend on their number, and it stops as soon as ``num`` are selected.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 512


@triton.jit
def _load_boxes(boxes: tl.tensor, labels: tl.tensor, indices: tl.tensor, has_labels: tl.tensor) -> tuple:
    corners = boxes + indices * 4
    label = tl.load(labels + indices) * has_labels
    return tl.load(corners), tl.load(corners + 1), tl.load(corners + 2), tl.load(corners + 3), label


@triton.jit
def _is_suppressed(
    x1: tl.tensor, y1: tl.tensor, x2: tl.tensor, y2: tl.tensor, label: tl.tensor,
    boxes: tl.tensor, labels: tl.tensor, survivor: tl.tensor, has_labels: tl.tensor, iou_thr: tl.tensor,
) -> tl.tensor:  # fmt: skip
    left, top, right, bottom, survivor_label = _load_boxes(boxes, labels, survivor, has_labels)
    intersection_width = tl.maximum(tl.minimum(x2, right) - tl.maximum(x1, left), 0.0)
    intersection_height = tl.maximum(tl.minimum(y2, bottom) - tl.maximum(y1, top), 0.0)
    intersection_area = intersection_width * intersection_height
    union_area = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - intersection_area
    return (tl.div_rn(intersection_area, union_area) >= iou_thr) & (label == survivor_label)


@triton.jit(do_not_specialize=['box_count', 'num', 'limit', 'has_labels'])
def select_kernel(
    boxes: tl.tensor, sorted_scores: tl.tensor, order: tl.tensor, labels: tl.tensor, limited: tl.tensor,
    survivors: tl.tensor, selected: tl.tensor,
    box_count: tl.int32, num: tl.int32, limit: tl.int32, has_labels: tl.int32, iou_thr: tl.float32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    offset = image * box_count
    boxes += offset * 4
    labels += offset
    start, survivor_count, selected_count, limited_count = 0, 0, 0, 0
    while (start < box_count) & (selected_count < num):
        ranks = start + tl.arange(0, BLOCK)
        alive = tl.load(sorted_scores + offset + ranks, ranks < box_count, float('-inf')) != float('-inf')
        start = tl.where(tl.sum(alive.to(tl.int32)) == BLOCK, start + BLOCK, box_count)
        x1, y1, x2, y2, label = _load_boxes(boxes, labels, tl.load(order + offset + ranks, alive, 0), has_labels)
        for earlier in range(survivor_count):
            survivor = tl.load(survivors + offset + earlier)
            alive &= ~_is_suppressed(x1, y1, x2, y2, label, boxes, labels, survivor, has_labels, iou_thr)
        best_rank = tl.min(tl.where(alive, ranks, box_count))
        while (best_rank < box_count) & (selected_count < num):
            best = tl.load(order + offset + best_rank)
            tl.store(survivors + offset + survivor_count, best)
            survivor_count += 1
            is_limited = tl.load(limited + offset + best, limit >= 0, 0) != 0
            limited_count += is_limited.to(tl.int32)
            is_selected = ~is_limited | (limited_count <= limit)
            tl.store(selected + image * num + selected_count, best, is_selected)
            selected_count += is_selected.to(tl.int32)
            suppressed = _is_suppressed(x1, y1, x2, y2, label, boxes, labels, best, has_labels, iou_thr)
            alive &= ~suppressed & (ranks != best_rank)
            best_rank = tl.min(tl.where(alive, ranks, box_count))
        tl.debug_barrier()  # every thread reads ``survivors`` in the next iteration


def select_boxes(
    boxes: Tensor, scores: Tensor, num: int, iou_thr: float, labels: Tensor | None, limited: Tensor | None, limit: int
) -> Tensor:
    """Implement ``torch.ops.mmdet_ohem.select_boxes``."""
    selected = boxes.new_full((len(boxes), num), -1, dtype=torch.long)
    if selected.numel() and scores.numel():
        sorted_scores, order = scores.contiguous().sort(descending=True, stable=True)
        # ``order`` replaces absent inputs, so that one compiled kernel serves every combination of options.
        with torch.cuda.device_of(boxes):
            select_kernel[(len(boxes),)](
                boxes.contiguous(), sorted_scores.float(), order, order if labels is None else labels.long().contiguous(),
                (order if limited is None else limited.contiguous()).view(torch.uint8), torch.empty_like(order), selected,
                scores.shape[1], num, -1 if limited is None else limit, int(labels is not None), iou_thr, BLOCK,
                num_warps=4, enable_fp_fusion=False,  # a fused multiply-add would round the IoU differently
            )  # fmt: skip
    return selected
