"""The page of ``mmdet-ohem compare``."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from ..evaluation.comparison import Comparison
from ..evaluation.matching import IOU_THR, Matches
from ..evaluation.operating_points import Curve
from ..utils.boxes import compute_overlaps
from ..utils.drawing import COLORS, BoxStyle
from . import html
from .comparison_summary import BASELINE, MINING, build_table, describe_method, describe_verdict, is_mining_recommended

_CROP_COUNT, _MAX_CLASS_CHARTS, _MAX_CURVE_POINTS = 12, 11, 200


def find_false_positives(run: Matches, recalls: np.ndarray) -> np.ndarray:
    """Return the indices of the false positives above each class's threshold for its entry of (C,) ``recalls``."""
    points = (Curve(run, label).find_recall(recall) if recall else None for label, recall in enumerate(recalls))
    thresholds = np.array([point.threshold if point else np.inf for point in points])
    return np.flatnonzero(~run.is_true & (run.scores >= thresholds[run.labels]))


def mark_shared(run: Matches, indices: np.ndarray, other: Matches, other_indices: np.ndarray) -> np.ndarray:
    """Mark each of ``indices`` that overlaps one of ``other_indices`` in the same image and class."""
    is_shared = np.zeros(len(indices), bool)
    for image in np.unique(run.image_indices[indices]):
        mask, others = run.image_indices[indices] == image, other_indices[other.image_indices[other_indices] == image]
        overlaps = compute_overlaps(run.boxes[indices[mask]], other.boxes[others])[0] >= IOU_THR
        is_shared[mask] = (overlaps & (run.labels[indices[mask], None] == other.labels[others])).any(1)
    return is_shared


def _render_crops(run: Matches, indices: np.ndarray) -> Iterator[str]:
    for index in indices[:_CROP_COUNT]:
        image, name = run.image_indices[index], str(run.classes[run.labels[index]])
        own = run.gt_image_indices == image
        labels = zip(run.gt_boxes[own].tolist(), run.classes[run.gt_labels[own]].tolist(), strict=True)
        focus = BoxStyle(run.boxes[index].tolist(), name, html.ERROR_COLOR)
        yield html.render_crop(str(run.image_paths[image]), f'{name}, score {run.scores[index]:.2f}', focus, labels)


def _render_changes(comparison: Comparison) -> str:
    recalls, before, after = comparison.recalls.mean(1), comparison.runs[BASELINE][0], comparison.runs[MINING][0]
    old, new = find_false_positives(before, recalls), find_false_positives(after, recalls)
    is_kept, is_old = mark_shared(before, old, after, new), mark_shared(after, new, before, old)
    groups = {'Went': (before, old[~is_kept]), 'Stayed': (before, old[is_kept]), 'Came': (after, new[~is_old])}
    legend = html.render_legend(
        [('false positive', html.ERROR_COLOR, False), ('existing label', html.LABEL_COLOR, True)]
    )
    return (
        '<h2>False positives that went, stayed and came</h2><p>From the first seed, at the middle of the recall range, '
        f'with the highest scores first. Two runs of one sampler also differ in some.</p><p>{legend}</p>'
    ) + ''.join(
        html.render_text('h3', f'{title}: {len(indices)}') + html.render_grid('crops', _render_crops(run, indices))
        for title, (run, indices) in groups.items()
    )


def _render_curves(comparison: Comparison) -> str:
    first = comparison.runs[BASELINE][0]
    counts = np.bincount(first.gt_labels)
    labels = [int(label) for label in np.argsort(-counts, kind='stable')[:_MAX_CLASS_CHARTS] if counts[label]]
    charts = []
    for label in [None, *labels] if len(labels) > 1 else labels:
        lines = []
        for (name, runs), color in zip(comparison.runs.items(), cycle(COLORS)):
            for run in runs:
                front = np.reshape(Curve(run, label).compute_front(), (-1, 3))
                lines.append(html.Line(name, color, front[:: 1 + len(front) // _MAX_CURVE_POINTS, :0:-1]))
        charts.append(
            html.render_chart(
                'All classes' if label is None else str(first.classes[label]), lines, 'recall', 'precision'
            )
        )
    return '<h2>Precision and recall</h2><p>One line per seed.</p>' + html.render_grid('charts', charts)


def render_comparison(comparison: Comparison, config_lines: str) -> str:
    """Return the page."""
    header, *rows = build_table(comparison)
    advice = (
        'Keep these lines, as a new config file.'
        if is_mining_recommended(comparison)
        else 'These lines are not shown to help on this data.'
    )
    body = (
        f'<p>{html.render_text("b", describe_verdict(comparison))}</p>{html.render_table(header, rows)}'
        + html.render_text('p', describe_method(comparison))
        + f'<h2>Config</h2><p>{advice}</p>{html.render_text("pre", config_lines)}'
    )
    return html.render_page('Does mining help?', body + _render_curves(comparison) + _render_changes(comparison))
