"""Caffe's RoIPool.

Shapes: features (N, C, H, W); rois (R, 5) as image index, x1, y1, x2, y2 in input pixels. The operator returns
(R, S, S, C) maxima and, if ``with_argmax``, their row indices in the (N * H * W, C) features. An empty bin has the
maximum 0 and the row index N * H * W.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torchvision  # noqa: F401 - registers torch.ops.torchvision
from torch import Tensor

from .registry import Operator


def quantize_rois(rois: Tensor, spatial_scale: float) -> Tensor:
    """Scale the corners and round them half away from zero. Equal rows pool to equal features."""
    corners = rois[:, 1:].float() * spatial_scale
    return torch.cat([rois[:, :1].long(), (2 * corners).long() - corners.long()], 1)  # adding 0.5 could round up


def find_unique_rois(rois: Tensor, spatial_scale: float, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return one index for each distinct quantized RoI and label, and each RoI's position among those indices."""
    # One integer per row, because unique() on rows is far slower. 15 bits hold any real feature map.
    images, *corners = quantize_rois(rois, spatial_scale).unbind(1)
    x1, y1, x2, y2 = (corner + 2**14 for corner in corners)
    keys = images * len(rois) + ((x1 << 45) | (y1 << 30) | (x2 << 15) | y2).unique(return_inverse=True)[1]
    keys, inverse_indices = (keys if labels is None else keys << 24 | labels).unique(return_inverse=True)
    indices = torch.arange(len(rois), device=rois.device)
    unique_indices = torch.empty_like(keys).scatter_reduce_(0, inverse_indices, indices, 'amin', include_self=False)
    return unique_indices, inverse_indices


def allocate_outputs(
    features: Tensor, rois: Tensor, size: int, spatial_scale: float, with_argmax: bool
) -> tuple[Tensor, Tensor]:
    """Return the operator's outputs, uninitialized."""
    shape = size, size, features.shape[1]
    argmax_count = rois.shape[0] if with_argmax else 0
    return features.new_empty(rois.shape[0], *shape), features.new_empty(argmax_count, *shape, dtype=torch.long)


def _pool_plain(
    features: Tensor, rois: Tensor, size: int, spatial_scale: float, with_argmax: bool
) -> tuple[Tensor, Tensor]:
    pooled, argmax = allocate_outputs(features, rois, size, spatial_scale, with_argmax)
    maxima, positions = torch.ops.torchvision.roi_pool(features.float(), rois, spatial_scale, size, size)
    pooled.copy_(maxima.permute(0, 2, 3, 1))
    if with_argmax:
        pixel_count = features.shape[2] * features.shape[3]
        rows = positions + rois[:, 0, None, None, None].long() * pixel_count
        argmax.copy_(rows.masked_fill(positions < 0, len(features) * pixel_count).permute(0, 2, 3, 1))
    return pooled, argmax


def _make_samples(dtype: torch.dtype) -> Iterator[tuple]:
    """Yield tied features, and RoIs on rounding boundaries, past the border and inverted."""
    generator = torch.Generator().manual_seed(0)
    features = torch.randint(-9, 10, (2, 16, 9, 11), generator=generator).to(dtype)
    corners = torch.randint(-4, 28, (6, 4), generator=generator) * 2.0
    corners[:4] = corners[:4].view(4, 2, 2).sort(1).values.flatten(1)
    rois = torch.cat([torch.arange(6.0)[:, None] % 2, corners], 1)
    yield features, rois, 3, 0.25, True
    yield features.relu(), rois, 3, 0.25, False


OPERATOR = Operator(
    'pool_rois(Tensor features, Tensor rois, int size, float spatial_scale, bool with_argmax) -> (Tensor, Tensor)',
    _pool_plain,
    allocate_outputs,
    {'cuda': '.cuda.roi_pool', 'cpu': '.cpu.roi_pool'},
    _make_samples,
)


class _RoIPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, rois: Tensor, size: int, spatial_scale: float) -> Tensor:
        pooled, argmax = torch.ops.mmdet_ohem.pool_rois(features, rois, size, spatial_scale, True)
        ctx.save_for_backward(argmax)
        ctx.features_shape = features.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        [argmax] = ctx.saved_tensors
        batch_size, channel_count, height, width = ctx.features_shape
        rows = grad.new_zeros(batch_size * height * width + 1, channel_count, dtype=torch.float32)
        rows.scatter_add_(0, argmax.flatten(0, 2), grad.flatten(0, 2).float())
        grad_features = rows[:-1].to(grad.dtype).view(batch_size, height, width, channel_count)
        return grad_features.permute(0, 3, 1, 2), None, None, None


def roi_pool(features: Tensor, rois: Tensor, size: int, spatial_scale: float) -> Tensor:
    """Max-pool each RoI into (C, ``size``, ``size``) channels-last bins, as ``torchvision.ops.roi_pool`` does.

    RoIs stay in fp32 whatever the dtype of ``features``. Empty bins give 0.
    """
    args = features, rois.float(), size, spatial_scale
    needs_grad = torch.is_grad_enabled() and features.requires_grad
    pooled = _RoIPool.apply(*args) if needs_grad else torch.ops.mmdet_ohem.pool_rois(*args, False)[0]
    return pooled.permute(0, 3, 1, 2)
