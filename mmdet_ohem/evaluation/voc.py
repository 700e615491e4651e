"""PASCAL VOC average precision and result files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..utils.boxes import compute_pixel_iou
from ..utils.outputs import write_output


@dataclass
class ImageResult:
    """One image's D detections and G annotations, in the original image's pixels."""

    id: str | int
    boxes: np.ndarray  # (D, 4)
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    gt_boxes: np.ndarray  # (G, 4)
    gt_labels: np.ndarray  # (G,)
    ignored: np.ndarray  # (G,) difficult objects or crowds
    areas: np.ndarray  # (G,)
    masks: list[dict] | None = None  # (D,) run-length encodings, from a model that predicts masks
    gt_segmentations: list | None = None  # (G,) as in COCO files, with None for an object that has none
    image_shape: tuple[int, int] = (0, 0)
    path: str = ''


def _match_detections(image: ImageResult, iou_thr: float) -> np.ndarray:
    """Mark each detection 1 for a hit, 0 for a false positive, or -1 when it matches an ignored object."""
    outcomes = np.zeros(len(image.boxes), np.int8)
    if len(image.gt_boxes) and len(image.boxes):
        overlaps = compute_pixel_iou(image.boxes, image.gt_boxes) * (image.labels[:, None] == image.gt_labels)
        best, order = overlaps.argmax(1), np.argsort(-image.scores, kind='stable')
        matched = order[overlaps.max(1)[order] >= iou_thr]
        outcomes[matched[np.unique(best[matched], return_index=True)[1]]] = 1  # the first to claim an object
        outcomes[matched[image.ignored[best[matched]]]] = -1
    return outcomes


def compute_average_precisions(
    images: Sequence[ImageResult], num_classes: int, eleven_points: bool, iou_thr: float = 0.5
) -> np.ndarray:
    """Return each class's AP by the development kit's rules, or NaN for a class with no objects."""
    outcomes = np.concatenate([_match_detections(image, iou_thr) for image in images])
    labels, scores = np.concatenate([i.labels for i in images]), np.concatenate([i.scores for i in images])
    objects = np.bincount(np.concatenate([i.gt_labels[~i.ignored] for i in images]), minlength=num_classes)
    order = np.lexsort((-scores, labels))
    order = order[outcomes[order] >= 0]
    bounds = np.searchsorted(labels[order], np.arange(num_classes + 1))
    result = np.full(num_classes, np.nan)
    for label in np.flatnonzero(objects):
        hits = outcomes[order[bounds[label] : bounds[label + 1]]].astype(np.int64)
        hit_counts = hits.cumsum()
        precision = np.maximum.accumulate((hit_counts / np.arange(1, len(hits) + 1))[::-1])[::-1]
        if eleven_points:  # in integers, for 0.1 * 3 is not 0.3
            result[label] = np.append(precision, 0)[
                np.searchsorted(10 * hit_counts, np.arange(11) * objects[label])
            ].mean()
        else:
            result[label] = precision @ hits / objects[label]
    return result


def write_results(images: Sequence[ImageResult], classes: Sequence[str], prefix: str) -> None:
    """Write ``<prefix>_<class>.txt`` for the evaluation server: id, score and 1-based corners."""
    lines: list[list[str]] = [[] for _ in classes]
    for image in images:
        for box, score, label in zip((image.boxes + 1).tolist(), image.scores.tolist(), image.labels, strict=True):
            lines[label].append(f'{image.id} {score:.6f} ' + ' '.join(f'{value:.1f}' for value in box) + '\n')
    for name, rows in zip(classes, lines, strict=True):
        safe = re.sub(r'[\\/:*?"<>|%\x00-\x1f]', lambda match: f'%{ord(match[0]):02X}', name)
        write_output(Path(f'{prefix}_{safe}.txt'), ''.join(rows))
