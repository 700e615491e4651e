"""The study's CSV file: one row a run."""

import csv
import io
from pathlib import Path

from ...utils.errors import UserError
from ...utils.files import write_text

COLUMNS = ['arm', 'seed', 'mAP', 'minutes']


def read_rows(path: Path) -> dict[tuple[str, str], list[str]]:
    """Return a table's rows by variant and seed; none if there is no file."""
    text = path.read_text(encoding='utf-8-sig', errors='replace') if path.exists() else ''
    header, *rows = [row for row in csv.reader(io.StringIO(text)) if row] or [COLUMNS]
    if header != COLUMNS or any(len(row) != len(COLUMNS) for row in rows):
        raise UserError(f'{path} is not a table of {",".join(COLUMNS)}; pass another --out')
    return {(row[0], row[1]): row for row in rows}


def record(path: Path, variant: str, seed: int, percent: float, minutes: float) -> None:
    """Add a run's row, or replace it. Other rows stay."""
    rows = read_rows(path) | {(variant, str(seed)): [variant, str(seed), f'{percent:.2f}', f'{minutes:.1f}']}
    text = io.StringIO()
    csv.writer(text, lineterminator='\n').writerows([COLUMNS, *rows.values()])
    write_text(path, text.getvalue())
