"""From the sampler's records to the bounded contents of the mining log."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from ..data.geometry import project_boxes
from ..models.sampler import MinedTensors, MiningRecord
from ..models.scoring import Scorer

MAX_POINTS = 1000
MAX_TRACKED_IMAGES = 64  # more than the report shows, because a short run draws few images twice
_MAX_LOGGED_OBJECTS = 100  # per image
_TRACKED_ROI_COUNT = 8  # per tracked image, of foreground and of background


@dataclass
class ImageSummary:
    """One image's K selected RoIs, hardest first, and its G objects. Boxes are in the original image's pixels."""

    path: str
    has_original_boxes: bool  # False if the pipeline did not record how it moved them
    candidate_count: int
    suppressed_count: int
    mean_loss: float  # over all candidates
    agreement: float | None  # of a screening audit
    boxes: np.ndarray  # (K, 4)
    labels: np.ndarray  # (K,) with C for background
    losses: np.ndarray  # (K,)
    probabilities: np.ndarray  # (K, C)
    gt_boxes: np.ndarray  # (G, 4)
    gt_labels: np.ndarray  # (G,)

    def describe_objects(self) -> list[dict]:
        """Return the objects as the log stores them."""
        pairs = zip(self.gt_boxes.round(1).tolist(), self.gt_labels.tolist(), strict=True)
        return [dict(box=box, label=label) for box, label in islice(pairs, _MAX_LOGGED_OBJECTS)]


def _copy_to_host(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """Copy tensors of one dtype in one transfer."""
    values = torch.cat([tensor.flatten() for tensor in tensors]).cpu().numpy()
    parts = np.split(values, np.cumsum([tensor.numel() for tensor in tensors])[:-1])
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def _project_to_original(boxes: np.ndarray, metainfo: dict) -> np.ndarray:
    matrix = metainfo.get('homography_matrix')
    return boxes.astype(float) if matrix is None else project_boxes(boxes.astype(float), np.linalg.inv(matrix))


def _summarize_image(metainfo: dict, agreement: float | None, arrays: Any) -> ImageSummary:
    """Reduce one image's ``MinedTensors``, as arrays and with probabilities instead of logits."""
    is_used, is_object = arrays.indices >= 0, arrays.gt_labels >= 0
    indices, all_losses = arrays.indices[is_used], arrays.losses[arrays.valid]
    losses = arrays.losses[indices]
    return ImageSummary(
        path=str(Path(metainfo.get('img_path') or '').absolute()),
        has_original_boxes='homography_matrix' in metainfo or 'scale_factor' not in metainfo,
        candidate_count=len(all_losses),
        suppressed_count=int(np.count_nonzero(all_losses > losses[-1]) - np.count_nonzero(losses > losses[-1])),
        mean_loss=float(all_losses.mean()),
        agreement=agreement,
        boxes=_project_to_original(arrays.boxes[indices], metainfo),
        labels=arrays.labels[indices],
        losses=losses,
        probabilities=arrays.logits[is_used],
        gt_boxes=_project_to_original(arrays.gt_boxes[is_object], metainfo),
        gt_labels=arrays.gt_labels[is_object],
    )


def summarize(records: Sequence[MiningRecord], scorer: Scorer) -> list[ImageSummary]:
    """Reduce the records on the host, to one summary per image. The number of transfers does not grow with theirs."""
    if not records:
        return []
    columns = MinedTensors(*zip(*(record.tensors for record in records), strict=True))  # type: ignore[arg-type]
    logits = [tensor.flatten(0, 1) for tensor in columns.logits]
    probabilities = scorer.compute_probabilities(torch.cat(logits)).split([len(tensor) for tensor in logits])
    probabilities = [part.unflatten(0, own.shape[:2]) for part, own in zip(probabilities, columns.logits, strict=True)]
    summaries = []
    for record, *batch in zip(records, *map(_copy_to_host, columns._replace(logits=probabilities)), strict=True):  # type: ignore[arg-type]
        for index, metainfo in enumerate(record.metainfo):
            arrays = MinedTensors(*(array[index] for array in batch))
            if (arrays.indices >= 0).any():
                summaries.append(_summarize_image(metainfo, record.agreements.get(index), arrays))
    return summaries


def compute_curve_point(summaries: Sequence[ImageSummary], num_classes: int) -> dict:
    """Return the log's entry for the images of one interval."""
    labels = np.concatenate([summary.labels for summary in summaries])
    point: dict = dict(
        pool=fmean(summary.candidate_count for summary in summaries),
        suppressed=fmean(summary.suppressed_count for summary in summaries),
        loss_all=fmean(summary.mean_loss for summary in summaries),
        loss_picked=float(np.concatenate([summary.losses for summary in summaries]).mean()),
        foreground_share=float((labels < num_classes).mean()),
    )
    if audits := [summary.agreement for summary in summaries if summary.agreement is not None]:
        point.update(agreement=fmean(audits), audits=len(audits))
    return point | {'classes': dict(Counter(map(str, labels[labels < num_classes].tolist())))}


def downsample_curve(curve: list[dict]) -> list[dict]:
    """Keep a curve within ``MAX_POINTS`` by joining the two neighbors that span the fewest steps."""
    while len(curve) > MAX_POINTS:
        steps = np.array([0] + [point['step'] for point in curve])
        index = int((steps[2:] - steps[:-2]).argmin())
        earlier, later = curve.pop(index), curve[index]
        spans = np.diff(steps[index : index + 3]).tolist()
        for key in earlier.keys() - {'step', 'classes', 'audits'}:
            weights = [point.get('audits', 0) for point in (earlier, later)] if key == 'agreement' else spans
            later[key] = float(np.average([earlier[key], later.get(key, earlier[key])], weights=weights))
        if 'audits' in earlier:
            later['audits'] = earlier['audits'] + later.get('audits', 0)
        if 'classes' in earlier:
            later['classes'] = dict(Counter(earlier['classes']) + Counter(later.get('classes')))
    return curve


def track_image(tracked_images: dict, summary: ImageSummary, step: int) -> None:
    """Keep the hardest foreground and background of the first and the latest visit to each of the first images."""
    if summary.path in tracked_images or len(tracked_images) < MAX_TRACKED_IMAGES:
        is_background = summary.labels == summary.probabilities.shape[1]
        groups = (np.flatnonzero(mask)[:_TRACKED_ROI_COUNT] for mask in (is_background, ~is_background))
        boxes = [
            dict(
                box=summary.boxes[index].round(1).tolist(),
                label=int(summary.labels[index]),
                loss=round(float(summary.losses[index]), 3),
                guess=int(summary.probabilities[index].argmax()),
                score=round(float(summary.probabilities[index].max()), 3),
            )
            for index in sorted(chain(*groups))
        ]
        visits = tracked_images.setdefault(summary.path, {})
        visits['late' if visits else 'early'] = dict(step=step, boxes=boxes, objects=summary.describe_objects())
