"""A bounded number of input shapes for cuDNN."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _round_up_side(side: int) -> int:
    """Keep five significant bits: 16 sizes per doubling, with at most 6% of padding."""
    multiple = 1 << max(side.bit_length() - 5, 0)
    return -(-side // multiple) * multiple


class BucketedConvolutions(TorchFunctionMode):
    """Zero-pads each convolution's input to a bucket size and crops the output, which leaves the result unchanged.

    cuDNN builds an execution plan for every new input shape, and that takes far longer than testing an image.
    """

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is not torch.conv2d or len(args) < 6 or isinstance(args[4], str):
            return function(*args, **(kwargs or {}))
        x, weight, _, *geometry = args[:6]
        pad_height, pad_width = (_round_up_side(side) - side for side in x.shape[2:])
        if not (pad_height or pad_width) or any(isinstance(value, int) for value in geometry):
            return function(*args, **(kwargs or {}))
        height, width = (
            (side + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1
            for side, kernel_size, stride, padding, dilation in zip(
                x.shape[2:], weight.shape[2:], *geometry, strict=True
            )
        )
        padded = functional.pad(x, (0, pad_width, 0, pad_height))
        return function(padded, *args[1:], **(kwargs or {}))[:, :, :height, :width]
