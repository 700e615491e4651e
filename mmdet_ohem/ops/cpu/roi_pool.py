"""RoIPool in numba, on channels-last features."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from ..roi_pool import allocate_outputs, quantize_rois
from .jit import tensor_kernel


@njit(inline='always')
def _get_bin_range(first: int, last: int, bin_index: int, size: int, limit: int) -> tuple[int, int]:
    bin_size = np.float32(max(last - first + 1, 1)) / np.float32(size)  # single precision, as in Caffe
    start = first + int(np.floor(np.float32(bin_index) * bin_size))
    end = first + int(np.ceil(np.float32(bin_index + 1) * bin_size))
    return min(max(start, 0), limit), min(max(end, 0), limit)


@tensor_kernel
def _pool(maps: np.ndarray, rois: np.ndarray, pooled: np.ndarray, argmax: np.ndarray) -> None:
    """Fill ``pooled`` and, unless it is empty, ``argmax``, for quantized ``rois``."""
    batch_size, height, width, channel_count = maps.shape
    size = pooled.shape[1]
    for r in prange(len(rois)):
        image = rois[r, 0]
        for i in range(size):
            top, bottom = _get_bin_range(rois[r, 2], rois[r, 4], i, size, height)
            for j in range(size):
                left, right = _get_bin_range(rois[r, 1], rois[r, 3], j, size, width)
                maximum, is_empty = pooled[r, i, j], top >= bottom or left >= right
                if len(argmax):
                    argmax[r, i, j] = batch_size * height * width if is_empty else (image * height + top) * width + left
                if is_empty:
                    maximum[:] = 0
                    continue
                first = maps[image, top, left]
                for c in range(channel_count):
                    maximum[c] = first[c]
                for y in range(top, bottom):
                    for x in range(left, right):
                        values = maps[image, y, x]
                        if len(argmax):
                            best_row, row = argmax[r, i, j], (image * height + y) * width + x
                            for c in range(channel_count):
                                best_row[c] = row if values[c] > maximum[c] else best_row[c]
                        for c in range(channel_count):
                            maximum[c] = values[c] if values[c] > maximum[c] else maximum[c]


def pool_rois(
    features: Tensor, rois: Tensor, size: int, spatial_scale: float, with_argmax: bool
) -> tuple[Tensor, Tensor]:
    """Implement ``torch.ops.mmdet_ohem.pool_rois``."""
    quantized_rois = quantize_rois(rois, spatial_scale)
    if len(rois) and not 0 <= quantized_rois[:, 0].min() <= quantized_rois[:, 0].max() < len(features):
        raise IndexError(f'the image index of an RoI is outside the batch of {len(features)}')
    # NumPy has no bf16, but non-negative floats sort as their bits do.
    as_bits = features.dtype == torch.bfloat16 and bool(features.min() >= 0)
    maps = features.detach().view(torch.int16) if as_bits else features.float()
    pooled, argmax = allocate_outputs(maps, rois, size, spatial_scale, with_argmax)
    _pool(maps.permute(0, 2, 3, 1).contiguous(), quantized_rois, pooled, argmax)
    return pooled.view(features.dtype) if as_bits else pooled.to(features.dtype), argmax
