"""Felzenszwalb and Huttenlocher's graph segmentation (IJCV 2004), on a 4-connected grid.

Edge 2p joins pixel p to its right neighbor, and edge 2p + 1 to the pixel below.
"""

import numpy as np
from numba import njit

from ..utils.jit import compile_cached

_STEPS = 8  # edge weights are rounded to an eighth of a gray level, which allows a counting sort
_LEVELS = 442 * _STEPS  # 442 is just over the longest distance between two 8-bit colors


@compile_cached(nogil=True)
def sort_edges(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order the edges of an (H, W, 3) float image by color distance.

    Returns the edges and, for each weight level, where its edges end.
    """
    height, width, _ = image.shape
    pixels = image.reshape(-1, 3)
    levels = np.full(2 * height * width, _LEVELS, np.uint16)
    for y in range(height):
        for is_vertical in range(2 if y + 1 < height else 1):
            for p in range(y * width, (y + 1) * width - 1 + is_vertical):
                q = p + (width if is_vertical else 1)
                a, b, c = pixels[p, 0] - pixels[q, 0], pixels[p, 1] - pixels[q, 1], pixels[p, 2] - pixels[q, 2]
                levels[2 * p + is_vertical] = int(np.sqrt(a * a + b * b + c * c) * np.float32(_STEPS) + np.float32(0.5))
    counts = np.zeros(_LEVELS + 2, np.int32)
    for level in levels:
        counts[level + 1] += 1
    ends = np.cumsum(counts)
    edges = np.empty(len(levels), np.uint32)
    for edge in range(len(levels)):
        edges[ends[levels[edge]]] = edge
        ends[levels[edge]] += 1
    return edges[: ends[_LEVELS - 1]], ends[:_LEVELS]


@njit(inline='always')
def _find_root(parent: np.ndarray, node: np.uint32) -> np.uint32:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@compile_cached(nogil=True)
def segment(
    edges: np.ndarray, ends: np.ndarray, height: int, width: int, k: float, min_size: int
) -> tuple[np.ndarray, int]:
    """Return an (H, W) map of region numbers and their count. A larger ``k`` gives larger regions."""
    parent = np.arange(height * width).astype(np.uint32)
    size = np.ones(height * width, np.int32)
    limit = np.full(height * width, k, np.float32)
    rejected = np.empty(len(edges), np.uint32)
    count = start = 0
    for level in range(len(ends)):
        weight = np.float32(level / _STEPS)
        for edge in edges[start : ends[level]]:
            p = np.uint32(edge >> 1)
            a, b = _find_root(parent, p), _find_root(parent, np.uint32(p + (width if edge & 1 else 1)))
            if a == b:
                continue
            if weight <= limit[a] and weight <= limit[b]:
                a, b = (a, b) if size[a] >= size[b] else (b, a)
                parent[b] = a
                size[a] += size[b]
                limit[a] = weight + np.float32(k) / np.float32(size[a])
            elif size[a] < min_size or size[b] < min_size:
                rejected[count] = edge
                count += 1
        start = ends[level]
    for edge in rejected[:count]:  # regions that are too small join their most similar neighbor
        p = np.uint32(edge >> 1)
        a, b = _find_root(parent, p), _find_root(parent, np.uint32(p + (width if edge & 1 else 1)))
        if a != b and (size[a] < min_size or size[b] < min_size):
            a, b = (a, b) if size[a] >= size[b] else (b, a)
            parent[b] = a
            size[a] += size[b]
    numbers = np.full(height * width, -1, np.int32)
    count = 0
    for pixel in range(height * width):
        root = _find_root(parent, np.uint32(pixel))
        if numbers[root] < 0:
            numbers[root] = count
            count += 1
        numbers[pixel] = numbers[root]
    return numbers.reshape(height, width), count
