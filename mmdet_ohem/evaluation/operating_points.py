"""Precision, recall and false positives per image as functions of the score threshold."""

from dataclasses import asdict, dataclass

import numpy as np

from .matching import Matches

RECALLS = 0.5, 0.6, 0.7, 0.8, 0.9
SCORES = 0.3, 0.5, 0.7, 0.9
_MAX_PRINTED_CLASSES = 10  # with more, only each class's first point is printed


@dataclass
class OperatingPoint:
    """The result of keeping the detections with a score of at least ``threshold``. None means undefined."""

    threshold: float
    precision: float | None
    recall: float | None
    false_positives_per_image: float
    true_positives: int
    false_positives: int


class Curve:
    """The counts at each distinct score of one class or, for a ``label`` of None, of all classes together."""

    def __init__(self, matches: Matches, label: int | None) -> None:
        selected = slice(None) if label is None else matches.labels == label
        scores, is_true = matches.scores[selected], matches.is_true[selected]
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # a threshold cannot separate equal scores
        self.thresholds, self.true_counts = scores[ends].astype(float), is_true.cumsum()[ends]
        self.false_counts = ends + 1 - self.true_counts
        self.precisions = self.true_counts / (ends + 1)
        self.object_count = len(matches.gt_labels) if label is None else int((matches.gt_labels == label).sum())
        self.image_count = len(matches.image_paths)

    def compute_point(self, threshold: float) -> OperatingPoint:
        """Return the point at any threshold."""
        index = int(np.searchsorted(-self.thresholds, -threshold, 'right')) - 1
        true_count, false_count = (
            (int(self.true_counts[index]), int(self.false_counts[index])) if index >= 0 else (0, 0)
        )
        precision = true_count / (true_count + false_count) if index >= 0 else None
        recall = true_count / self.object_count if self.object_count else None
        return OperatingPoint(
            float(threshold), precision, recall, false_count / self.image_count, true_count, false_count
        )

    def find_best_f1(self) -> OperatingPoint | None:
        """Return the point with the highest F1, or None if there is no true positive."""
        if not self.true_counts.any():
            return None
        f1 = self.true_counts / (self.true_counts + self.false_counts + self.object_count)
        return self.compute_point(self.thresholds[f1.argmax()])

    def find_recall(self, recall: float) -> OperatingPoint | None:
        """Return the point with the highest threshold that reaches ``recall``, or None."""
        index = np.searchsorted(self.true_counts, max(recall * self.object_count - 1e-9, 1))
        return self.compute_point(self.thresholds[index]) if index < len(self.thresholds) else None

    def compute_front(self) -> list[list[float]]:
        """Return [threshold, precision, recall] of each point that none exceeds in both, by descending threshold."""
        indices = np.flatnonzero(np.diff(self.true_counts, prepend=0))
        precisions = self.precisions[indices]
        indices = indices[precisions > np.append(np.maximum.accumulate(precisions[::-1])[::-1][1:], 0)[: len(indices)]]
        recalls = self.true_counts[indices] / max(self.object_count, 1)
        return np.column_stack([self.thresholds[indices], self.precisions[indices], recalls]).tolist()


def _summarize_curve(curve: Curve) -> dict:
    points = {}
    if curve.object_count:
        points = {'best F1': curve.find_best_f1()} | {f'recall {r}': curve.find_recall(r) for r in RECALLS}
    points |= {f'score {score}': curve.compute_point(score) for score in SCORES}
    return dict(
        objects=curve.object_count,
        points={name: point and asdict(point) for name, point in points.items()},
        front=curve.compute_front(),
    )


def compute_operating_points(matches: Matches) -> dict:
    """Return the entries ``images``, ``all`` and ``classes`` of an operating point file."""
    by_class = {str(name): _summarize_curve(Curve(matches, label)) for label, name in enumerate(matches.classes)}
    return dict(images=len(matches.image_paths), all=_summarize_curve(Curve(matches, None)), classes=by_class)


def format_operating_points(summary: dict) -> str:
    """Return a table for the console."""
    classes, width = summary['classes'], max(map(len, ['(all)', *summary['classes']]))
    lines = [f'{"class":<{width}}  point       threshold  precision     recall   FP/image']
    for name, entry in [*classes.items(), *[('(all)', summary['all'])] * (len(classes) > 1)]:
        names = [key for key in entry['points'] if not entry['objects'] or not key.startswith('score')]
        if len(classes) > _MAX_PRINTED_CLASSES and entry is not summary['all']:
            names = ['best F1' if entry['objects'] else 'score 0.5']
        for key in names:
            values = list((entry['points'][key] or {}).values())[:4]
            cells = ''.join(f'{"-" if value is None else f"{value:.3f}":>11}' for value in values)
            lines.append(f'{name:<{width}}  {key:<10}{cells or "  not reached"}')
    return '\n'.join(lines)
