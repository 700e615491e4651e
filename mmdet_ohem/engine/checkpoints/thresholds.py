"""The operating point file beside a checkpoint, and the score thresholds that follow from it."""

import json
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import UserError
from ...utils.files import compute_file_digest, is_writable, write_text

FORMAT = 1
SUFFIX = '.operating_points.json'


def describe_test_settings(test_cfg: dict | None) -> str:
    """Return the settings, apart from the weights, that change a detection's score or its duplicates."""
    settings = (test_cfg or {}).get('rcnn') or test_cfg or {}
    return json.dumps(
        {key: settings[key] for key in ('nms', 'pyramid', 'iterative') if settings.get(key)},
        sort_keys=True,
        default=str,
    )


def read_operating_points(checkpoint: Path, digest: str) -> dict[str, dict]:
    """Return the saved summaries by their test settings, or {} if there are none for weights with this ``digest``."""
    path = checkpoint.with_suffix(SUFFIX)
    if not path.is_file():
        return {}
    try:
        saved = json.loads(path.read_bytes())
        version, saved_digest = saved['format'], saved['checkpoint_digest']
    except (ValueError, KeyError, TypeError):
        raise UserError(f'{path} is damaged; delete it, and run `mmdet-ohem test` again') from None
    if version != FORMAT:
        raise UserError(f'{path} has format {version}, and this release reads format {FORMAT}')
    return {entry['test_settings']: entry for entry in saved['entries']} if saved_digest == digest else {}


def save_operating_points(checkpoint: Path, summary: dict) -> str:
    """Save ``summary`` beside ``checkpoint`` if it is fit for choosing thresholds. Returns a log line on the outcome."""
    if summary['trained_images'] or not summary['all']['objects']:
        return '`detect --precision` will not use these points: it needs labelled images that were not trained on.'
    if not is_writable(checkpoint.parent):
        return (
            f'For `detect --precision`, test a copy of the checkpoint in a writable directory, not {checkpoint.parent}.'
        )
    digest = compute_file_digest(checkpoint)
    entries, settings = read_operating_points(checkpoint, digest), summary['test_settings']
    if summary['is_test_split'] and not entries.get(settings, summary)['is_test_split']:
        return '`detect --precision` keeps the points from validation. To replace them, test with --split val.'
    path, entries[settings] = checkpoint.with_suffix(SUFFIX), summary
    content = dict(format=FORMAT, checkpoint_digest=digest, entries=list(entries.values()))
    write_text(path, json.dumps(content))
    return f'`detect --precision` will use these points: {path}'


@dataclass
class Thresholds:
    """Each class's lowest score that met a precision, or None for a class that cannot meet it."""

    by_class: dict[str, float | None]
    description: str


def find_thresholds(checkpoint: Path, precision: float, test_cfg: dict | None) -> Thresholds:
    """Return the thresholds with the highest recall at ``precision`` or more."""
    if not 0 < precision <= 1:
        raise UserError(f'--precision must be in (0, 1], got {precision}')
    entries = read_operating_points(checkpoint, compute_file_digest(checkpoint))
    if not (saved := entries.get(describe_test_settings(test_cfg))):
        raise UserError(
            f'{checkpoint} has no operating points for these settings; first run `mmdet-ohem test` on labelled '
            'validation data, with the same --multi-scale, --iterative and NMS'
        )
    by_class: dict[str, float | None] = {}
    lines = [f'Thresholds for precision {precision:g}, from {saved["images"]} images of {saved["data"]}:']
    for name, entry in saved['classes'].items():
        points = [point for point in entry['front'] if point[1] >= precision]
        by_class[name] = points[-1][0] if points else None
        if points:
            lines.append(
                '  {}: score >= {:.3f} (precision {:.3f}, recall {:.3f} of {} objects)'.format(
                    name, *points[-1], entry['objects']
                )
            )
        else:
            reason = f'its best is {entry["front"][0][1]:.3f}' if entry['front'] else 'it had no true positive'
            lines.append(f'  {name}: cannot meet this precision ({reason}), so it is not reported')
    return Thresholds(by_class, '\n'.join(lines))
