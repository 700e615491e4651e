"""The OHEM sampler: its options, its batched entry point, and the adapter for upstream RoI heads."""

import difflib
import logging
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.task_modules import AssignResult, SamplingResult
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch import Tensor

from ..compat.callers import find_calling_objects, find_calling_sample
from ..data.collate import PaddedBatch
from ..mining import RoITargets, SamplingStrategy, add_random_rois, select_rois
from ..ops import mark_ignored_pairs
from ..utils.boxes import compute_overlaps
from ..utils.errors import NonFiniteLossError, UserError
from .assigner import FastRCNNAssigner
from .scoring import CHUNK_SIZE, Scorer
from .screening import Mined, Screen, ScreenOptions, mine_exactly

_OPTIONS = (
    'num', 'iou_thr', 'class_agnostic', 'add_gt_as_proposals', 'pos_fraction', 'neg_pos_ub', 'chunk_size', 'screen',
    'random_foreground', 'random_background', 'hard_fraction',
)  # fmt: skip
_RPN_HARD_FRACTION = _DEFAULT_POS_FRACTION = 0.25


class MinedTensors(NamedTuple):
    """What the mining log needs of N images, on their device and with no graph."""

    boxes: Tensor  # (N, R, 4)
    labels: Tensor  # (N, R)
    valid: Tensor  # (N, R)
    losses: Tensor  # (N, R)
    indices: Tensor  # (N, K) hardest first, with -1 in unused slots
    logits: Tensor  # (N, K, C + 1) of the selected RoIs
    gt_boxes: Tensor  # (N, G, 4)
    gt_labels: Tensor  # (N, G) negative for padding and ignore regions


class MiningRecord(NamedTuple):
    """One call of the sampler."""

    metainfo: Sequence[dict]  # of each image
    agreements: dict[int, float]
    tensors: MinedTensors


def _reject_unknown(given: Sequence[str], known: Sequence[str], where: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f'did you mean {close[0]!r}?' if close else f'its options are {", ".join(known)}'
            raise UserError(f'{where} has no option {name!r}; {hint}')


def _check_options(kind: Any, in_range: Callable[[Any], bool] | None, expected: str, **options: object) -> None:
    for name, value in options.items():
        if not isinstance(value, kind) or (in_range and value is not None and not in_range(value)):
            raise UserError(f'OHEMNMSSampler: {name} must be {expected}, got {value!r}')


@TASK_UTILS.register_module()
class OHEMNMSSampler:
    """Online Hard Example Mining (Shrivastava, Gupta and Girshick, CVPR 2016).

    Scores every RoI by class plus box loss with the head in eval mode, drops
    near-duplicates, and keeps the hardest. Ties go to the lower index.

    Args:
        num: RoIs per image. With fewer survivors there is no refill.
        iou_thr: An RoI is dropped at this IoU or more with a harder one. None turns NMS off.
        class_agnostic: False suppresses only within an assigned label.
        add_gt_as_proposals: Whether ground-truth boxes are candidates too.
        pos_fraction: If set, at most this fraction of ``num`` is foreground.
        neg_pos_ub: If not negative, at most this many background RoIs for each foreground one.
        chunk_size: RoIs scored at a time. It bounds memory and does not change the selection.
        screen: True, or a dict of ``ScreenOptions``, for approximate mining with a shortlist.
        random_foreground, random_background: The numbers of RoIs drawn at random from the other
            candidates, on top of ``num``. Not in the paper: short runs learn sooner, and scores stay meaningful.
        hard_fraction: The fraction of ``num`` that is mined. The rest is random, with ``pos_fraction`` of it (0.25
            if None) foreground. The default is 1, the paper's algorithm, but 0.25 in a detector with an RPN, where
            foreground can outrank all background on a crowded image.
        context: The RoI head, which passes itself.
        pos_sampler, neg_sampler: Libra R-CNN's config hands these down. Mining replaces them.
    """

    def __init__(
        self,
        num: int = 64,
        iou_thr: float | None = 0.7,
        class_agnostic: bool = True,
        add_gt_as_proposals: bool = True,
        pos_fraction: float | None = None,
        neg_pos_ub: float = -1,
        chunk_size: int = CHUNK_SIZE,
        screen: bool | dict | None = None,
        random_foreground: int = 0,
        random_background: int = 0,
        hard_fraction: float | None = None,
        context: Any = None,
        pos_sampler: dict | None = None,
        neg_sampler: dict | None = None,
        **unknown: Any,
    ) -> None:
        _reject_unknown(list(unknown), _OPTIONS, 'OHEMNMSSampler')
        _check_options(int, lambda n: n > 0, 'a positive integer', num=num, chunk_size=chunk_size)
        _check_options(
            Real | None,
            lambda x: 0 < x <= 1,
            'in (0, 1] or None',
            iou_thr=iou_thr,
            pos_fraction=pos_fraction,
            hard_fraction=hard_fraction,
        )
        _check_options(Real, lambda x: x == -1 or x >= 0, '-1 or at least 0', neg_pos_ub=neg_pos_ub)
        _check_options(
            bool, None, 'True or False', class_agnostic=class_agnostic, add_gt_as_proposals=add_gt_as_proposals
        )
        _check_options(bool | dict | None, None, 'True, False or a dict', screen=screen)
        _check_options(
            int,
            lambda n: n >= 0,
            'an integer, at least 0',
            random_foreground=random_foreground,
            random_background=random_background,
        )
        callers = find_calling_objects()
        if context is None:  # some dense heads pass none
            context = next((caller for caller in callers if isinstance(caller, BaseDenseHead)), None)
        if hard_fraction is None:
            has_rpn = any(isinstance(caller, TwoStageDetector) and caller.with_rpn for caller in callers)
            hard_fraction = _RPN_HARD_FRACTION if has_rpn else 1
        hard_count = max(1, round(num * hard_fraction))
        foreground_count = int((num - hard_count) * (pos_fraction or _DEFAULT_POS_FRACTION))
        self.random_foreground = random_foreground + foreground_count
        self.random_background = random_background + num - hard_count - foreground_count
        self.strategy = SamplingStrategy(hard_count, iou_thr, class_agnostic, pos_fraction, neg_pos_ub)
        self.add_gt_as_proposals = add_gt_as_proposals
        self.scorer = Scorer(context, chunk_size)
        self._assigner_ignores = isinstance(getattr(context, 'bbox_assigner', None), FastRCNNAssigner)
        self.screen = None
        if screen not in (None, False):
            options = screen if isinstance(screen, dict) else {}
            _reject_unknown(list(options), [field.name for field in fields(ScreenOptions)], 'sampler.screen')
            self.screen = Screen(self.scorer.head, hard_count, ScreenOptions(**options))
        self.records: list[MiningRecord] | None = None  # a hook that will flush it puts a list here
        self._has_warned = False
        replaced = '; pos_sampler and neg_sampler are not used' if pos_sampler or neg_sampler else ''
        print_log(f'{self}{replaced}', logger='current')

    def __repr__(self) -> str:
        strategy = self.strategy
        scope = 'across labels' if strategy.class_agnostic else 'within each label'
        parts = [
            f'the {strategy.num} hardest RoIs per image by class + box loss',
            'no NMS' if strategy.iou_thr is None else f'NMS at IoU >= {strategy.iou_thr} {scope}',
            'no foreground limit'
            if strategy.pos_fraction is None
            else f'foreground limited to {strategy.max_foreground_count}',
            'no background limit'
            if strategy.neg_pos_ub < 0
            else f'background limited to {strategy.neg_pos_ub} x foreground',
            'exact' if not self.screen else 'screened' if self.screen.options.on_gpu else 'screened only on a CPU',
        ]
        if self.random_foreground or self.random_background:
            parts.append(
                f'plus {self.random_foreground} random foreground and {self.random_background} random background'
            )
        stage = f' (stage {self.scorer.stage["stage"]})' if self.scorer.stage else ''
        return f'OHEMNMSSampler{stage}: {", ".join(parts)}'

    def mine(self, targets: RoITargets, feats: Sequence[Tensor]) -> Mined:
        """Score all RoIs in a read-only pass, and select the hardest."""
        select = partial(select_rois, strategy=self.strategy)
        with self.scorer.read_only(targets.boxes.device):
            if self.screen is None or not self.screen.applies_on(targets.boxes.device):
                return mine_exactly(targets, self.scorer.bind_scoring(feats), select)
            images = []
            for index in range(len(targets.boxes)):
                image_targets = RoITargets(*(tensor[index, None] for tensor in targets))
                score = self.scorer.bind_scoring([level[index, None] for level in feats])
                images.append(self.screen.mine(image_targets, score, select))
        losses, logits, indices = map(torch.cat, zip(*((i.losses, i.logits, i.indices) for i in images), strict=True))
        agreements = {index: image.agreements[0] for index, image in enumerate(images) if image.agreements}
        return Mined(losses, logits, indices, agreements)

    def sample_batch(self, targets: RoITargets, feats: Sequence[Tensor], batch: PaddedBatch) -> Tensor:
        """Return the (N, K) indices of the RoIs to train on, with -1 in unused slots."""
        mined = self.mine(targets, feats)
        self._record(batch.metainfo, targets, mined, batch.rois.gt_boxes, batch.rois.gt_labels)
        return add_random_rois(targets, mined.indices, self.random_foreground, self.random_background)

    def sample(
        self, assign_result: AssignResult, pred_instances: InstanceData, gt_instances: InstanceData,
        feats: Sequence[Tensor] | None = None,
    ) -> SamplingResult:  # fmt: skip
        """Select one image's RoIs for an upstream RoI head. The ragged result costs one host synchronization."""
        if feats is None:
            raise UserError('this RoI head gives its sampler no features; change model.train_cfg.rcnn.sampler.type')
        sample = find_calling_sample(gt_instances)
        metainfo = {} if sample is None else sample.metainfo
        boxes, gt_boxes = get_box_tensor(pred_instances.priors), get_box_tensor(gt_instances.bboxes)
        regions = None if sample is None or self._assigner_ignores else sample.get('ignored_instances')
        if regions:  # upstream configs let their assigner label these RoIs as background
            ignored = mark_ignored_pairs(
                *compute_overlaps(boxes, get_box_tensor(regions.bboxes)), assign_result.gt_inds <= 0
            )
            assign_result.gt_inds = assign_result.gt_inds.masked_fill(ignored.any(1), -1)
        added_count = len(gt_boxes) if self.add_gt_as_proposals else 0
        if added_count:
            boxes = torch.cat([gt_boxes, boxes])
            assign_result.add_gt_(gt_instances.labels)
        is_gt = (torch.arange(len(boxes), device=boxes.device) < added_count).to(torch.uint8)
        if not len(boxes):
            return SamplingResult(is_gt.long(), is_gt.long(), boxes, gt_boxes, assign_result, is_gt)

        targets = self._convert_assignment(assign_result, boxes.float(), gt_boxes)
        with torch.random.fork_rng([boxes.device] if boxes.is_cuda else []):  # some heads draw numbers in eval mode
            mined = self.mine(targets, feats)
        if sample is not None:
            self._record([metainfo], targets, mined, gt_boxes[None], gt_instances.labels[None])
        indices = add_random_rois(targets, mined.indices, self.random_foreground, self.random_background)
        selected = targets.gather(indices)
        masks = selected.foreground, selected.valid, mined.losses < torch.inf
        foreground_count, count, finite_count = torch.stack([mask.sum() for mask in masks]).tolist()
        if finite_count < len(boxes):
            raise NonFiniteLossError(metainfo.get('img_path', 'an image'))
        self.check_proposal_count(len(boxes) - added_count)
        # Sorting by this key gives the foreground indices in ascending order, then the background ones.
        keys = torch.where(selected.valid, indices + len(boxes) * ~selected.foreground, 2 * len(boxes))
        indices = keys[0].sort().values[:count] % len(boxes)
        return SamplingResult(
            indices[:foreground_count], indices[foreground_count:], boxes, gt_boxes, assign_result, is_gt
        )

    def _convert_assignment(self, assign_result: AssignResult, boxes: Tensor, gt_boxes: Tensor) -> RoITargets:
        matches = assign_result.gt_inds
        foreground = matches > 0
        labels = torch.where(foreground, assign_result.labels, self.scorer.head.num_classes)
        box_targets = self.scorer.encode(boxes, gt_boxes[(matches - 1).clamp(min=0)]) if len(gt_boxes) else boxes
        return RoITargets(boxes[None], labels[None], box_targets[None], foreground[None], matches[None] >= 0)

    def _record(
        self, metainfo: Sequence[dict], targets: RoITargets, mined: Mined, gt_boxes: Tensor, gt_labels: Tensor
    ) -> None:
        if self.records is not None:
            logits = mined.logits.gather(1, mined.indices.clamp(min=0)[..., None].expand(-1, -1, mined.logits.shape[2]))
            tensors = MinedTensors(
                targets.boxes, targets.labels, targets.valid, mined.losses, mined.indices, logits, gt_boxes, gt_labels
            )
            self.records.append(MiningRecord(metainfo, mined.agreements, tensors))

    def check_proposal_count(self, proposal_count: int) -> None:
        """Warn, once, of an image with too few proposals to mine from."""
        if proposal_count <= self.strategy.num and not self._has_warned:
            self._has_warned = True
            print_log(
                f'OHEMNMSSampler: it mines {self.strategy.num} RoIs, and this image has only {proposal_count} proposals. '
                'If that holds for most images, lower sampler.num or raise rpn_proposal.max_per_img. A cascade stage '
                'gets only the RoIs that the previous stage selected.',
                logger='current',
                level=logging.WARNING,
            )


def find_ohem_samplers(model: Any) -> list[OHEMNMSSampler]:
    """Return a detector's OHEM samplers, one per stage."""
    samplers = getattr(getattr(getattr(model, 'module', model), 'roi_head', None), 'bbox_sampler', [])
    return [
        sampler
        for sampler in (samplers if isinstance(samplers, list) else [samplers])
        if isinstance(sampler, OHEMNMSSampler)
    ]
