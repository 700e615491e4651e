"""RoIPool in Triton. One program reduces one bin over a block of channels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..roi_pool import allocate_outputs

BLOCK = 512


@triton.jit
def _load_quantized(pointer: tl.tensor, spatial_scale: tl.tensor) -> tl.tensor:
    coordinate = tl.load(pointer) * spatial_scale
    return (2 * coordinate).to(tl.int32) - coordinate.to(tl.int32)


@triton.jit
def _get_bin_range(
    corners: tl.tensor, spatial_scale: tl.tensor, bin_index: tl.tensor, size: tl.tensor, limit: tl.tensor
) -> tuple:
    first, last = _load_quantized(corners, spatial_scale), _load_quantized(corners + 2, spatial_scale)
    # Triton's / operator is not IEEE division, which Caffe's bin boundaries depend on.
    bin_size = tl.div_rn(tl.maximum(last - first + 1, 1).to(tl.float32), size.to(tl.float32))
    start = first + tl.floor(bin_index * bin_size).to(tl.int32)
    end = first + tl.ceil((bin_index + 1) * bin_size).to(tl.int32)
    return tl.minimum(tl.maximum(start, 0), limit), tl.minimum(tl.maximum(end, 0), limit)


@triton.jit(do_not_specialize=['batch_size', 'height', 'width', 'size'])
def pool_kernel(
    features: tl.tensor, rois: tl.tensor, pooled: tl.tensor, argmax: tl.tensor,
    batch_size: tl.int32, height: tl.int32, width: tl.int32, channel_count: tl.int32, size: tl.int32,
    spatial_scale: tl.float32, WITH_ARGMAX: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    roi = rois + program // (size * size) * 5
    image = tl.load(roi).to(tl.int32)
    left, right = _get_bin_range(roi + 1, spatial_scale, program % size, size, width)
    top, bottom = _get_bin_range(roi + 2, spatial_scale, program // size % size, size, height)
    bottom = tl.where((image >= 0) & (image < batch_size), bottom, top)  # never read outside the batch
    channels = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    in_range = channels < channel_count
    maximum = tl.full([BLOCK], float('-inf'), tl.float32)
    best_row = tl.zeros([BLOCK], tl.int32) + batch_size * height * width
    for y in range(top, bottom):
        first_row = (image * height + y) * width
        for row in range(first_row + left, first_row + right):
            value = tl.load(features + tl.cast(row, tl.int64) * channel_count + channels, in_range).to(tl.float32)
            if WITH_ARGMAX:
                best_row = tl.where(value > maximum, row, best_row)
            maximum = tl.maximum(maximum, value)
    offsets = program.to(tl.int64) * channel_count + channels
    tl.store(pooled + offsets, tl.where((top < bottom) & (left < right), maximum, 0.0), in_range)
    if WITH_ARGMAX:
        tl.store(argmax + offsets, best_row, in_range)


def pool_rois(
    features: Tensor, rois: Tensor, size: int, spatial_scale: float, with_argmax: bool
) -> tuple[Tensor, Tensor]:
    """Implement ``torch.ops.mmdet_ohem.pool_rois``."""
    pooled, argmax = allocate_outputs(features, rois, size, spatial_scale, with_argmax)
    if pooled.numel():
        rows = features.permute(0, 2, 3, 1).contiguous()
        grid = len(rois) * size * size, triton.cdiv(rows.shape[3], BLOCK)
        with torch.cuda.device_of(features):
            pool_kernel[grid](
                rows, rois.contiguous(), pooled, argmax if with_argmax else pooled, *rows.shape, size, spatial_scale,
                with_argmax, BLOCK, num_warps=1 + with_argmax,
            )  # fmt: skip
    return pooled, argmax
