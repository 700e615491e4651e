"""Matching detections to objects at IoU 0.5, by the rules of pycocotools.

Shapes: I images, D detections, G objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from ..utils.boxes import compute_overlaps
from ..utils.files import atomic_path
from .voc import ImageResult

IOU_THR = 0.5


def match_image(image: ImageResult) -> np.ndarray:
    """Mark each detection 1 for a true positive, 0 for a false positive, or -1 if it lies on an ignore region.

    In descending order of score, a detection takes the unmatched object of its class with the highest IoU.
    """
    iou, inside_fraction = compute_overlaps(image.boxes.astype(float), image.gt_boxes)
    is_same_class = image.labels[:, None] == image.gt_labels
    outcomes = -((inside_fraction >= IOU_THR) & is_same_class & image.ignored).any(1).astype(np.int8)
    iou = np.where(is_same_class & ~image.ignored & (iou >= IOU_THR), iou, 0)
    order = np.argsort(-image.scores, kind='stable')
    for index in order[iou.any(1)[order]]:
        if iou[index].any():
            outcomes[index], iou[:, -1 - iou[index, ::-1].argmax()] = 1, 0  # pycocotools gives a tie to the last
    return outcomes


@dataclass
class Matches:
    """A dataset's detections in descending order of score, without those on ignore regions, and its objects."""

    classes: np.ndarray  # (C,) names
    image_paths: np.ndarray  # (I,)
    image_indices: np.ndarray  # (D,)
    boxes: np.ndarray  # (D, 4)
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    is_true: np.ndarray  # (D,)
    gt_image_indices: np.ndarray  # (G,)
    gt_boxes: np.ndarray  # (G, 4)
    gt_labels: np.ndarray  # (G,)

    @classmethod
    def from_results(cls, images: Sequence[ImageResult], classes: Sequence[str]) -> 'Matches':
        """Match every image."""

        def concatenate(*names: str) -> list[np.ndarray]:
            columns = [[getattr(image, name) for image in images] for name in names]
            return [np.repeat(np.arange(len(images)), list(map(len, columns[0]))), *map(np.concatenate, columns)]

        detections, objects = concatenate('boxes', 'scores', 'labels'), concatenate('gt_boxes', 'gt_labels', 'ignored')
        outcomes, is_object = np.concatenate([match_image(image) for image in images]), ~objects.pop()
        order = np.argsort(-detections[2], kind='stable')
        order = order[outcomes[order] >= 0]
        columns = [column[order] for column in (*detections, outcomes > 0)] + [column[is_object] for column in objects]
        return cls(np.array(classes), np.array([image.path for image in images]), *columns)

    def save(self, path: Path) -> None:
        """Write an ``.npz`` file atomically."""
        with atomic_path(path) as temporary_path, temporary_path.open('wb') as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> 'Matches':
        """Read what ``save`` wrote."""
        with np.load(path) as arrays:
            return cls(*(arrays[field.name] for field in fields(cls)))
