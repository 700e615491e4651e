"""Image normalization with no host synchronization."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import MODELS

from ..data.collate import SIZE_DIVISOR, PaddedBatch, collate_padded


@MODELS.register_module()
class PaddedBatchPreprocessor(DetDataPreprocessor):
    """mmdet's ``DetDataPreprocessor``, with the same arguments, that also accepts a ``PaddedBatch``."""

    def __init__(self, bgr_to_rgb: bool = False, rgb_to_bgr: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # The base class reverses channels by indexing with a Python list, which synchronizes.
        self.reverses_channels = bgr_to_rgb or rgb_to_bgr

    def get_collate_function(self) -> Callable[..., PaddedBatch]:
        """Return the loader's ``collate_fn`` for padded batches."""
        return partial(collate_padded, size_divisor=math.lcm(SIZE_DIVISOR, self.pad_size_divisor))

    def forward(self, data: dict | PaddedBatch, training: bool = False) -> dict:
        """Move a batch to the device and normalize its images."""
        if not isinstance(data, PaddedBatch):
            if self.reverses_channels:
                data = {**data, 'inputs': [image.flip(0) for image in self.cast_data(data['inputs'])]}
            return super().forward(data, training)
        batch = data.to(self.device)
        images = batch.images.flip(1) if self.reverses_channels else batch.images
        images = images.contiguous(memory_format=torch.channels_last)
        images = (images - self.mean).div_(self.std) if hasattr(self, 'mean') else images.float()
        rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
        heights, widths = batch.image_sizes[:, None, None, None].unbind(4)
        images.masked_fill_((rows[:, None] >= heights) | (columns >= widths), self.pad_value)
        return dict(inputs=images, data_samples=batch)
