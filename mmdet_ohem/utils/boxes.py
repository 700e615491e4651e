"""Box overlaps, for NumPy arrays and torch tensors alike. Boxes are (..., 4) as x1, y1, x2, y2."""

from typing import Any, TypeVar

import numpy as np

Array = TypeVar('Array', bound=Any)
INSIDE_IGNORED = 0.7  # a box is excluded if more than this fraction of it is inside an ignore region


def _multiply_sides(sides: Array) -> Array:
    return sides[..., 0] * sides[..., 1]


def compute_overlaps(boxes: Array, others: Array) -> tuple[Array, Array]:
    """Return the IoU of (..., R, 4) and (..., G, 4) boxes, and the fraction of each of ``boxes`` inside the other.

    Coordinates are continuous. Both results are (..., R, G), and NaN where the denominator is zero.
    """
    boxes, others = boxes[..., :, None, :], others[..., None, :, :]
    sides = boxes[..., 2:].clip(max=others[..., 2:]) - boxes[..., :2].clip(min=others[..., :2])
    intersection_area = _multiply_sides(sides.clip(min=0))
    area, other_area = (_multiply_sides(box[..., 2:] - box[..., :2]) for box in (boxes, others))
    with np.errstate(invalid='ignore', divide='ignore'):
        return intersection_area / (area + other_area - intersection_area), intersection_area / area


def compute_pixel_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return (R, G) overlaps as PASCAL VOC defines them: a box includes its last row and column."""
    last_pixel = np.array([0.0, 0, 1, 1])
    return compute_overlaps(boxes + last_pixel, others + last_pixel)[0]
