"""Scoring boxes at test time, on one scale of an image or several, with no host synchronization."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from mmcv.image import rescale_size
from torch import Tensor
from torch.nn import functional

from ..ops import find_nearest_scale
from ..ops.constants import copy_to_device
from ..ops.cuda.convolution import BucketedConvolutions
from .head_losses import decode_deltas
from .scoring import CHUNK_SIZE, predict_rois


def compute_pyramid_sizes(width: int, height: int, scales: Sequence[int], max_size: int) -> list[tuple[int, int]]:
    """Return (width, height) for each short side. Scales that coincide under ``max_size`` appear once."""
    return sorted({rescale_size((width, height), (max_size, min(scale, max_size))) for scale in scales})


def _stack_padded(maps: Sequence[Tensor]) -> Tensor:
    """Stack feature maps, the largest last. RoIPool of non-negative features is unaffected by the zero padding."""
    height, width = maps[-1].shape[2:]
    return torch.cat([functional.pad(x, (0, width - x.shape[3], 0, height - x.shape[2])) for x in maps])


class Pyramid:
    """One image's feature maps at each scale.

    Args:
        detector: A detector with a standard RoI head.
        image: (1, 3, H, W), normalized and not padded.
        sizes: Each level's (width, height), in ascending order.
        side: A box goes to the level where its area is nearest this squared.
    """

    def __init__(self, detector: Any, image: Tensor, sizes: Sequence[tuple[int, int]], side: float = 224) -> None:
        self.roi_head, self.side = detector.roi_head, side
        height, width = image.shape[2:]
        constants = copy_to_device(
            [(width, height) * 2, *((w / width, h / height) * 2 for w, h in sizes)], image.device
        )
        self.limits, self.factors = constants[0], constants[1:]
        levels = []
        for size in sizes:
            resized = image
            if size != (width, height):
                resized = functional.interpolate(image, size[::-1], mode='bilinear', antialias=True)
            with BucketedConvolutions() if image.is_cuda else nullcontext():
                levels.append(detector.extract_feat(resized))
        self.features = levels[0] if len(levels) == 1 else [_stack_padded(maps) for maps in zip(*levels, strict=True)]

    def predict(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (R, C, 4) regressed boxes and (R, C) scores of (R, 4) ``boxes``."""
        head = self.roi_head.bbox_head
        if not len(boxes):
            return boxes.new_zeros(0, head.num_classes, 4), boxes.new_zeros(0, head.num_classes)
        if len(self.factors) == 1:
            rois = functional.pad(boxes * self.factors, (1, 0))
        else:
            levels = find_nearest_scale(boxes, self.factors[:, 0], self.side)
            rois = torch.cat([levels[:, None], boxes * self.factors[levels]], 1)
        forward = partial(self.roi_head._bbox_forward, self.features)
        logits, deltas = predict_rois(self.roi_head, forward, rois, chunk_size=CHUNK_SIZE)
        assert deltas is not None
        scores = head.loss_cls.get_activation(logits) if head.custom_cls_channels else logits.softmax(1)
        regressed = decode_deltas(head, boxes[:, None], deltas.unflatten(1, (-1, 4)))
        if head.bbox_coder.clip_border:
            regressed = torch.minimum(regressed.clamp_(min=0), self.limits)
        return regressed.expand(-1, head.num_classes, -1), scores[:, :-1]
