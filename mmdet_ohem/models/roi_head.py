"""Fast R-CNN's RoI head, with a training step that has static shapes and no host synchronization.

Shapes: N images, R boxes per image, K selected RoIs per image.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mmdet.models.roi_heads import BBoxHead, StandardRoIHead
from mmdet.models.task_modules import RandomSampler
from mmdet.registry import MODELS
from torch import Tensor

from ..data.collate import PaddedBatch
from ..mining import RoITargets, SamplingStrategy, assign_targets, average_losses, select_random_rois
from .assigner import FastRCNNAssigner
from .head import FCBBoxHead
from .head_losses import has_plain_losses
from .sampler import OHEMNMSSampler
from .scoring import Scorer, pools_plainly

# The output that names the image in the error for a non-finite loss. mmengine trains on every key containing "loss".
HARDEST_IMAGE_KEY = 'hardest_image_index'


@MODELS.register_module()
class FastRCNNRoIHead(StandardRoIHead):
    """mmdet's ``StandardRoIHead``, with the same arguments and weights, that also trains on a ``PaddedBatch``."""

    def loss(self, x: Sequence[Tensor], batch: PaddedBatch | list, batch_data_samples: Any = None) -> dict:
        """Return the losses of a padded batch or, given upstream's per-image arguments, run upstream's code."""
        if not isinstance(batch, PaddedBatch):
            return super().loss(x, batch, batch_data_samples)
        targets = self.assign_batch(batch)  # (N, R)
        selected = targets.gather(self.sample_batch(targets, x, batch))  # (N, K)
        class_losses, box_losses, logits = self.scorer.compute_losses(self.scorer.bind_forward(x), selected)
        hardest_image = (class_losses + box_losses).detach().sum(1).argmax()  # argmax ranks NaN first
        return average_losses(class_losses, box_losses, logits, selected) | {HARDEST_IMAGE_KEY: hardest_image.float()}

    @cached_property
    def scorer(self) -> Scorer:
        """Computes this head's per-RoI losses."""
        return Scorer(self)

    def assign_batch(self, batch: PaddedBatch) -> RoITargets:
        """Return the targets of all RoIs."""
        assigner = self.bbox_assigner
        return assign_targets(
            batch.rois, self.bbox_head.num_classes, self.scorer.encode,
            fg_iou_thr=assigner.fg_iou_thr, bg_lo=assigner.bg_lo, include_gt=self.bbox_sampler.add_gt_as_proposals,
        )  # fmt: skip

    def sample_batch(self, targets: RoITargets, x: Sequence[Tensor], batch: PaddedBatch) -> Tensor:
        """Return the (N, K) indices of the RoIs to train on, with -1 in unused slots."""
        sampler = self.bbox_sampler
        if isinstance(sampler, OHEMNMSSampler):
            return sampler.sample_batch(targets, x, batch)
        strategy = SamplingStrategy(sampler.num, pos_fraction=sampler.pos_fraction, neg_pos_ub=sampler.neg_pos_ub)
        return select_random_rois(targets, strategy)

    def find_unsupported_settings(self) -> list[str]:
        """Name the settings that only the per-image path implements."""
        head = self.bbox_head
        is_supported = {
            'roi_head': pools_plainly(self) and not self.with_mask and not self.with_shared_head,
            'roi_head.bbox_head': isinstance(head, FCBBoxHead)
            and type(head).loss is BBoxHead.loss
            and has_plain_losses(head),
            'train_cfg.rcnn.assigner': type(self.bbox_assigner) is FastRCNNAssigner,
            'train_cfg.rcnn.sampler': type(self.bbox_sampler) in (OHEMNMSSampler, RandomSampler),
            'train_cfg.rcnn.pos_weight': (self.train_cfg or {}).get('pos_weight', -1) <= 0,
        }
        return [name for name, supported in is_supported.items() if not supported]
