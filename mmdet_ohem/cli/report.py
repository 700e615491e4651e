"""Write one HTML page on what one run, or several, mined."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument('work_dirs', nargs='+', type=Path, metavar='WORK_DIR')
    parser.add_argument('--out', type=Path, metavar='FILE.html', help='default: report.html in the first directory')
    parser.set_defaults(run=run)


def run(work_dirs: list[Path], out: Path | None) -> None:
    """Write the page and the CSV of label error candidates beside it."""
    from ..analysis.mining_report import write_report

    print(write_report(work_dirs, out or work_dirs[0] / 'report.html'))
