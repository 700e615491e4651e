"""Simulated label errors, and the scoring of a ranking against them."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...analysis.label_errors import KINDS
from ...data.annotations.records import Annotations, Box, Record
from ...utils.boxes import compute_overlaps

FRACTION_PER_KIND, HIT_IOU = 0.05, 0.3
_SHIFT_IOU, _SHIFT_STD, _MAX_ATTEMPTS = (0.4, 0.7), 0.15, 1000


class Region(NamedTuple):
    """A simulated error or, with a score, a reported one. Its box is the wrong label's, or the deleted one's."""

    image: str
    kind: str
    box: Sequence[float]
    score: float = 0


def _shift_box(box: Box, record: Record, rng: np.random.Generator) -> list[float]:
    """Move and resize a box at random, to an IoU within ``_SHIFT_IOU``."""
    original = np.array(box.bbox)
    sizes, (noise, scales) = original[2:] - original[:2], rng.normal(0, _SHIFT_STD, (2, _MAX_ATTEMPTS, 2))
    centers, halves = original[:2] + sizes * (0.5 + noise), sizes * (1 + scales) / 2
    shifted = np.hstack([centers - halves, centers + halves]).clip(0, [record.width, record.height] * 2)
    iou = compute_overlaps(shifted, original[None])[0][:, 0]
    return shifted[((iou >= _SHIFT_IOU[0]) & (iou <= _SHIFT_IOU[1])).argmax()].round(1).tolist()


def corrupt_labels(data: Annotations, seed: int = 0) -> tuple[Annotations, list[Region]]:
    """Return a copy in which 5% of the objects each are deleted, relabelled, shifted, or also pasted onto another image."""
    data, rng, errors = copy.deepcopy(data), np.random.default_rng(seed), []
    objects = [(record, box) for record in data.records for box in record.boxes if not box.ignore]
    count = round(FRACTION_PER_KIND * len(objects))
    for position, index in enumerate(rng.permutation(len(objects))[: len(KINDS) * count]):
        (record, box), kind = objects[index], KINDS[position // count]
        if kind == 'missing':
            record.boxes = [other for other in record.boxes if other is not box]
        elif kind == 'wrong_class':
            box.label = int(box.label + rng.integers(1, len(data.classes))) % len(data.classes)
        elif kind == 'bad_location':
            box.bbox = _shift_box(box, record, rng)
        else:
            relative, record = (
                np.divide(box.bbox, [record.width, record.height] * 2),
                data.records[rng.integers(len(data.records))],
            )
            box = Box(box.name, (relative * ([record.width, record.height] * 2)).round(1).tolist(), label=box.label)
            record.boxes.append(box)
        errors.append(Region(str(record.path), kind, box.bbox))
    return data, errors


@dataclass
class Ranking:
    """Reported errors, each with the index of the simulated one that it overlaps most, or -1."""

    scores: np.ndarray
    kinds: np.ndarray
    matches: np.ndarray
    error_kinds: np.ndarray  # of the simulated errors

    @classmethod
    def from_regions(cls, reported: Sequence[Region], errors: Sequence[Region]) -> 'Ranking':
        """Match at ``HIT_IOU``."""
        by_image, matches = defaultdict(list), np.full(len(reported), -1)
        for index, error in enumerate(errors):
            by_image[error.image].append(index)
        for position, region in enumerate(reported):
            if indices := by_image.get(region.image):
                [iou] = compute_overlaps(np.array([region.box]), np.array([errors[index].box for index in indices]))[0]
                matches[position] = indices[iou.argmax()] if iou.max() >= HIT_IOU else -1
        kinds, error_kinds = (np.array([region.kind for region in group], str) for group in (reported, errors))
        return cls(np.array([region.score for region in reported]), kinds, matches, error_kinds)

    def evaluate(self, kinds: Sequence[str] = KINDS, top: int = 100) -> dict[str, float]:
        """Score the reports of some ``kinds`` against the errors of those kinds. Each error counts once.

        A report that lies on an error of another kind counts neither way.
        """
        is_counted = np.isin(self.error_kinds, kinds)
        order = np.argsort(-self.scores, kind='stable')
        matches = self.matches[order[np.isin(self.kinds[order], kinds)]]
        matches = matches[(matches < 0) | is_counted[matches]]
        hits = np.zeros(len(matches), bool)
        hits[np.unique(matches, return_index=True)[1]] = True
        hits &= matches >= 0
        ranks, hit_counts, total = np.arange(1, len(hits) + 1), hits.cumsum(), max(1, int(is_counted.sum()))
        return dict(
            ap=float((hit_counts / ranks) @ hits / total),
            f1=float((2 * hit_counts / (ranks + total)).max(initial=0)),
            top_precision=float(hits[:top].sum() / top),
        )
