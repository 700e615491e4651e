"""One read-only pass over an image: every proposal and every labelled box goes through the sampler's scoring.

Shapes: G labelled boxes, R RoIs of which those are the first G, C classes.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compat.autocast import disable_autocast
from ..mining import RoITargets, SamplingStrategy, assign_targets, pad_rois, select_class_deltas, select_rois
from ..models import TunedFastRCNN
from ..models.head_losses import decode_deltas
from ..models.scoring import Scorer, convert_to_rois, predict_rois
from ..ops import select_greedy
from ..ops.constants import copy_to_device
from ..ops.cuda.convolution import BucketedConvolutions
from ..utils.boxes import compute_overlaps
from ..utils.errors import UserError
from .label_errors import ImageScores

_MINING = SamplingStrategy(num=64, iou_thr=0.7)  # the paper's
_MIN_SCORE, _PAIR_COUNT, _SUPPORT_IOU = 0.005, 2000, 0.5  # of the (RoI, class) pairs that are kept


@dataclass
class PassResult:
    """One image's scores and losses. The losses are those of a cascade's first stage."""

    scores: ImageScores
    mined_loss: float  # the mean of the RoIs that the paper's algorithm selects
    class_loss: float  # summed over the proposals
    box_loss: float
    proposal_count: int


def _build_scorers(model: Any) -> list[Scorer]:
    if not hasattr(getattr(model, 'roi_head', None), '_bbox_forward'):
        raise UserError(f'scoring RoIs needs a two-stage detector, and this is a {type(model).__name__}')
    scorers = []
    for stage in range(getattr(model.roi_head, 'num_stages', 1)):
        model.roi_head.current_stage = stage
        scorers.append(Scorer(model.roi_head))
    return scorers


class RoIPass:
    """Scores images with a two-stage detector in eval mode. ``ignored_labels`` are classes that it never reports."""

    def __init__(self, model: Any, ignored_labels: tuple[int, ...] = ()) -> None:
        self.model, self.scorers = model, _build_scorers(model)
        self.class_count, self.ignored_labels = self.scorers[0].head.num_classes, list(ignored_labels)
        settings = model.roi_head.test_cfg
        self.iou_thr, self.detection_limit = (
            settings['nms'].get('iou_threshold', 0.5),
            max(100, settings['max_per_img']),
        )

    def _extract(self, image: Tensor, samples: list) -> tuple[Any, Tensor]:
        """Return the features and the proposals, as testing computes them."""
        model, sample = self.model, samples[0]
        if isinstance(model, TunedFastRCNN):
            with BucketedConvolutions() if image.is_cuda else nullcontext():
                return model.extract_feat(
                    image[..., : sample.img_shape[0], : sample.img_shape[1]]
                ), sample.proposals.bboxes
        feats = model.extract_feat(image)
        return feats, (
            model.rpn_head.predict(feats, samples, rescale=False)[0] if model.with_rpn else sample.proposals
        ).bboxes

    def _run_stages(
        self, feats: Any, targets: RoITargets, limits: Tensor
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        """Return (R, C) probabilities averaged over the stages, the last stage's (R, C, 4) boxes, and the losses."""
        boxes, probabilities = targets.boxes[0], list[Tensor]()
        for scorer in self.scorers:
            logits, deltas = predict_rois(scorer.roi_head, scorer.bind_forward(feats), convert_to_rois(boxes[None]))
            with disable_autocast(logits.device):
                if not probabilities:
                    own_deltas = None if deltas is None else select_class_deltas(deltas, targets.labels[0])[None]
                    losses = scorer.apply_losses(logits[None], own_deltas, targets)
                probabilities.append(scorer.compute_probabilities(logits))
                regressed = boxes[:, None]
                if deltas is not None:
                    regressed = decode_deltas(scorer.head, regressed, deltas.unflatten(1, (-1, 4)))
                regressed = torch.minimum(regressed.clamp(min=0), limits).expand(-1, self.class_count, -1)
                boxes = select_class_deltas(regressed.flatten(1), probabilities[-1].argmax(1))
        return torch.stack(probabilities).mean(0), regressed, losses

    @torch.no_grad()
    def score_image(self, item: dict, instances: list[dict]) -> PassResult:
        """Score an output of the test pipeline. ``instances`` are its annotations, in the original image's pixels."""
        batch = self.model.data_preprocessor(dict(inputs=[item['inputs']], data_samples=[item['data_samples']]))
        image, [sample], device = batch['inputs'], batch['data_samples'], batch['inputs'].device
        all_boxes = np.array([instance['bbox'] for instance in instances], np.float32).reshape(-1, 4)
        all_labels = np.array([instance['bbox_label'] for instance in instances], np.int64)
        is_object = np.array([not instance.get('ignore_flag') for instance in instances], bool) & (
            all_labels < self.class_count
        )
        scale, limits = copy_to_device([tuple(sample.scale_factor) * 2, tuple(sample.img_shape[1::-1]) * 2], device)
        gt_boxes, regions = (torch.from_numpy(all_boxes[mask]).to(device) * scale for mask in (is_object, ~is_object))
        gt_labels, count = torch.from_numpy(all_labels[is_object]).to(device), len(gt_boxes)
        with getattr(self.model, 'autocast', nullcontext)(device):
            feats, proposals = self._extract(image, [sample])
            rois = pad_rois([(proposals.float(), gt_boxes, gt_labels, regions)])
            used = slice(max(1, count + len(proposals)))
            rois = rois._replace(boxes=rois.boxes[:, used], box_kinds=rois.box_kinds[:, used])
            targets = assign_targets(rois, self.class_count, self.scorers[0].encode)
            probabilities, regressed, (class_losses, box_losses) = self._run_stages(feats, targets, limits)
        mined = select_rois(targets, class_losses + box_losses, _MINING)[0]
        mined_loss = ((class_losses + box_losses)[0, mined] * (mined >= 0)).sum() / (mined >= 0).sum().clamp(min=1)
        sums = [mined_loss, class_losses[0, count:].sum(), box_losses[0, count:].sum(), targets.valid[0, count:].sum()]
        probabilities[:, self.ignored_labels] = 0
        probabilities[count + len(proposals) :] = 0  # the padding of an image with no RoI
        arrays = self._reduce(probabilities, regressed / scale, gt_boxes / scale, gt_labels)
        annotations = all_boxes[is_object], all_labels[is_object], all_boxes[~is_object]
        scores = ImageScores(*annotations, *arrays, long_side=max(sample.ori_shape[:2]))
        *losses, proposal_count = torch.stack(sums).tolist()
        return PassResult(scores, *losses, int(proposal_count))  # type: ignore[call-arg, arg-type]

    def _reduce(
        self, probabilities: Tensor, regressed: Tensor, gt_boxes: Tensor, gt_labels: Tensor
    ) -> list[np.ndarray]:
        """Return the model's fields of ``ImageScores``. Detections come from the proposals alone, as in testing."""
        count = len(gt_boxes)
        scores, pairs = probabilities.flatten().topk(min(_PAIR_COUNT, probabilities.numel()))
        boxes, labels = regressed.flatten(0, 1)[pairs], pairs % self.class_count
        near_scores = (compute_overlaps(gt_boxes, boxes)[0] >= _SUPPORT_IOU) * scores
        support = probabilities[:count].scatter_reduce(1, labels.expand(count, -1), near_scores, 'amax')
        scores = scores.masked_fill((scores < _MIN_SCORE) | (pairs < count * self.class_count), -torch.inf)
        [kept] = select_greedy(boxes[None], scores[None], self.detection_limit, self.iou_thr, labels=labels[None])
        kept, gt_regressed = kept[kept >= 0], select_class_deltas(regressed[:count].flatten(1), gt_labels)
        return [
            t.cpu().numpy()
            for t in (probabilities[:count], gt_regressed, support, boxes[kept], scores[kept], labels[kept])
        ]
