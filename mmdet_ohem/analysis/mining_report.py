"""The page on one or more training runs."""

import os
from collections import Counter
from collections.abc import Sequence
from html import escape
from itertools import cycle
from pathlib import Path
from urllib.parse import quote

from ..utils.drawing import COLORS, BoxStyle
from ..utils.outputs import write_output
from . import html
from .mining_log import read_run_history
from .training_label_errors import format_candidates_csv, rank_candidates

_CROP_COUNT, _CANDIDATE_COUNT = 12, 24


def _get_map(metrics: dict) -> float | None:
    return next((value for key, value in metrics.items() if key.endswith('mAP')), None)


def _format_percent(value: float | None) -> str:
    return '-' if value is None else f'{100 * value:.1f}'


def _get_last_evaluation(log: dict) -> dict:
    return log['evaluations'][-1] if log['evaluations'] else {'metrics': {}}


def _render_summary(logs: dict[str, dict]) -> str:
    evaluations = {name: _get_last_evaluation(log) for name, log in logs.items()}
    rows = [
        (name, log['curve'][-1]['step'] if log['curve'] else 0, _format_percent(_get_map(evaluations[name]['metrics'])),
         log['rule'] or 'not recorded')
        for name, log in logs.items()
    ]  # fmt: skip
    body = html.render_table(['Run', 'Steps', 'mAP (%)', 'Sampling'], rows)
    fingerprints = {name: entry.get('fingerprint') for name, entry in evaluations.items() if entry['metrics']}
    if len(set(fingerprints.values()) - {None}) > 1:
        body += '<p><b>These runs were scored on different images, so their mAP does not compare.</b></p>'
    elif len(fingerprints) > 1 and (unknown := [name for name, value in fingerprints.items() if not value]):
        body += html.render_text('p', f'The images on which {", ".join(unknown)} were scored are not recorded.')
    return body


def _render_curves(logs: dict[str, dict]) -> str:
    runs = list(zip(logs.items(), cycle(COLORS)))

    def collect_lines(key: str, suffix: str = '', is_dashed: bool = False) -> list[html.Line]:
        return [
            html.Line(name + suffix, color, [(p['step'], p[key]) for p in log['curve'] if key in p], is_dashed)
            for (name, log), color in runs
        ]

    def collect_scores(log: dict) -> list[tuple[int, float]]:
        return [(e['step'], 100 * value) for e in log['evaluations'] if (value := _get_map(e['metrics'])) is not None]

    charts = {
        'mAP (%)': [html.Line(name, color, collect_scores(log)) for (name, log), color in runs],
        'Training loss': collect_lines('loss'),
        'Loss per RoI': collect_lines('loss_picked', ', selected') + collect_lines('loss_all', ', all', True),
        'Foreground fraction of the mined RoIs': collect_lines('foreground_share'),
        'Candidate RoIs per image': collect_lines('pool'),
        'Near-duplicates suppressed': collect_lines('suppressed'),
        'Agreement of screening with exact mining': collect_lines('agreement'),
    }
    return (
        '<h2>Curves</h2><p>Mining trains on the hardest RoIs, so its training loss is higher than that of random '
        'sampling. Judge a run by its mAP and its loss over all RoIs.</p>'
    ) + html.render_grid('charts', (html.render_chart(*chart) for chart in charts.items()))


def _render_classes(logs: dict[str, dict]) -> str:
    columns = {}
    for name, log in logs.items():
        metrics = _get_last_evaluation(log)['metrics']
        columns[f'{name}: AP (%)'] = {
            k.partition('/AP/')[2]: _format_percent(v) for k, v in metrics.items() if '/AP/' in k
        }
        counts: Counter[str] = Counter()
        for point in log['curve']:
            counts.update({log['classes'][int(label)]: count for label, count in point.get('classes', {}).items()})
        columns[f'{name}: mined RoIs'] = {key: str(count) for key, count in counts.items()}
    columns = {title: column for title, column in columns.items() if column}
    classes = dict.fromkeys(name for column in columns.values() for name in column)
    rows = ([name, *(column.get(name, '-') for column in columns.values())] for name in classes)
    return '<h2>Classes</h2>' + html.render_table(['Class', *columns], rows) if columns else ''


def _get_labels(entry: dict, classes: Sequence[str]) -> list[tuple[Sequence[float], str]]:
    return [(label['box'], classes[label['label']]) for label in entry.get('objects', ())]


def _render_hard_rois(log: dict, is_background: bool) -> str:
    """Show the hardest RoI of one kind from each image's latest visit. Images that were visited twice come first."""
    classes, entries = log['classes'], []
    for image, visits in log['watched'].items():
        visit = visits.get('late', visits['early'])
        if rois := [roi for roi in visit['boxes'] if (roi['label'] == len(classes)) == is_background]:
            entries.append(('late' not in visits, -rois[0]['loss'], image, visit, rois[0]))
    crops = []
    for *_, image, visit, roi in sorted(entries, key=lambda entry: entry[:2])[:_CROP_COUNT]:
        name = 'background' if is_background else classes[roi['label']]
        prediction = f'scored {roi["score"]:.2f} as {classes[roi["guess"]]}, ' if 'score' in roi else ''
        focus = BoxStyle(roi['box'], name, html.ERROR_COLOR if is_background else html.FOREGROUND_COLOR)
        caption = f'{prediction}loss {roi["loss"]:.2f} at step {visit["step"]}'
        crops.append(html.render_crop(image, caption, focus, _get_labels(visit, classes)))
    title = (
        'Hard background: no object, but hard to reject'
        if is_background
        else 'Hard foreground: an object that is hard to classify or to locate'
    )
    return html.render_text('h3', title) + (html.render_grid('crops', crops) if crops else '<p>None was mined.</p>')


def _render_run(name: str, log: dict, csv_name: str) -> str:
    legend = [('mined background', html.ERROR_COLOR, False), ('mined foreground', html.FOREGROUND_COLOR, False)]
    candidates = rank_candidates(log)
    crops = (
        html.render_crop(
            c.image, f'{f"labelled {c.labelled}" if c.labelled else "not labelled"}, predicted {c.predicted} ({c.score:.2f})',
            BoxStyle(c.box, c.predicted, html.ERROR_COLOR), _get_labels(log['suspects'][c.image][0], log['classes']),
        )
        for c in candidates[:_CANDIDATE_COUNT]
    )  # fmt: skip
    return (
        html.render_text('h2', f'{name}: the hardest RoIs')
        + f'<p>{html.render_legend([*legend, ("existing label", html.LABEL_COLOR, True)])}</p>'
        + _render_hard_rois(log, True)
        + _render_hard_rois(log, False)
        + html.render_text('h2', f'{name}: label error candidates')
        + f'<p>In the second half of training, the model confidently disagreed with the labels on {len(candidates)} '
        f'regions. Some are its own mistakes. All are in <a href="./{quote(csv_name)}">{escape(csv_name)}</a>.</p>'
        + html.render_grid('crops', crops)
    )


def write_report(work_dirs: Sequence[Path], out: Path) -> Path:
    """Write the page, and ``<name>_suspects.csv`` beside it. Returns the page's path."""
    directories = list(dict.fromkeys(directory.resolve() for directory in work_dirs))
    parent = os.path.commonpath([directory.parent for directory in directories])
    logs = {directory.relative_to(parent).as_posix(): read_run_history(directory) for directory in directories}
    csv_path = out.with_name(f'{out.stem}_suspects.csv')
    body = _render_summary(logs) + _render_curves(logs) + _render_classes(logs)
    body += ''.join(_render_run(name, log, csv_path.name) for name, log in logs.items() if log['watched'])
    write_output(csv_path, '\ufeff' + format_candidates_csv(logs))  # the mark tells spreadsheets that it is UTF-8
    write_output(out, html.render_page('Mining report', body))
    return out
