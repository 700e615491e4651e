"""Running an RoI head's own layers and losses on padded RoIs.

Shapes: N images, R RoIs per image, M = N * R, C classes.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from mmdet.models.roi_heads import PISARoIHead, SingleRoIExtractor, StandardRoIHead
from mmdet.models.roi_heads.bbox_heads import DIIHead, MultiInstanceBBoxHead, SABLHead
from torch import Tensor

from ..compat.autocast import cast_weights_with_graph, disable_autocast
from ..compat.patching import replace_forward
from ..compat.roi_extractor import extract_without_sync
from ..mining import RoITargets, compute_roi_losses, select_class_deltas
from ..ops import find_unique_rois
from ..utils.errors import UserError
from .extractor import RoIPoolExtractor
from .head_losses import compute_box_losses, compute_class_losses, compute_class_terms, encode_targets

CHUNK_SIZE = 2048
Forward = Callable[[Tensor], dict]  # an RoI head's ``_bbox_forward`` as a function of (M, 5) RoIs


def pools_plainly(roi_head: Any) -> bool:
    """Return whether an RoI's outputs depend only on its corners as RoIPool quantizes them."""
    plain_forward = type(roi_head)._bbox_forward is StandardRoIHead._bbox_forward
    return plain_forward and isinstance(roi_head.bbox_roi_extractor, RoIPoolExtractor)


def convert_to_rois(boxes: Tensor) -> Tensor:
    """Flatten (N, R, 4) boxes into (M, 5) RoIs, each starting with its image index."""
    image_indices = torch.arange(len(boxes), dtype=boxes.dtype, device=boxes.device)
    return torch.cat([image_indices[:, None, None].expand(-1, boxes.shape[1], 1), boxes], 2).flatten(0, 1)


def predict_chunk(forward: Forward, rois: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return fp32 logits and deltas: (M, 4) of each RoI's label or, without ``labels``, those of all classes."""
    result = forward(rois)
    deltas = result['bbox_pred']
    if deltas is not None:
        deltas = (deltas if labels is None else select_class_deltas(deltas, labels)).float()
    return result['cls_score'].float(), deltas


def predict_rois(
    roi_head: Any, forward: Forward, rois: Tensor, labels: Tensor | None = None, chunk_size: int = CHUNK_SIZE
) -> tuple[Tensor, Tensor | None]:
    """Return ``predict_chunk``'s result for a head in eval mode, running at most ``chunk_size`` RoIs at a time."""
    inverse_indices: Tensor | slice = slice(None)
    if rois.is_cpu and pools_plainly(roi_head):  # on a GPU the data-dependent shape would synchronize
        unique_indices, inverse_indices = find_unique_rois(rois, roi_head.bbox_roi_extractor.spatial_scale, labels)
        rois, labels = rois[unique_indices], None if labels is None else labels[unique_indices]
    chunk_count = -(-len(rois) // chunk_size)
    label_chunks = [None] * chunk_count if labels is None else labels.tensor_split(chunk_count)
    logits, deltas = zip(
        *map(partial(predict_chunk, forward), rois.tensor_split(chunk_count), label_chunks), strict=True
    )
    return torch.cat(logits)[inverse_indices], None if deltas[0] is None else torch.cat(deltas)[inverse_indices]


class Scorer:
    """Computes per-RoI losses with one bbox head of an RoI head that is being built."""

    def __init__(self, roi_head: Any, chunk_size: int = CHUNK_SIZE) -> None:
        name = type(roi_head).__name__
        if not hasattr(roi_head, '_bbox_forward'):
            raise UserError(
                f'OHEMNMSSampler scores RoIs with a second stage, and {name} is an RPN or one-stage head. Restore '
                'model.train_cfg.rpn.sampler (or model.train_cfg.sampler), and set model.train_cfg.rcnn.sampler'
            )
        self.roi_head, self.chunk_size = roi_head, chunk_size
        arguments = inspect.signature(roi_head._bbox_forward).parameters
        # Read now: cascades set it while building each sampler, and SCNet never again.
        self.stage = {'stage': roi_head.current_stage} if 'stage' in arguments else {}
        self.extras = [argument for argument in arguments if argument.endswith('_feat')]
        self.head = roi_head.bbox_head[self.stage['stage']] if self.stage else roi_head.bbox_head
        if isinstance(roi_head, PISARoIHead) or isinstance(self.head, DIIHead | MultiInstanceBBoxHead | SABLHead):
            raise UserError(
                f'OHEMNMSSampler cannot work in {name} with {type(self.head).__name__}, which gives the sampler no '
                'features or has losses of another form. Change model.roi_head or model.train_cfg.rcnn.sampler.type'
            )
        if not self.head.with_cls:
            raise UserError('OHEMNMSSampler needs a classifier; set model.roi_head.bbox_head.with_cls=True')
        self._check_losses()

    def _check_losses(self) -> None:
        """Reject a class loss that returns only a total."""
        head = self.head
        channels = (
            head.loss_cls.get_cls_channels(head.num_classes) if head.custom_cls_channels else head.num_classes + 1
        )
        with self.read_only(torch.device('cpu')), torch.random.fork_rng([]):
            terms = compute_class_terms(head, torch.zeros(2, channels), torch.tensor([0, head.num_classes]))
        if any(term.ndim == 0 for term in terms):
            raise UserError(
                f'{type(head.loss_cls).__name__} gives no loss for each RoI, so OHEMNMSSampler has nothing to rank; '
                'change model.roi_head.bbox_head.loss_cls'
            )

    @contextmanager
    def read_only(self, device: torch.device) -> Iterator[None]:
        """Put the RoI head in eval mode with no graph, and restore each module's mode afterwards."""
        cast_weights_with_graph(self.roi_head, device)
        modes = [(module, module.training) for module in self.roi_head.modules()]
        try:
            with torch.no_grad(), ExitStack() as stack:
                self.roi_head.eval()
                for module, _ in modes:
                    if device.type != 'cpu' and type(module) is SingleRoIExtractor:
                        stack.enter_context(replace_forward(module, partial(extract_without_sync, module)))
                yield
        finally:
            for module, training in modes:
                if module.training != training:
                    module.training = training

    def bind_forward(self, feats: Sequence[Tensor]) -> Forward:
        """Return the head's forward pass on ``feats``."""
        extras = {}
        for name in self.extras:  # HTC and SCNet: semantic_feat is the second output of semantic_head, and so on
            branch = getattr(self.roi_head, name.removesuffix('_feat') + '_head', None)
            extras[name] = None if branch is None else branch(feats)[1]
        return lambda rois: self.roi_head._bbox_forward(x=feats, rois=rois, **self.stage, **extras)

    def encode(self, boxes: Tensor, gt_boxes: Tensor) -> Tensor:
        """Return the head's box targets."""
        return encode_targets(self.head, boxes, gt_boxes)

    def compute_losses(self, forward: Forward, targets: RoITargets) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (N, R) class and box losses and the (N, R, C + 1) logits. With no graph, RoIs run in chunks."""
        rois, labels = convert_to_rois(targets.boxes), targets.labels.flatten()
        if torch.is_grad_enabled() or self.head.training:
            logits, deltas = predict_chunk(forward, rois, labels)
        else:
            logits, deltas = predict_rois(self.roi_head, forward, rois, labels, self.chunk_size)
        logits = logits.unflatten(0, targets.labels.shape)
        deltas = None if deltas is None else deltas.unflatten(0, targets.labels.shape)
        return *self.apply_losses(logits, deltas, targets), logits

    def apply_losses(self, logits: Tensor, deltas: Tensor | None, targets: RoITargets) -> tuple[Tensor, Tensor]:
        """Return the (N, R) class and box losses of (N, R, C + 1) logits and (N, R, 4) deltas, in fp32."""
        losses = partial(compute_class_losses, self.head), partial(compute_box_losses, self.head)
        with disable_autocast(logits.device):
            return compute_roi_losses(logits, deltas, targets, *losses)

    def bind_scoring(self, feats: Sequence[Tensor]) -> Callable[[RoITargets], tuple[Tensor, Tensor]]:
        """Return the function from RoIs on ``feats`` to their (N, R) class plus box losses and their logits."""
        forward = self.bind_forward(feats)

        def score(targets: RoITargets) -> tuple[Tensor, Tensor]:
            class_losses, box_losses, logits = self.compute_losses(forward, targets)
            return class_losses + box_losses, logits

        return score

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Return (M, C) class probabilities, without background."""
        loss = self.head.loss_cls
        if self.head.custom_activation:
            scores = loss.get_activation(logits)
        else:
            scores = logits.sigmoid() if getattr(loss, 'use_sigmoid', False) else logits.softmax(1)
        return scores[:, : self.head.num_classes]
