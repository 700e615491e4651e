"""A comparison of samplers in words and tables, for the console and the page."""

from ..evaluation.comparison import CONFIDENCE, Comparison, Difference

BASELINE, MINING = 'baseline', 'ohem'
METRIC_TITLES = dict(ap50='AP50', false_positives='FP at equal recall', false_positives_at_half='FP at score 0.5')


def format_difference(difference: Difference, metric: str) -> str:
    """Return the estimate, its interval and the verdict."""
    template = '{:+.1f}' if metric == 'ap50' else '{:.2f}x'
    bounds = ' [{} to {}]'.format(*map(template.format, difference.interval)) if difference.interval else ''
    return f'{template.format(difference.estimate)}{bounds}: {difference.verdict}'


def build_table(comparison: Comparison) -> list[list[str]]:
    """Return a header, each variant's mean and per-seed scores, and mining against each other variant."""
    rows = [['', *METRIC_TITLES.values()]]
    for name, scores in comparison.scores.items():
        by_seed = (array[:, 0] for array in scores)
        rows.append([name, *(f'{values.mean():.1f} ({", ".join(f"{v:.1f}" for v in values)})' for values in by_seed)])
    for name in comparison.scores:
        if name != MINING:
            differences = comparison.compare(name, MINING)
            rows.append([f'{MINING} against {name}', *(format_difference(d, key) for key, d in differences.items())])
    return rows


def is_mining_recommended(comparison: Comparison) -> bool:
    """Return whether mining wins on AP50 or on false positives at equal recall, and loses on neither."""
    verdicts = {comparison.compare(BASELINE, MINING)[metric].verdict for metric in ('ap50', 'false_positives')}
    return 'better' in verdicts and 'worse' not in verdicts


def describe_verdict(comparison: Comparison) -> str:
    """Answer whether mining helps. False positives at a fixed score do not count: a threshold moves them too."""
    differences = comparison.compare(BASELINE, MINING)
    verdicts = {METRIC_TITLES[metric]: differences[metric].verdict for metric in ('ap50', 'false_positives')}
    if 'one seed' in verdicts.values():
        return 'One seed cannot tell a difference from noise. Run again with --seeds 3; finished runs are kept.'
    if set(verdicts.values()) == {'noise'}:
        return 'No difference is shown: in AP50 and in false positives at equal recall, it is within the noise.'
    outcome = ' and '.join(f'{"within the noise" if v == "noise" else v} in {title}' for title, v in verdicts.items())
    return f'Mining {"helps" if is_mining_recommended(comparison) else "does not help"}: it is {outcome}.'


def describe_method(comparison: Comparison) -> str:
    """State what the numbers are."""
    runs = comparison.runs[BASELINE]
    recalls = comparison.recalls[sorted(set(runs[0].gt_labels.tolist()))]
    low, high = recalls.max(0)[[0, -1]]
    lowered_count = int((recalls[:, -1] < high - 1e-9).sum())
    lowered = f' (lower for {lowered_count} classes that a run does not find often enough)' * bool(lowered_count)
    intervals = f' The {CONFIDENCE:.0%} intervals cover the seeds and the test images.' * (len(runs) > 1)
    return (
        f'{len(runs)} seed{"s" * (len(runs) > 1)}, {len(runs[0].image_paths)} test images, {len(runs[0].gt_labels)} objects. FP is false positives '
        f'at IoU 0.5; equal recall is the mean over recalls {low:.2f} to {high:.2f} of each class{lowered}.{intervals}'
    )
