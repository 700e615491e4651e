"""Applies the device's kernels to the built-in backbones and heads, whose definitions use only torch's layers."""

import torch
from mmengine.device import get_device
from torch import nn

from ..compat.autocast import uses_bf16
from ..ops.cpu import tune_for_cpu
from .backbones import Backbone
from .head import FCBBoxHead


def tune_layers(model: nn.Module, precision: str = 'fp32') -> None:
    """Tune ``model`` in place for the process's device. It still runs on any other. A second call changes nothing."""
    device = torch.device(get_device())
    for module in model.modules() if device.type == 'cpu' else ():
        if isinstance(module, Backbone) or (isinstance(module, FCBBoxHead) and not module.norm):
            tune_for_cpu(module, uses_bf16(precision, device))
