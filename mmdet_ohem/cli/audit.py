"""Rank a dataset's label errors and hard images with a trained detector."""

import argparse
import os
from collections import Counter
from pathlib import Path
from typing import Any

from .arguments import DATA_HELP, add_checkpoint, add_config, add_device, add_launcher


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    add_config(parser)
    add_checkpoint(parser)
    parser.add_argument('--data', metavar='PATH', required=True, help=f'{DATA_HELP}; or unlabelled images')
    parser.add_argument(
        '--out', type=Path, default=Path('work_dirs/audit'), metavar='DIRECTORY', help='default: %(default)s'
    )
    parser.add_argument('--split', metavar='NAME', help='one split, or several joined by + (default: every image)')
    parser.add_argument(
        '--min-score', type=float, default=0.3, help='lowest score of a reported error (default: %(default)s)'
    )
    add_device(parser)
    add_launcher(parser)
    parser.set_defaults(run=run)


def run(**arguments: Any) -> None:
    """Audit, and print the counts."""
    from ..apis import audit

    result = audit(**arguments)
    if os.environ.get('RANK', '0') == '0':
        counts = Counter(error.kind for _, error in result.rank_errors())
        kinds = ''.join(f', {count} {kind}' for kind, count in counts.most_common())
        print(
            f'{len(result.images)} images, {counts.total()} likely label errors{kinds}: {arguments["out"] / "report.html"}'
        )
