"""From the shapes of labelling tools to boxes. Each keeps its outline as a mask."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...utils.errors import UserError
from .records import Box

_ELLIPSE_POINT_COUNT = 64  # a multiple of four, so that the outline reaches the extremes


def convert_polygons(name: str, polygons: Sequence[np.ndarray]) -> Box:
    """Return the box around (P, 2) ``polygons``."""
    points = np.concatenate(polygons)
    mask = [polygon.ravel().tolist() for polygon in polygons if len(polygon) >= 3]
    return Box(name, [*points.min(0).tolist(), *points.max(0).tolist()], mask=mask or None)


def compute_corners(bbox: Sequence[float]) -> np.ndarray:
    """Return a box's four corners."""
    return np.array(bbox, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def compute_ellipse(center: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    """Return the outline of an ellipse."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINT_COUNT, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + center


def rotate_points(points: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate points clockwise on the screen, around their mean."""
    cos, sin, center = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), points.mean(0)
    return ((points - center) @ np.array([[cos, sin], [-sin, cos]]) + center).round(6)


def convert_bitmap(name: str, bitmap: np.ndarray, left: float, top: float) -> Box:
    """Return the box of a 0/1 ``bitmap`` at an offset. Its mask is the outer contours."""
    if not bitmap.any():
        raise UserError(f'a mask of {name!r} is empty')
    contours, _ = cv2.findContours(bitmap.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    box = convert_polygons(name, [contour[:, 0] + np.array([left, top]) + 0.5 for contour in contours])
    box.bbox = np.add(box.bbox, [-0.5, -0.5, 0.5, 0.5]).tolist()  # from pixel centers to their edges
    return box
