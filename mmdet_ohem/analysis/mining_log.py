"""The mining log, ``mining.json`` in a run's directory. docs/mining.md describes the format."""

import json
from contextlib import suppress
from pathlib import Path

from ..engine.run_directory import MINING_LOG_NAME, RunDirectory
from ..utils.errors import UserError
from ..utils.files import write_text

FORMAT = 1


def create_empty_log() -> dict:
    """Return the log of a run that has not started."""
    return dict(format=FORMAT, rule='', classes=[], curve=[], evaluations=[], watched={}, suspects={})


def read_log(work_dir: str | Path) -> dict:
    """Read a run's log."""
    path = Path(work_dir, MINING_LOG_NAME)
    if not path.is_file():
        raise UserError(f'{work_dir} has no {MINING_LOG_NAME} and no log of a training run')
    try:
        log = json.loads(path.read_bytes())
        version = log['format']
    except (ValueError, KeyError, TypeError):
        raise UserError(f'{path} is damaged') from None
    if version != FORMAT:
        raise UserError(f'{path} has format {version}, and this release reads format {FORMAT}')
    return create_empty_log() | log


def write_log(work_dir: str | Path, log: dict) -> None:
    """Replace a run's log atomically."""
    write_text(Path(work_dir, MINING_LOG_NAME), json.dumps(log, separators=(',', ':')))


def read_run_history(work_dir: Path) -> dict:
    """Read a run's log or, for a run without the hook, make one from the scalars that mmengine saved."""
    paths = sorted(work_dir.glob('*_*/vis_data/scalars.json'))
    if (work_dir / MINING_LOG_NAME).exists() or not paths:
        return read_log(work_dir)
    points, evaluations, step = {}, {}, 0
    for line in (line for path in paths for line in path.read_bytes().splitlines()):
        with suppress(ValueError):  # a kill can truncate the last line
            row = json.loads(line)
            if 'loss' in row:
                step = row['step']
                points[step] = dict(step=step, loss=row['loss'])
            elif any(key.endswith('mAP') for key in row):  # an epoch-based run gives the epoch as its step
                evaluations[max(step, row['step'])] = dict(step=max(step, row['step']), metrics=row)
    curve, scores = ([entries[key] for key in sorted(entries)] for entries in (points, evaluations))
    if scores:
        scores[-1]['fingerprint'] = RunDirectory(work_dir).read_state().get('val_fingerprint')
    return create_empty_log() | dict(curve=curve, evaluations=scores)
