"""Tensors in, tensors out. The kernels in ``cuda`` (Triton) and ``cpu`` (numba) load on first use."""

from .boxes import decode_boxes, encode_boxes, find_nearest_scale, mark_ignored_pairs, vote_boxes
from .roi_pool import find_unique_rois, roi_pool
from .select import select_greedy, select_hard

__all__ = [
    'decode_boxes',
    'encode_boxes',
    'find_nearest_scale',
    'find_unique_rois',
    'mark_ignored_pairs',
    'roi_pool',
    'select_greedy',
    'select_hard',
    'vote_boxes',
]
