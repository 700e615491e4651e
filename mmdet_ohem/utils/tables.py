"""CSV files that spreadsheets open safely."""

import csv
import io
from collections.abc import Iterable, Sequence


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in ('=', '+', '-', '@') else value


def format_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return the table. Text that starts like a formula gets a leading ``'``."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(_escape_formula, row) for row in rows)])
    return text.getvalue()
