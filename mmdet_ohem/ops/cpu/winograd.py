"""3x3 convolution by Winograd's F(4x4, 3x3), for fp32 on the CPU.

torch's CPU kernels convolve directly. This form needs a quarter of the
multiplications and agrees with them to about 1e-5 of the output's scale
(Lavin and Gray, CVPR 2016). With d a 6x6 input tile and g a filter:

    output tile = A' [(G g G') * (B' d B)] A

Shapes: N images of H x W; C input and K output channels; T tiles in a block.
Maps are (N, H, W, C) here; transformed tiles are (36, T, C).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from .jit import tensor_kernel

_BT = torch.tensor([[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
                    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1.0]])  # fmt: skip
_AT = torch.tensor([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1.0]])
_A = torch.nn.functional.pad(_AT.T, (0, 2)).contiguous()  # padded so that one kernel serves B' and A
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24.0]]) / 24
_GG = torch.kron(_G, _G)


def _count_tiles(images: int, height: int, width: int, side: int) -> int:
    """Count the tiles, with those that overhang an edge."""
    return images * -(-height // side) * -(-width // side)


@njit(inline='always')
def _get_tile_corner(tile: int, height: int, width: int, side: int) -> tuple[int, int, int]:
    """Return a tile's image, top and left."""
    column_count, row_count = (width + side - 1) // side, (height + side - 1) // side
    return tile // (column_count * row_count), tile // column_count % row_count * side, tile % column_count * side


@njit(inline='always')
def _mix(out: np.ndarray, weights: np.ndarray, rows: np.ndarray, first: int, step: int) -> None:
    """Set ``out`` to the weighted sum of six evenly spaced rows."""
    w0, w1, w2, w3, w4, w5 = weights[0], weights[1], weights[2], weights[3], weights[4], weights[5]
    r0, r1, r2 = rows[first], rows[first + step], rows[first + 2 * step]
    r3, r4, r5 = rows[first + 3 * step], rows[first + 4 * step], rows[first + 5 * step]
    for c in range(len(out)):
        out[c] = w0 * r0[c] + w1 * r1[c] + w2 * r2[c] + w3 * r3[c] + w4 * r4[c] + w5 * r5[c]


@tensor_kernel
def _to_tiles(maps: np.ndarray, matrix: np.ndarray, pad: int, start: int, tiles: np.ndarray) -> None:
    _, height, width, channels = maps.shape
    count = tiles.shape[1]
    for group in prange((count + 7) // 8):
        patch = np.empty((36, channels), np.float32)
        half = np.empty((36, channels), np.float32)
        for t in range(group * 8, min(count, group * 8 + 8)):
            n, top, left = _get_tile_corner(start + t, height, width, 4)
            for i in range(36):
                y, x = top - pad + i // 6, left - pad + i % 6
                if 0 <= y < height and 0 <= x < width:
                    for c in range(channels):
                        patch[i, c] = maps[n, y, x, c]
                else:
                    for c in range(channels):
                        patch[i, c] = 0
            for i in range(6):  # a row of the patch is contiguous, so all six columns mix in one sweep
                _mix(half.reshape(6, -1)[i], matrix[i], patch.reshape(6, -1), 0, 1)
            for i in range(36):
                _mix(tiles[i, t], matrix[i % 6], half, i // 6 * 6, 1)


@tensor_kernel
def _from_tiles(tiles: np.ndarray, matrix: np.ndarray, bias: np.ndarray, start: int, maps: np.ndarray) -> None:
    _, height, width, channels = maps.shape
    count = tiles.shape[1]
    rows = tiles.reshape(-1, channels)
    for group in prange((count + 7) // 8):
        half = np.empty((24, channels), np.float32)
        for t in range(group * 8, min(count, group * 8 + 8)):
            n, top, left = _get_tile_corner(start + t, height, width, 4)
            for j in range(6):
                for i in range(4):
                    _mix(half[i * 6 + j], matrix[i], rows, j * count + t, 6 * count)
            for i in range(min(4, height - top)):
                for j in range(min(4, width - left)):
                    out = maps[n, top + i, left + j]
                    _mix(out, matrix[j], half, i * 6, 1)
                    for c in range(channels):
                        out[c] += bias[c]


def _iterate_blocks(maps: Tensor, matrix: Tensor, pad: int) -> Iterator[tuple[int, Tensor]]:
    """Yield each block's first tile and its transformed tiles, which the next block overwrites."""
    n, height, width, channels = maps.shape
    total = _count_tiles(n, height, width, 4)
    # Large maps have few channels, and a small block of them stays in cache; small maps want long products.
    target = 128 if total > 2000 else 320
    # An odd size keeps the 36 planes from falling on the same cache sets.
    size = -(-total // max(1, round(total / target))) | 1
    buffer = maps.new_empty(36 * size * channels)
    for start in range(0, total, size):
        tiles = buffer[: 36 * min(size, total - start) * channels].view(36, -1, channels)
        _to_tiles(maps, matrix, pad, start, tiles)
        yield start, tiles


def _transform_filters(weight: Tensor, matrix: Tensor) -> Tensor:
    """Transform (K, C, 3, 3) weights into (36, K, C)."""
    return (matrix @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])


def _convolve(maps: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve with transformed filters of shape (36, inputs, outputs)."""
    out = maps.new_empty(*maps.shape[:3], filters.shape[2])
    bias = maps.new_zeros(filters.shape[2]) if bias is None else bias
    for start, tiles in _iterate_blocks(maps, _BT, 1):
        _from_tiles(torch.bmm(tiles, filters), _AT, bias, start, out)
    return out


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        maps = x.permute(0, 2, 3, 1).contiguous()
        ctx.save_for_backward(maps, weight)
        # Detached, the result is no view, and an in-place ReLU may follow.
        return _convolve(maps, _transform_filters(weight, _GG).transpose(1, 2), bias).permute(0, 3, 1, 2).detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        grad = grad.permute(0, 2, 3, 1).contiguous()
        grad_x = grad_weight = grad_bias = None
        if ctx.needs_input_grad[0]:
            grad_x = _convolve(grad, _transform_filters(weight, _GG.flip(1)), None).permute(0, 3, 1, 2)
        if ctx.needs_input_grad[1]:
            total = grad.new_empty(36, *weight.shape[:2])
            for (start, tiles), (_, grads) in zip(
                _iterate_blocks(maps, _BT, 1), _iterate_blocks(grad, _A, 0), strict=True
            ):
                total.baddbmm_(grads.transpose(1, 2), tiles, beta=1 if start else 0)
            taps = (_GG.T @ total.view(36, -1)).view(3, 3, *weight.shape[:2])
            grad_weight = torch.empty_like(weight).copy_(taps.permute(2, 3, 0, 1))
        if ctx.needs_input_grad[2]:
            grad_bias = grad.sum((0, 1, 2))
        return grad_x, grad_weight, grad_bias


def winograd_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``conv2d(x, weight, bias, padding=1)``, channels-last, for 3x3 fp32 CPU tensors."""
    return _Winograd.apply(x, weight, bias)
