"""Finding label errors by comparing one image's labels with a model's scores. Auditing and training both use it.

Shapes: G labels, D detections, C classes. Boxes are in the original image's pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit

from ..utils.boxes import INSIDE_IGNORED, compute_overlaps

KINDS = 'missing', 'wrong_class', 'bad_location', 'spurious'
# Each kind's logistic model, as a bias and weights. They are fitted to the simulated errors of `study --audit --val`.
_MODELS: dict[str, tuple[float, dict[str, float]]] = dict(
    missing=(-2.43, dict(detection=1.33, own_label_iou=-6.45, other_label_iou=-5.05, better_detection_iou=-1.69)),
    wrong_class=(-5.61, dict(other_class=1.08, own_class=-1.24)),
    bad_location=(3.02, dict(regressed_iou=-9.06, detection_shift=2.28)),
    spurious=(-3.52, dict(any_support=-0.52, size=2.3, detection=-0.86, other_class=-0.33, detection_iou=-3.13)),
)
_INSIDE_LABEL, _DUPLICATE_IOU, _MATCH_IOU = 0.9, 0.5, 0.3


@dataclass
class ImageScores:
    """A model's scores on one image."""

    gt_boxes: np.ndarray  # (G, 4)
    gt_labels: np.ndarray  # (G,)
    ignore_boxes: np.ndarray  # crowds, difficult objects, and objects of classes that the model lacks
    gt_probabilities: np.ndarray  # (G, C) of each labelled box as an RoI
    gt_regressed: np.ndarray  # (G, 4) where the model moves that RoI
    gt_support: np.ndarray  # (G, C) the highest probability of any RoI that is regressed onto the labelled box
    boxes: np.ndarray  # (D, 4) detections after NMS, in descending order of score
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    long_side: float = field(default=1, kw_only=True)  # of the image; only the kind 'spurious' reads it


@dataclass
class LabelError:
    """A likely error and its fix: add ``suggested_box``, relabel, move to ``suggested_box``, or delete."""

    kind: str
    score: float
    box: list[float]  # the existing label's or, if it is missing, the suggested one
    label: int | None
    predicted_label: int | None  # None if it is spurious
    suggested_box: list[float] | None


def _compute_logit(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(1e-3, 1 - 1e-3))


def _compute_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.nan_to_num(compute_overlaps(boxes, others))


def compute_detection_features(image: ImageScores) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each detection's features, and whether it is in an ignore region, part of a labelled object or a duplicate."""
    iou, inside_fraction = _compute_overlaps(image.boxes, image.gt_boxes)
    is_same_class = image.labels[:, None] == image.gt_labels
    features = dict(
        detection=_compute_logit(image.scores),
        own_label_iou=(iou * is_same_class).max(1, initial=0),
        other_label_iou=(iou * ~is_same_class).max(1, initial=0) ** 2,
        better_detection_iou=np.tril(_compute_overlaps(image.boxes, image.boxes)[0], -1).max(1, initial=0),
    )
    is_ignored = (_compute_overlaps(image.boxes, image.ignore_boxes)[1] > INSIDE_IGNORED).any(1)
    is_part = (inside_fraction * is_same_class > _INSIDE_LABEL).any(1)
    is_duplicate = np.maximum(features['better_detection_iou'], features['own_label_iou']) > _DUPLICATE_IOU
    return features, is_ignored | is_part | is_duplicate


def compute_label_features(image: ImageScores) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Return each label's features, its most likely other class, and its most likely box."""
    boxes, rows = image.gt_boxes, np.arange(len(image.gt_boxes))
    is_own = image.gt_labels[:, None] == np.arange(image.gt_probabilities.shape[1])
    # The score for a class is discounted where a label of that class overlaps, as a rider overlaps a horse.
    neighbor_iou = np.zeros(is_own.shape)
    np.maximum.at(neighbor_iou.T, image.gt_labels, _compute_overlaps(boxes, boxes)[0])
    class_weights = (1 - 2 * neighbor_iou).clip(0) * ~is_own
    others = image.gt_probabilities * class_weights
    regressed_iou = _compute_overlaps(boxes[:, None], image.gt_regressed[:, None])[0][:, 0, 0]
    # A label's detection is the best of its class that overlaps it more than any other label. The last row is for none.
    iou = _compute_overlaps(image.boxes, boxes)[0] * (image.labels[:, None] == image.gt_labels)
    is_match = (iou >= _MATCH_IOU) & (iou == iou.max(1, initial=0, keepdims=True))
    matches = np.vstack([is_match, np.ones(len(boxes), bool)]).argmax(0)
    scores, detection_iou = np.append(image.scores, 0)[matches], np.vstack([iou, regressed_iou])[matches, rows]
    features = dict(
        own_class=_compute_logit(image.gt_probabilities[rows, image.gt_labels]),
        other_class=_compute_logit(others.max(1)),
        any_support=_compute_logit((image.gt_support * np.maximum(class_weights, is_own)).max(1)),
        regressed_iou=regressed_iou,
        detection=_compute_logit(scores),
        detection_iou=detection_iou,
        detection_shift=scores * ((0.8 - detection_iou) / 0.2).clip(0, 1),
        size=np.log((boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1) / image.long_side**2) / 2,
    )
    is_detected = (scores >= 0.5) & (detection_iou < regressed_iou)
    best_boxes = np.where(is_detected[:, None], np.vstack([image.boxes, np.zeros(4)])[matches], image.gt_regressed)
    return features, np.where(is_own, -1, others).argmax(1), best_boxes


def _score_kind(kind: str, features: dict[str, np.ndarray]) -> np.ndarray:
    bias, weights = _MODELS[kind]
    return expit(bias + sum(weight * features[name] for name, weight in weights.items()))


def find_label_errors(image: ImageScores, min_score: float, kinds: Sequence[str] = KINDS) -> list[LabelError]:
    """Return the errors of some ``kinds`` with a score of at least ``min_score``. A label gets only its likeliest kind."""
    errors = []
    if 'missing' in kinds:
        features, is_excluded = compute_detection_features(image)
        scores = _score_kind('missing', features) * ~is_excluded
        for index in np.flatnonzero(scores >= min_score):
            box = image.boxes[index].tolist()
            errors.append(LabelError('missing', float(scores[index]), box, None, int(image.labels[index]), box))
    features, other_labels, best_boxes = compute_label_features(image)
    label_kinds = [
        kind for kind in kinds if kind != 'missing' and (kind != 'wrong_class' or image.gt_support.shape[1] > 1)
    ]
    scores = np.array([np.zeros(len(best_boxes)), *(_score_kind(kind, features) for kind in label_kinds)])
    for index in np.flatnonzero(scores.max(0) >= min_score):
        kind, label = label_kinds[scores[1:, index].argmax()], int(image.gt_labels[index])
        predicted_label = dict(wrong_class=int(other_labels[index]), bad_location=label).get(kind)
        suggested_box = best_boxes[index].tolist() if kind == 'bad_location' else None
        box = image.gt_boxes[index].tolist()
        errors.append(LabelError(kind, float(scores[:, index].max()), box, label, predicted_label, suggested_box))
    return errors
