"""Fast R-CNN's labelling of RoIs."""

import torch
from mmdet.models.task_modules.assigners import AssignResult, BaseAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData

from ..mining import match_rois, pad_rois
from ..utils.errors import UserError


@TASK_UTILS.register_module()
class FastRCNNAssigner(BaseAssigner):
    """Foreground is IoU >= ``fg_iou_thr``, with no best-match rescue; background is [``bg_lo``, ``fg_iou_thr``).

    RoIs on crowds or difficult objects are neither. On an image with no objects ``bg_lo`` does not apply.
    """

    def __init__(self, fg_iou_thr: float = 0.5, bg_lo: float = 0.0) -> None:
        if not 0 <= bg_lo < fg_iou_thr <= 1:
            raise UserError(f'expected 0 <= bg_lo < fg_iou_thr <= 1, got bg_lo={bg_lo} and fg_iou_thr={fg_iou_thr}')
        self.fg_iou_thr, self.bg_lo = fg_iou_thr, bg_lo

    def assign(
        self, pred_instances: InstanceData, gt_instances: InstanceData, gt_instances_ignore: InstanceData | None = None
    ) -> AssignResult:
        """Label one image's RoIs, for an upstream RoI head."""
        boxes = pred_instances.priors
        regions = gt_instances_ignore.bboxes if gt_instances_ignore else boxes[:0]
        batch = pad_rois([(boxes[:0], gt_instances.bboxes, gt_instances.labels, regions)])
        [max_iou], [matches], [ignored] = match_rois(
            boxes[None], batch.gt_boxes, batch.gt_labels, self.fg_iou_thr, self.bg_lo
        )
        foreground = (max_iou >= self.fg_iou_thr) & ~ignored
        gt_indices = torch.where(foreground, matches + 1, -ignored.long())
        labels = torch.where(foreground, batch.gt_labels[0, matches], -1)
        return AssignResult(len(gt_instances), gt_indices, max_iou.clamp(min=0), labels)
