"""mmdet cannot be imported without ``mmcv._ext``, which mmcv-lite lacks.

Where it is absent, a shim takes NMS and average RoIAlign from torchvision. Compiled mmcv is not changed.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor


def _raise_unavailable(op: str) -> NoReturn:
    raise NotImplementedError(
        f'{op} needs compiled mmcv, and this environment has mmcv-lite. '
        'One way to get it: micromamba create -n ohem -c conda-forge mmdet=3.3.0 mmcv=2.1.0 torchvision'
    )


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Replace mmcv's NMS."""
    boxes = boxes.float()
    return torchvision.ops.nms(torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1), scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *_: Tensor, aligned_height: int, aligned_width: int,
    spatial_scale: float, sampling_ratio: int, pool_mode: int, aligned: bool,
) -> None:  # fmt: skip
    """Replace mmcv's RoIAlign, which writes into ``output``."""
    if pool_mode != 1:
        _raise_unavailable('RoIAlign with pool_mode="max"')
    size = aligned_height, aligned_width
    output.copy_(
        torchvision.ops.roi_align(features.float(), rois.float(), size, spatial_scale, sampling_ratio, aligned)
    )


def roi_align_backward(
    grad: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, *, aligned_height: int,
    aligned_width: int, spatial_scale: float, sampling_ratio: int, pool_mode: int, aligned: bool,
) -> None:  # fmt: skip
    """Replace the gradient of mmcv's RoIAlign, which writes into ``grad_input``."""
    settings = spatial_scale, aligned_height, aligned_width, *grad_input.shape, sampling_ratio, aligned
    grad_input.copy_(torch.ops.torchvision._roi_align_backward(grad.float(), rois.float(), *settings))


class _Shim(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith('_'):
            raise AttributeError(name)
        return lambda *args, **kwargs: _raise_unavailable(f'the op {name}')


def install_shim() -> None:
    """Provide ``mmcv._ext`` if mmcv has none."""
    if find_spec('mmcv._ext') is None:
        shim = sys.modules['mmcv._ext'] = _Shim('mmcv._ext')
        shim.__spec__ = ModuleSpec('mmcv._ext', None)
        vars(shim).update(nms=nms, roi_align_forward=roi_align_forward, roi_align_backward=roi_align_backward)


def has_compiled_ops() -> bool:
    """Return whether mmcv has its own compiled operators."""
    return find_spec('mmcv._ext') is not None and not isinstance(sys.modules.get('mmcv._ext'), _Shim)
