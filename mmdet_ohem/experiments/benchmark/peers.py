"""The same Fast R-CNN from upstream parts, and the paper's naive way of mining."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...data.collate import PaddedBatch
from ...mining import select_rois


class _TorchvisionRoIPool(nn.Module):
    """mmcv's RoIPool needs compiled mmcv and has no CPU kernel."""

    num_inputs = 1

    def __init__(self, size: int, scale: float) -> None:
        super().__init__()
        self.pool = torchvision.ops.RoIPool(size, scale)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        return self.pool(feats[0].float(), rois)


@torch.no_grad()
def build_upstream_model(model: Any, model_cfg: Any, sampler_type: str) -> Any:
    """Build mmdet's ``FastRCNN`` with the weights of ``model``. It keeps channels-last, which any user could set.

    The head is mmdet's ``ConvFCBBoxHead`` unless it has normalization or unequal widths, which that cannot express.
    """
    cfg = copy.deepcopy(model_cfg)
    head, extractor, head_cfg = model.roi_head.bbox_head, model.roi_head.bbox_roi_extractor, cfg.roi_head.bbox_head
    state = head.state_dict()
    if not head.norm and len(set(head_cfg.fc_channels)) == 1:
        widths = head_cfg.pop('fc_channels')
        head_cfg.pop('dropout', None)
        head_cfg.update(type='ConvFCBBoxHead', num_shared_fcs=len(widths), fc_out_channels=widths[0])
        state['fcs.0.weight'] = head.fcs[0].weight.unflatten(1, (-1, head.in_channels)).transpose(1, 2).flatten(1)
        state = {name.replace('fcs', 'shared_fcs'): value for name, value in state.items()}
    del cfg['precision']
    cfg.update(type='FastRCNN', init_cfg=None)
    cfg.data_preprocessor.type, cfg.roi_head.type = 'DetDataPreprocessor', 'StandardRoIHead'
    cfg.train_cfg.rcnn.assigner = dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False)
    cfg.train_cfg.rcnn.sampler = dict(type=sampler_type, num=cfg.train_cfg.rcnn.sampler.num, pos_fraction=0.25)
    upstream = MODELS.build(cfg)
    upstream.roi_head.bbox_roi_extractor = _TorchvisionRoIPool(extractor.output_size, extractor.spatial_scale)
    upstream.backbone.load_state_dict(model.backbone.state_dict())
    upstream.roi_head.bbox_head.load_state_dict(state)
    return upstream.to(head.fc_cls.weight.device)


def make_naive(model: Any) -> Any:
    """Make a model with our sampler back-propagate through all RoIs, with the losses of the easy ones masked."""
    roi_head = model.roi_head

    def compute_loss(feats: Sequence[Tensor], batch: PaddedBatch) -> dict[str, Tensor]:
        targets = roi_head.assign_batch(batch)
        losses, _ = roi_head.scorer.bind_scoring(feats)(targets)
        indices = select_rois(targets, losses, roi_head.bbox_sampler.strategy)
        return {'loss': (losses.gather(1, indices.clamp(min=0)) * (indices >= 0)).sum() / (indices >= 0).sum()}

    roi_head.loss = compute_loss
    return model
