"""Selective search's hierarchical grouping: merge the two most similar neighbors until one region is left.

Shapes: R regions at the start and 2R - 1 in the end. A region's histogram
holds its color bins, then its texture bins; each part sums to 1.
"""

import heapq

import numpy as np

from ..utils.jit import compile_cached

COLOR_BINS = 25  # a channel
TEXTURE_BINS = 32  # a channel: 8 directions x 4 strengths
_SPLIT = 3 * COLOR_BINS + 5  # padded for the vector unit
_WIDTH = _SPLIT + 3 * TEXTURE_BINS


@compile_cached(nogil=True)
def describe(
    regions: np.ndarray, count: int, color: np.ndarray, texture: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return sizes, inclusive boxes and histograms, with room for merged regions, and the neighboring pairs."""
    height, width = regions.shape
    sizes = np.zeros(2 * count - 1, np.float32)
    boxes = np.zeros((2 * count - 1, 4), np.int32)
    boxes[:, :2] = max(height, width)
    histograms = np.zeros((2 * count - 1, _WIDTH), np.float32)
    touch = np.zeros((count, count), np.bool_)
    for y in range(height):
        for x in range(width):
            r = regions[y, x]
            before, above = regions[y, max(x - 1, 0)], regions[max(y - 1, 0), x]
            if r != before or x == 0:
                touch[min(r, before), max(r, before)] = True
                boxes[r, 0], boxes[r, 1], boxes[r, 3] = min(boxes[r, 0], x), min(boxes[r, 1], y), y
                boxes[before, 2] = max(boxes[before, 2], x - 1)
            if r != above:
                touch[min(r, above), max(r, above)] = True
            for c in range(3):
                histograms[r, c * COLOR_BINS + color[y, x, c]] += 1
                histograms[r, _SPLIT + c * TEXTURE_BINS + texture[y, x, c]] += 1
        boxes[regions[y, width - 1], 2] = width - 1
    for r in range(count):
        touch[r, r] = False
        sizes[r] = histograms[r, :COLOR_BINS].sum()
        histograms[r] /= 3 * sizes[r]
    return sizes, boxes, histograms, np.argwhere(touch)


@compile_cached(nogil=True, fastmath=True)
def _compute_distance(
    sizes: np.ndarray, boxes: np.ndarray, histograms: np.ndarray, a: int, b: int, area: float, use_color: bool
) -> float:
    similarity = np.float32(0)
    one, other = histograms[a, 0 if use_color else _SPLIT :], histograms[b, 0 if use_color else _SPLIT :]
    for i in range(len(one)):
        similarity += min(one[i], other[i])
    union_width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0]) + 1
    union_height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1]) + 1
    # The size and fill terms add up to the area of the joint box.
    return union_width * union_height / area - similarity


@compile_cached(nogil=True)
def group(
    sizes: np.ndarray, boxes: np.ndarray, histograms: np.ndarray, pairs: np.ndarray, use_color: bool
) -> np.ndarray:
    """Return the boxes of all regions, the last merged first. Overwrites the rows kept for merged regions."""
    count = (len(sizes) + 1) // 2
    area = sizes[:count].sum()
    owner = np.arange(len(sizes))  # what each region has become
    # Each region's neighbors are a linked list, so that merging two lists is quick.
    first, last = np.full(len(sizes), -1), np.full(len(sizes), -1)
    following, neighbor = np.empty(2 * len(pairs), np.int64), pairs[:, ::-1].copy().ravel()
    for link, region in enumerate(pairs.ravel()):
        following[link], first[region] = first[region], link
        if last[region] < 0:
            last[region] = link
    heap = [(_compute_distance(sizes, boxes, histograms, a, b, area, use_color), a, b) for a, b in pairs]
    heapq.heapify(heap)
    seen = np.full(len(sizes), -1)
    for new in range(count, len(sizes)):
        _, a, b = heapq.heappop(heap)
        while owner[a] != a or owner[b] != b:
            _, a, b = heapq.heappop(heap)
        owner[a] = owner[b] = seen[new] = new
        sizes[new] = sizes[a] + sizes[b]
        for i in range(2):
            boxes[new, i], boxes[new, i + 2] = min(boxes[a, i], boxes[b, i]), max(boxes[a, i + 2], boxes[b, i + 2])
        weight = sizes[a] / sizes[new]
        for i in range(_WIDTH):
            histograms[new, i] = weight * histograms[a, i] + (np.float32(1) - weight) * histograms[b, i]
        following[last[a]] = first[b]
        link = first[a]
        while link >= 0:
            other, after = neighbor[link], following[link]
            while owner[other] != other:
                other = owner[other]
            if seen[other] != new:
                seen[other], neighbor[link] = new, other
                following[link], first[new] = first[new], link
                if last[new] < 0:
                    last[new] = link
                heapq.heappush(
                    heap, (_compute_distance(sizes, boxes, histograms, other, new, area, use_color), other, new)
                )
            link = after
    return boxes[::-1].copy()


@compile_cached(nogil=True)
def compute_texture_bins(image: np.ndarray) -> np.ndarray:
    """Give each pixel and channel one of 8 gradient directions x 4 strengths."""
    height, width, _ = image.shape
    rows, bins = image.reshape(height, -1), np.zeros((height, width * 3), np.uint8)
    for y in range(1, height - 1):
        above, below, left, right, out = rows[y - 1, 3:], rows[y + 1, 3:], rows[y], rows[y, 6:], bins[y, 3:]
        for i in range(len(right)):
            dx, dy = right[i] - left[i], below[i] - above[i]
            energy = dx * dx + dy * dy
            direction = (dx > 0) * 4 + (dy > 0) * 2 + (abs(dx) > abs(dy))
            out[i] = direction * 4 + (energy > 4) + (energy > 36) + (energy > 324)
    return bins.reshape(height, width, 3)
