"""Collating training samples into a few tensors with bucketed shapes. It runs in the loader's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..mining import RoIBatch, pad_rois
from ..mining.batch import round_up

SIZE_DIVISOR = 32  # bounds the number of cuDNN plans


@dataclass
class PaddedBatch:
    """N images with their proposals and annotations."""

    images: Tensor  # (N, 3, H, W) as loaded
    image_sizes: Tensor  # (N, 2) height and width before padding
    rois: RoIBatch
    metainfo: list[dict]  # each sample's, with its ``proposal_count``; it stays on the host

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> 'PaddedBatch':
        rois = RoIBatch(*map(function, self.rois))
        return PaddedBatch(function(self.images), function(self.image_sizes), rois, self.metainfo)

    def pin_memory(self) -> 'PaddedBatch':
        """Return a copy in pinned memory. torch's loader calls this."""
        return self._map_tensors(Tensor.pin_memory)

    def to(self, device: torch.device) -> 'PaddedBatch':
        """Return a copy on ``device``, without waiting for a transfer to a GPU."""
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == 'cuda'))


def _get_boxes(instances: Any) -> Tensor:
    boxes = instances.bboxes if instances else torch.zeros(0, 4)
    return getattr(boxes, 'tensor', boxes)  # mmdet's box types wrap a tensor


def collate_rois(samples: Sequence[Any]) -> RoIBatch:
    """Pad the proposals and annotations of ``DetDataSample`` objects."""
    return pad_rois([
        (_get_boxes(s.proposals), _get_boxes(s.gt_instances), s.gt_instances.labels, _get_boxes(s.get('ignored_instances')))
        for s in samples
    ])  # fmt: skip


def collate_padded(items: Sequence[dict], size_divisor: int = SIZE_DIVISOR) -> PaddedBatch:
    """Collate the outputs of ``PackDetInputs``. Image sides are padded to multiples of ``size_divisor``."""
    samples = [item['data_samples'] for item in items]
    sizes = torch.tensor([item['inputs'].shape[1:] for item in items])
    first = items[0]['inputs']
    images = first.new_zeros(len(items), len(first), *(round_up(side, size_divisor) for side in sizes.amax(0).tolist()))
    for image, item, (height, width) in zip(images, items, sizes.tolist(), strict=True):
        image[:, :height, :width] = item['inputs']
    metainfo = [sample.metainfo | {'proposal_count': len(sample.proposals)} for sample in samples]
    return PaddedBatch(images, sizes, collate_rois(samples), metainfo)
