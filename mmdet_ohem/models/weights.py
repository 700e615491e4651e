"""ImageNet weights for the backbone and for fc6 and fc7.

Every config normalizes images as torchvision does. Caffe's weights are
converted to that on loading, so weights and normalization cannot disagree.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from mmengine.logging import print_log
from mmengine.registry import WEIGHT_INITIALIZERS
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..compat.checkpoints import read_checkpoint
from ..utils.errors import UserError
from .backbones import ResNetTrunk, VGGMTrunk, VGGTrunk
from .head import FCBBoxHead

RGB_MEAN, RGB_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CAFFE_BGR_MEAN = (102.9801, 115.9465, 122.7717)
_FC_NAMES = (('pre_logits.fc1', 'classifier.0', 'fc6'), ('pre_logits.fc2', 'classifier.3', 'fc7'))
_download_once = cache(hf_hub_download)  # a process that trains many runs asks the hub once


def _read(source: str) -> dict[str, Tensor]:
    path = Path(source).expanduser()
    if not path.is_file():
        if not re.fullmatch(r'[\w-][\w.-]*/[\w.-]+', source) or path.suffix in ('.pth', '.pt', '.bin', '.safetensors'):
            raise UserError(f'{source}: no such weights file')
        try:
            path = Path(_download_once(source, 'model.safetensors'))
        except Exception as error:  # the hub's errors share no base class
            raise UserError(
                f'cannot get {source} from the Hugging Face hub ({type(error).__name__}); '
                'check the name and the connection, or pass --weights FILE'
            ) from None
    if path.suffix == '.safetensors':
        try:
            return load_file(path)
        except SafetensorError as error:
            raise UserError(f'{path}: not a readable safetensors file ({error})') from None
    state = read_checkpoint(path)
    return {
        name: torch.as_tensor(value)
        for name, value in state.get('state_dict', state).items()
        if hasattr(value, 'shape')
    }


def _convert_from_caffe(conv: nn.Conv2d) -> None:
    """Make a first layer that took BGR minus Caffe's mean take normalized RGB."""
    assert conv.bias is not None
    weight = conv.weight.flip(1)
    shift = weight.new_tensor(RGB_MEAN) - weight.new_tensor(CAFFE_BGR_MEAN[::-1])
    conv.bias += weight.sum((2, 3)) @ shift
    conv.weight.copy_(weight * weight.new_tensor(RGB_STD)[:, None, None])


@WEIGHT_INITIALIZERS.register_module()
class ImageNetWeights:
    """A detector's ``init_cfg``, or an upstream backbone's. Any weight that is missing or of the wrong shape is an error.

    Args:
        source: A file, a name on the Hugging Face hub, or 'scratch' for a random start.
        style: 'torchvision' or 'caffe': the input the weights were trained on. By default layer names tell.
    """

    def __init__(self, source: str | None, style: str | None = None) -> None:
        if not source:
            raise UserError(
                'this network has no ImageNet weights to download: pass --weights FILE, or --weights scratch '
                'for a random start (in a config, model.init_cfg.source)'
            )
        if style not in (None, 'torchvision', 'caffe'):
            raise UserError(f"the weights' style must be 'torchvision' or 'caffe', got {style!r}")
        self.source, self.style = str(source), style

    @torch.no_grad()
    def __call__(self, detector: Any) -> None:
        """Load the backbone and, for VGG, the head's hidden layers."""
        backbone = getattr(detector, 'backbone', detector)
        if self.source == 'scratch':
            if not all(module.weight.requires_grad for module in backbone.modules() if isinstance(module, nn.Conv2d)):
                raise UserError(
                    'a random start cannot have frozen layers; pass --weights scratch, which unfreezes them'
                )
            print_log('Training from scratch, as asked.', logger='current')
            return
        state = _read(self.source)
        if isinstance(backbone, VGGTrunk | VGGMTrunk):
            self._load_vgg(state, backbone.features, detector.roi_head.bbox_head)
        else:
            self._load_by_name(state, backbone.features if isinstance(backbone, ResNetTrunk) else backbone)
        print_log(f'Loaded ImageNet weights from {self.source}.', logger='current')

    def _load_by_name(self, state: dict[str, Tensor], network: nn.Module) -> None:
        targets = network.state_dict()
        stages = {name.partition('.')[0] for name in targets}
        for name in state:
            if name.partition('.')[0] in stages and name.endswith('.weight') and name not in targets:
                raise UserError(f'the backbone has no {name}: is {self.source} for a deeper network?')
        for name, target in targets.items():
            if not name.endswith('num_batches_tracked'):
                target.copy_(self._get_weight(state, [name], target.shape))

    def _get_weight(self, state: dict[str, Tensor], names: list[str], shape: torch.Size) -> Tensor:
        name = next((name for name in names if name in state), None)
        if name is None:
            raise UserError(f'{self.source} has no {" or ".join(names)}: are these weights for another network?')
        value = state[name].flatten(1) if len(shape) == 2 else state[name]  # timm stores fc layers as convolutions
        if value.shape != shape:
            raise UserError(f'{self.source}: {name} has shape {tuple(value.shape)}, expected {tuple(shape)}')
        return value

    def _load_vgg(self, state: dict[str, Tensor], features: nn.Sequential, head: nn.Module) -> None:
        caffe_names = 'conv1_1.weight' in state or 'conv1.weight' in state
        if self.style is None and not caffe_names and 'caffe' in Path(self.source).name.lower():
            raise UserError(
                f"{self.source} has torchvision's layer names but 'caffe' in its name; pass --weights-style"
            )
        layers: list[tuple[Any, tuple[str, ...]]] = []
        stage, in_stage = 1, 0
        for index, module in enumerate(features):
            if isinstance(module, nn.MaxPool2d):
                stage, in_stage = stage + 1, 0
            elif isinstance(module, nn.Conv2d):
                in_stage += 1
                layers.append((module, (f'features.{index}', f'conv{stage}_{in_stage}', f'conv{len(layers) + 1}')))
        if isinstance(head, FCBBoxHead):
            layers += zip(head.fcs, _FC_NAMES, strict=False)
        for layer, names in layers:
            for kind, target in layer.named_parameters():
                value = self._get_weight(state, [f'{name}.{kind}' for name in names], target.shape)
                if names == _FC_NAMES[0] and kind == 'weight':  # into the head's row, column, channel order
                    value = value.unflatten(1, (head.in_channels, -1)).transpose(1, 2).flatten(1)
                target.copy_(value)
        if self.style == 'caffe' or (self.style is None and caffe_names):
            _convert_from_caffe(layers[0][0])
