"""Subclasses of torch's layers that call the CPU kernels. On other devices they run torch's implementation."""

import torch
from torch import Tensor, nn

from ...compat.autocast import has_amx, is_autocast_on

_MIN_WEIGHT_COUNT = 2**20  # in smaller linear layers, the search for zeros costs more than it saves
_MIN_CHANNEL_COUNT = 64


def _is_fp32(x: Tensor) -> bool:
    return x.dtype == torch.float32 and not is_autocast_on(x.device)


class _SparseInputLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        """Skip the zeros and repeats of ``x`` when no graph is needed."""
        if x.is_cpu and x.ndim == 2 and self.weight.dtype == torch.float32 and not torch.is_grad_enabled():
            from .sparse_linear import sparse_linear

            is_supported = _is_fp32(x) or (x.dtype == torch.bfloat16 and not has_amx())
            bias = self.weight.new_zeros(self.out_features) if self.bias is None else self.bias
            if is_supported and (output := sparse_linear(x, self.weight, bias)) is not None:
                return output
        return super().forward(x)


class _Conv3x3(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        """Use Winograd's method in fp32."""
        if not (x.is_cpu and _is_fp32(x)):
            return super().forward(x)
        from .winograd import winograd_conv2d

        return winograd_conv2d(x, self.weight, self.bias)


def tune_for_cpu(module: nn.Module, bf16: bool) -> None:
    """Switch the plain 3x3 convolutions and the large linear layers of ``module`` to the CPU kernels, in place.

    Parameter names and values are unchanged, and results differ only by rounding. The linear layers should take
    ReLU outputs. Call this before building an optimizer or DDP, because it may change the strides of their weights.
    """
    for layer in module.modules():
        if type(layer) is nn.Conv2d and layer.in_channels >= _MIN_CHANNEL_COUNT:
            geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
            if geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, 'zeros'):
                layer.__class__ = _Conv3x3
        elif type(layer) is nn.Linear and layer.weight.numel() >= _MIN_WEIGHT_COUNT:
            layer.__class__ = _SparseInputLinear
            if not bf16:  # the fp32 kernel reads the weights of one input contiguously
                layer.weight.data = layer.weight.data.T.contiguous().T
