"""Fast R-CNN with its precision, its padded training step and its test-time options."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from mmdet.models.detectors import FastRCNN
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ..compat.autocast import disable_autocast, uses_bf16
from ..compat.configs import get_type_name
from ..data.collate import PaddedBatch
from ..ops import select_greedy, vote_boxes
from ..ops.constants import copy_to_device
from ..utils.errors import UserError
from .preprocessor import PaddedBatchPreprocessor
from .pyramid import Pyramid, compute_pyramid_sizes
from .roi_head import FastRCNNRoIHead
from .sampler import find_ohem_samplers
from .tuning import tune_layers


@MODELS.register_module()
class TunedFastRCNN(FastRCNN):
    """Fast R-CNN on given proposals. Other arguments are those of mmdet's ``FastRCNN``.

    Args:
        precision: 'auto' is bf16 where the hardware has it and fp32 elsewhere; or 'bf16', or 'fp32'.

    ``test_cfg.rcnn`` takes two more keys than in mmdet:
    ``pyramid=dict(scales, max_size, side)`` and ``iterative=dict(score_thr, vote_iou_thr)``.
    """

    def __init__(self, precision: str = 'auto', **kwargs: Any) -> None:
        if precision not in ('auto', 'bf16', 'fp32'):
            raise UserError(f"model.precision must be 'auto', 'bf16' or 'fp32', got {precision!r}")
        nms = ((kwargs.get('test_cfg') or {}).get('rcnn') or {}).get('nms') or {}
        if get_type_name(nms) not in ('nms', ''):
            raise UserError(
                f"TunedFastRCNN supports only model.test_cfg.rcnn.nms.type='nms', got {get_type_name(nms)!r}"
            )
        super().__init__(**kwargs)
        self.precision = precision
        tune_layers(self, precision)

    def autocast(self, device: torch.device) -> AbstractContextManager:
        """Return the context that sets this model's precision."""
        return torch.autocast(device.type, torch.bfloat16) if uses_bf16(self.precision, device) else nullcontext()

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        """Run as any mmdet detector does."""
        with self.autocast(inputs.device):
            return super().forward(inputs, data_samples, mode)

    def find_unsupported_settings(self) -> list[str]:
        """Name the settings that prevent training on a ``PaddedBatch``."""
        preprocessor = self.data_preprocessor
        names = (
            self.roi_head.find_unsupported_settings() if type(self.roi_head) is FastRCNNRoIHead else ['roi_head.type']
        )
        if not isinstance(preprocessor, PaddedBatchPreprocessor) or preprocessor.batch_augments:
            names.append('data_preprocessor')
        return [f'model.{name}' for name in names]

    def loss(self, batch_inputs: Tensor, batch_data_samples: PaddedBatch | list[DetDataSample]) -> dict:
        """Return the losses of a padded batch, or of a list of samples through upstream's per-image code."""
        if not isinstance(batch_data_samples, PaddedBatch):
            return super().loss(batch_inputs, batch_data_samples)
        for sampler in find_ohem_samplers(self):
            sampler.check_proposal_count(min(image['proposal_count'] for image in batch_data_samples.metainfo))
        return self.roi_head.loss(self.extract_feat(batch_inputs), batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Detect objects. Each image is cropped to its own size, so its neighbors in the batch have no effect.

        The whole batch is queued on the device before one synchronization reads the numbers of detections.
        """
        padded_results = []
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            height, width = sample.img_shape[:2]
            boxes, *columns = self._detect(image[None, :, :height, :width], sample.proposals.bboxes)
            if rescale:
                boxes = boxes / copy_to_device(tuple(sample.scale_factor) * 2, boxes.device)
            padded_results.append((boxes, *columns))
        counts = torch.stack([count for *_, count in padded_results]).tolist()
        results = [
            InstanceData(bboxes=boxes[:count], scores=scores[:count], labels=labels[:count])
            for (boxes, scores, labels, _), count in zip(padded_results, counts, strict=True)
        ]
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _detect(self, image: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return one image's padded boxes, scores and labels, and the number of detections among them."""
        settings = self.roi_head.test_cfg
        height, width = image.shape[2:]
        if scaling := settings.get('pyramid'):
            sizes = compute_pyramid_sizes(width, height, scaling['scales'], scaling['max_size'])
            pyramid = Pyramid(self, image, sizes, scaling.get('side', 224))
        else:
            pyramid = Pyramid(self, image, [(width, height)])
        boxes, scores = pyramid.predict(proposals)
        if iterative := settings.get('iterative'):  # the number of boxes to regress again depends on the scores
            second_pass = pyramid.predict(boxes[scores > max(iterative['score_thr'], settings['score_thr'])])
            boxes, scores = (torch.cat(pair) for pair in zip((boxes, scores), second_pass, strict=True))
        labels = torch.arange(scores.shape[1], device=scores.device).repeat(len(scores))
        boxes, scores = boxes.flatten(0, 1), torch.where(scores > settings['score_thr'], scores, -torch.inf).flatten()
        limit = min(settings['max_per_img'], len(scores)) if settings['max_per_img'] > 0 else len(scores)
        # mmdet's NMS suppresses above its threshold, and select_greedy at or above.
        iou_thr = float(np.nextafter(np.float32(settings['nms']['iou_threshold']), np.float32(2)))
        [indices] = select_greedy(
            boxes[None],
            scores[None],
            limit,
            iou_thr if iou_thr <= 1 else None,
            labels=None if settings['nms'].get('class_agnostic') else labels[None],
        )
        kept_boxes, kept_labels = boxes[indices], labels[indices]
        if iterative:
            [voters] = (scores > 0).nonzero(as_tuple=True)
            with disable_autocast(image.device):
                kept_boxes = vote_boxes(
                    kept_boxes,
                    kept_labels,
                    boxes[voters],
                    labels[voters],
                    scores[voters],
                    iterative.get('vote_iou_thr', 0.5),
                )
        return kept_boxes, scores[indices], kept_labels, (indices >= 0).sum()
