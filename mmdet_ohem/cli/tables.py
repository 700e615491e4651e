"""Tables for the console."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table with aligned columns. The first row is the header."""
    lines = rows[0], ['---'] * len(rows[0]), *rows[1:]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return '\n'.join('| ' + ' | '.join(map(str.ljust, line, widths)) + ' |' for line in lines)
