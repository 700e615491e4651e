"""Removal of near-duplicate proposals."""

import numpy as np

from ..utils.jit import compile_cached

_NEAR_COPY = 0.92


@compile_cached(nogil=True, fastmath=True)
def drop_near_duplicates(boxes: np.ndarray, limit: int) -> np.ndarray:
    """Keep the first ``limit`` boxes that are no near-copy of an earlier one."""
    kept = np.empty((5, limit), np.float32)
    left, top, right, bottom, areas = kept[0], kept[1], kept[2], kept[3], kept[4]
    count, fraction = 0, np.float32(_NEAR_COPY / (1 + _NEAR_COPY))
    for x1, y1, x2, y2 in boxes:
        area, copies = (x2 - x1) * (y2 - y1), 0
        for i in range(count):
            intersection_width = max(min(x2, right[i]) - max(x1, left[i]), np.float32(0))
            copies += intersection_width * (min(y2, bottom[i]) - max(y1, top[i])) > fraction * (area + areas[i])
        if not copies:
            left[count], top[count], right[count], bottom[count], areas[count] = x1, y1, x2, y2, area
            count += 1
            if count == limit:
                break
    return kept[:4, :count].T
