"""Comparing groups of runs on the same images, with intervals that cover both the seeds and the images.

The variance of a difference is the sum of the variance between seeds (Welch) and the variance under resampling the
images (a bootstrap, with the same resamples for every run). Counts are compared as logarithms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from .matching import Matches

DEFAULT_RECALLS = 0.5, 0.7
CONFIDENCE = 0.95
_RECALL_STEPS, _RESAMPLE_COUNT, _MAX_ELEMENTS = 11, 200, 2**22
_REACH_MARGIN = 0.9  # of the recall that every run reaches, so that resamples reach it too


class RunScores(NamedTuple):
    """One run's metrics: first on the images as they are, then on each resample."""

    ap50: np.ndarray  # in percent, the mean over classes of the area under the interpolated curve
    false_positives: np.ndarray  # summed over classes, and averaged over each class's recalls
    false_positives_at_half: np.ndarray  # at score 0.5


@dataclass
class Difference:
    """A variant against the baseline: a difference in points, or a ratio of counts."""

    estimate: float
    interval: tuple[float, float] | None  # None with one seed
    verdict: str  # 'better', 'worse', 'noise' or 'one seed'


def choose_recalls(runs: Sequence[Matches], bounds: Sequence[float] = DEFAULT_RECALLS) -> np.ndarray:
    """Return (C, steps) recalls within ``bounds``, scaled down for each class that some run does not find enough of."""
    class_count = len(runs[0].classes)
    true_counts = np.min([np.bincount(run.labels[run.is_true], minlength=class_count) for run in runs], 0)
    reach = true_counts / np.bincount(runs[0].gt_labels, minlength=class_count).clip(1)
    scales = np.minimum(1, np.maximum(_REACH_MARGIN, bounds[1]) * reach / bounds[1])
    return scales[:, None] * np.linspace(bounds[0], bounds[1], _RECALL_STEPS)


def draw_image_weights(image_count: int) -> np.ndarray:
    """Return (1 + resamples, I) counts of each image. The first row is all ones."""
    resamples = np.random.default_rng(0).multinomial(image_count, [1 / image_count] * image_count, _RESAMPLE_COUNT)
    return np.concatenate([np.ones((1, image_count)), resamples]).astype(np.float32)


def _score_class(
    weights: np.ndarray, is_true: np.ndarray, object_counts: np.ndarray, recalls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the AP and the mean false positives for each row of (B, D) detection ``weights``."""
    true_weights, false_counts = weights[:, is_true], (weights * ~is_true).cumsum(1)[:, is_true]
    true_counts = true_weights.cumsum(1)
    precisions = true_counts / (true_counts + false_counts).clip(1)
    area = (np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1] * true_weights).sum(1)
    indices = np.array(
        [np.searchsorted(row, recalls * n - 1e-4) for row, n in zip(true_counts, object_counts, strict=True)]
    )
    at_recalls = np.take_along_axis(false_counts, indices.clip(max=true_counts.shape[1] - 1), 1)
    return area / object_counts.clip(1), at_recalls.mean(1) * recalls.any()


def score_run(run: Matches, recalls: np.ndarray, image_weights: np.ndarray) -> RunScores:
    """Score a run under each row of ``image_weights``."""
    ap_sum, class_count, false_positives = np.zeros((3, len(image_weights)))
    for label in np.unique(run.gt_labels):
        object_counts = image_weights[:, run.gt_image_indices[run.gt_labels == label]].sum(1)
        class_count += object_counts > 0
        image_indices, is_true = run.image_indices[run.labels == label], run.is_true[run.labels == label]
        step = max(1, _MAX_ELEMENTS // max(len(is_true), 1))
        for start in range(0, len(image_weights) if is_true.any() else 0, step):
            rows = slice(start, start + step)
            ap, count = _score_class(image_weights[rows, image_indices], is_true, object_counts[rows], recalls[label])
            ap_sum[rows] += ap
            false_positives[rows] += count
    per_image = np.bincount(run.image_indices[~run.is_true & (run.scores >= 0.5)], minlength=image_weights.shape[1])
    return RunScores(100 * ap_sum / class_count.clip(1), false_positives, image_weights @ per_image)


def compare_scores(baseline: np.ndarray, variant: np.ndarray, is_count: bool) -> Difference:
    """Compare two (seeds, 1 + resamples) arrays of one metric. A lower count is better, and a higher AP."""
    groups = [np.log(group + 0.5) if is_count else group for group in (baseline, variant)]
    estimate, *resampled = groups[1].mean(0) - groups[0].mean(0)
    convert = np.exp if is_count else float
    if min(map(len, groups)) < 2:
        return Difference(float(convert(estimate)), None, 'one seed')
    variances = (
        np.array([*(group[:, 0].var(ddof=1) / len(group) for group in groups), np.var(resampled, ddof=1)]) + 1e-12
    )
    degrees = variances.sum() ** 2 / (variances**2 / [len(baseline) - 1, len(variant) - 1, len(resampled) - 1]).sum()
    margin = stats.t.ppf((1 + CONFIDENCE) / 2, degrees) * np.sqrt(variances.sum())
    verdict = 'noise' if abs(estimate) <= margin else 'better' if (estimate < 0) == is_count else 'worse'
    return Difference(
        float(convert(estimate)), (float(convert(estimate - margin)), float(convert(estimate + margin))), verdict
    )


@dataclass
class Comparison:
    """The scores of each variant's runs. All runs have the same images."""

    runs: Mapping[str, Sequence[Matches]]
    recalls: np.ndarray  # (C, steps)
    scores: dict[str, RunScores]  # each array is (seeds, 1 + resamples)

    @classmethod
    def from_runs(
        cls, runs: Mapping[str, Sequence[Matches]], recall_bounds: Sequence[float] = DEFAULT_RECALLS
    ) -> 'Comparison':
        """Score all runs."""
        all_runs = [run for group in runs.values() for run in group]
        recalls, weights = choose_recalls(all_runs, recall_bounds), draw_image_weights(len(all_runs[0].image_paths))
        scores = {
            name: RunScores(*np.stack([score_run(run, recalls, weights) for run in group], 1))
            for name, group in runs.items()
        }
        return cls(runs, recalls, scores)

    def compare(self, baseline: str, variant: str) -> dict[str, Difference]:
        """Return the difference in each metric of ``RunScores``."""
        pairs = zip(RunScores._fields, self.scores[baseline], self.scores[variant], strict=True)
        return {metric: compare_scores(one, other, metric != 'ap50') for metric, one, other in pairs}
