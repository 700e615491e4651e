"""mmdet's ``SingleRoIExtractor`` calls ``nonzero`` for each pyramid level, which synchronizes with the host."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def extract_without_sync(
    extractor: Any, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
) -> Tensor:
    """Return ``extractor(feats, rois)``. Each level pools all RoIs, with those of other levels collapsed to a point."""
    rois = rois.type_as(feats[0])
    levels = extractor.map_roi_levels(rois, len(feats))
    if roi_scale_factor is not None and len(feats) > 1:
        rois = extractor.roi_rescale(rois, roi_scale_factor)
    on_level = levels == torch.arange(len(feats), device=rois.device)[:, None]
    output = None
    for layer, features, mask, level_rois in zip(
        extractor.roi_layers, feats, on_level, torch.where(on_level[..., None], rois, 0), strict=False
    ):
        pooled = layer(features, level_rois)
        output = pooled if output is None else torch.where(mask[:, None, None, None], pooled, output)
    assert output is not None
    return output
