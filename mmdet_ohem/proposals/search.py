"""Selective search (Uijlings et al., IJCV 2013).

As in the "fast" mode, HSV and Lab segmentations are each grouped by color +
texture + size + fill and by texture + size + fill. Repeating this at half size
and thinning out near-copies gives tighter boxes for the same number of them.
"""

import cv2
import numpy as np

from ..utils.errors import UserError

METHOD = 'selective_search_v1'  # names the stores; change it whenever the boxes change
MAX_BOXES = 2300

# Color space, shrink factor, and (k, least region size) of each segmentation. Tuned on VOC07 trainval.
_PLAN = (
    (cv2.COLOR_BGR2HSV_FULL, 1, ((100, 100), (200, 200))),
    (cv2.COLOR_BGR2Lab, 1, ((50, 100), (100, 200))),
    (cv2.COLOR_BGR2HSV_FULL, 2, ((50, 20), (100, 50))),
    (cv2.COLOR_BGR2Lab, 2, ((50, 20), (100, 50))),
)
_WORKING_AREA = (128 * 128, 500 * 500)
_MIN_SIDE = 10  # at the working size
_MAX_ASPECT = 10
_TOO_FEW = 32


def _build_hierarchies(image: np.ndarray) -> list[np.ndarray]:
    """Return each grouping's boxes, largest region first, in continuous coordinates."""
    from .grouping import COLOR_BINS, compute_texture_bins, describe, group  # deferred: they load numba
    from .segment import segment, sort_edges

    height, width = image.shape[:2]
    sized = {1: image, 2: cv2.resize(image, (-(-width // 2), -(-height // 2)), interpolation=cv2.INTER_AREA)}
    table = (np.arange(256) * COLOR_BINS // 256).astype(np.uint8)
    hierarchies = []
    for space, shrink, settings in _PLAN:
        colors = cv2.cvtColor(sized[shrink], space)
        smooth = cv2.GaussianBlur(colors.astype(np.float32), (5, 5), 0.8)
        edges, bins = sort_edges(smooth), (cv2.LUT(colors, table), compute_texture_bins(smooth))
        rows, columns = smooth.shape[:2]
        for k, min_size in settings:
            regions = describe(*segment(*edges, rows, columns, k, min_size), *bins)
            for use_color in (True, False):
                hierarchies.append((group(*regions, use_color) + (0, 0, 1, 1)) * ((width / columns, height / rows) * 2))
    return hierarchies


def _make_grid_windows(width: int, height: int) -> np.ndarray:
    """Overlapping windows of three sizes, for an image with next to no structure."""
    starts = [(x / 2 / n, y / 2 / n, 1 / n) for n in (1, 2, 4) for y in range(2 * n - 1) for x in range(2 * n - 1)]
    return np.array([(x, y, x + side, y + side) for x, y, side in starts]) * ((width, height) * 2)


def selective_search(bgr_image: np.ndarray, max_boxes: int = MAX_BOXES) -> np.ndarray:
    """Propose object boxes for an (H, W, 3) uint8 image. The same image always gives the same boxes.

    Returns:
        (N, 4) float32 as x1, y1, x2, y2, best first. Corners are 0-based pixel indices, as VOC's are in mmdet.
    """
    from .duplicates import drop_near_duplicates  # deferred: it loads numba

    if bgr_image.ndim != 3 or bgr_image.shape[2] != 3 or bgr_image.dtype != np.uint8 or not bgr_image.size:
        raise UserError(f'expected an (H, W, 3) uint8 image, got {bgr_image.shape} {bgr_image.dtype}')
    if max_boxes < 1:
        raise UserError(f'max_boxes must be at least 1, got {max_boxes}')
    height, width = bgr_image.shape[:2]
    zoom = np.sqrt(np.clip(height * width, *_WORKING_AREA) / (height * width))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    hierarchies = _build_hierarchies(
        cv2.resize(bgr_image, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
    )

    # The paper ranks by depth in the hierarchy times a random number; a fixed sequence stands in for chance.
    depth = np.concatenate([np.arange(1, len(boxes) + 1) for boxes in hierarchies])
    boxes = np.concatenate(hierarchies)[
        np.argsort(depth * (0.5 + np.arange(len(depth)) * 0.618034 % 0.5), kind='stable')
    ]
    sides = np.sort(boxes[:, 2:] - boxes[:, :2], axis=1)
    usable = (sides[:, 0] >= min(_MIN_SIDE, *size)) & (sides[:, 1] <= _MAX_ASPECT * sides[:, 0])
    boxes = drop_near_duplicates(boxes[usable].astype(np.float32), max_boxes)
    if len(boxes) < _TOO_FEW:
        boxes = drop_near_duplicates(np.concatenate([boxes, _make_grid_windows(*size)]).astype(np.float32), max_boxes)

    boxes = np.rint(boxes * ((width / size[0], height / size[1]) * 2))
    boxes[:, :2] = np.minimum(boxes[:, :2], (width - 1, height - 1))
    boxes[:, 2:] = np.maximum(boxes[:, 2:] - 1, boxes[:, :2] + 1)
    if zoom > 1:  # shrinking back can make boxes coincide
        boxes = boxes[np.sort(np.unique(boxes, axis=0, return_index=True)[1])]
    return np.ascontiguousarray(boxes, np.float32)
