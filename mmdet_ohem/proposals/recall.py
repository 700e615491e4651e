"""How well proposals cover the labelled objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..utils.boxes import compute_pixel_iou

COVERED = 0.5
_SIZES = {'small (under 32 px)': (0, 32), 'medium (32 to 96 px)': (32, 96), 'large (over 96 px)': (96, np.inf)}


@dataclass
class Coverage:
    """The best overlap of each of G objects among its image's first proposals, for each of B budgets."""

    best: np.ndarray  # (G, B)
    labels: np.ndarray  # (G,)
    sides: np.ndarray  # (G,) square root of the area
    boxes: np.ndarray  # (B,) mean number of proposals per image

    def _mean_over_classes(self, values: np.ndarray) -> np.ndarray:
        return np.mean([values[self.labels == label].mean(0) for label in np.unique(self.labels)], axis=0)

    @property
    def recall(self) -> np.ndarray:
        """The fraction of objects with IoU >= 0.5, averaged over classes."""
        return self._mean_over_classes(self.best >= COVERED)

    @property
    def mabo(self) -> np.ndarray:
        """The mean best overlap, averaged over classes."""
        return self._mean_over_classes(self.best)

    def describe_weak_groups(self, classes: Sequence[str], floor: float = 0.8, least: int = 10) -> list[str]:
        """Describe the classes and sizes, of at least ``least`` objects, whose recall is under ``floor``."""
        groups = {'all objects': np.ones(len(self.labels), bool)}
        groups |= {f'class {classes[label]}': self.labels == label for label in np.unique(self.labels)}
        groups |= {name: (self.sides >= low) & (self.sides < high) for name, (low, high) in _SIZES.items()}
        covered = {name: self.best[mask, -1] >= COVERED for name, mask in groups.items()}
        least = max(1, min(least, len(self.labels)))
        return [f'{name}: {c.sum()} of {len(c)}' for name, c in covered.items() if len(c) >= least and c.mean() < floor]


def measure_coverage(images: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], budgets: Sequence[int]) -> Coverage:
    """Measure coverage from each image's proposals, object boxes and labels."""
    best, labels, sides, counts = [], [], [], []
    for proposals, objects, object_labels in images:
        overlaps = compute_pixel_iou(objects, proposals[: max(budgets)])
        best.append(np.stack([overlaps[:, :budget].max(1, initial=0) for budget in budgets], axis=1))
        labels.append(object_labels)
        sides.append(np.sqrt((objects[:, 2:] - objects[:, :2]).prod(1)))
        counts.append(np.minimum(budgets, len(proposals)))
    return Coverage(np.concatenate(best), np.concatenate(labels), np.concatenate(sides), np.mean(counts, axis=0))
