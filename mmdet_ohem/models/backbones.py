"""Convolutional backbones that give one feature map."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from ..utils.errors import UserError

VGG16 = (64, 64, 'pool', 128, 128, 'pool', 256, 256, 256, 'pool', 512, 512, 512, 'pool', 512, 512, 512)


def _build_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    nn.init.kaiming_normal_(conv.weight, nonlinearity='relu')
    return conv


class Backbone(BaseModule):
    """Runs ``features`` channels-last."""

    def __init__(self, features: nn.Sequential, frozen: Sequence[nn.Module], init_cfg: Any) -> None:
        super().__init__(init_cfg)
        self.features = features.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for module in frozen:  # now, for DDP takes note of what is trainable before training starts
            module.requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Return the feature map, as the one level of a pyramid."""
        return (self.features(images.contiguous(memory_format=torch.channels_last)),)


@MODELS.register_module()
class VGGTrunk(Backbone):
    """VGG16 without pool5, or any stack of 3x3 convolutions and pools.

    Args:
        layers: Each convolution's width, and 'pool' for each 2x2 pool.
        frozen_convs: How many of the first convolutions are not trained.
    """

    def __init__(self, layers: Sequence[int | str] = VGG16, frozen_convs: int = 4, init_cfg: Any = None) -> None:
        features, channels = nn.Sequential(), 3
        for layer in layers:
            if layer == 'pool':
                features.append(nn.MaxPool2d(2, ceil_mode=True))  # Caffe's pools keep an odd last row
            else:
                features.extend([_build_conv3x3(channels, int(layer)), nn.ReLU(inplace=True)])
                channels = int(layer)
        super().__init__(features, [m for m in features if isinstance(m, nn.Conv2d)][:frozen_convs], init_cfg)


@MODELS.register_module()
class VGGMTrunk(Backbone):
    """VGG_CNN_M_1024 without pool5."""

    def __init__(self, frozen_convs: int = 1, init_cfg: Any = None) -> None:
        features = nn.Sequential()
        for conv in (nn.Conv2d(3, 96, 7, stride=2), nn.Conv2d(96, 256, 5, stride=2, padding=1)):
            norm = nn.LocalResponseNorm(5, alpha=5e-4, beta=0.75, k=2)
            features.extend([conv, nn.ReLU(inplace=True), norm, nn.MaxPool2d(3, 2, ceil_mode=True)])
        for channels in (256, 512, 512):
            features.extend([_build_conv3x3(channels, 512), nn.ReLU(inplace=True)])
        super().__init__(features, [m for m in features if isinstance(m, nn.Conv2d)][:frozen_convs], init_cfg)


@MODELS.register_module()
class ResNetTrunk(Backbone):
    """torchvision's ResNet-18 or -34 with frozen BatchNorm. Its 768 channels at stride 16 are stage 3 and, enlarged, stage 4.

    For a given time on a CPU, this learns much more than a dilated stage 4 does.

    Args:
        depth: 18 or 34.
        frozen_stages: How many of the four stages are not trained. -1 also trains the stem and BatchNorm, for a random start.
    """

    def __init__(self, depth: int = 18, frozen_stages: int = 2, init_cfg: Any = None) -> None:
        if depth not in (18, 34):
            raise UserError(f'ResNetTrunk has depths 18 and 34, got {depth}')
        net = torchvision.models.get_model(f'resnet{depth}')
        features = nn.Sequential()
        for name, module in list(net.named_children())[:8]:  # under torchvision's names
            features.add_module(name, module)
        norms = [module for module in features.modules() if isinstance(module, nn.BatchNorm2d)]
        trains_norms = frozen_stages < 0
        super().__init__(features, [] if trains_norms else [*list(features)[: 4 + frozen_stages], *norms], init_cfg)
        self.trains_norms = trains_norms

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Return the feature map, as the one level of a pyramid."""
        fine = self.features[:-1](images.contiguous(memory_format=torch.channels_last))
        coarse = nn.functional.interpolate(self.features[-1](fine), fine.shape[2:], mode='bilinear')
        return (torch.cat([fine * 2, coarse / 2], 1),)  # stage 4's activations are several times stage 3's

    def train(self, mode: bool = True) -> 'ResNetTrunk':
        """Keep frozen BatchNorm in eval mode."""
        return super().train(mode and self.trains_norms)
