"""Generate images, train with and without mining, and write a report. Needs no download."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from .arguments import add_device, parse_positive_int
from .compare import print_comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/demo'), help='default: %(default)s')
    parser.add_argument('--steps', type=parse_positive_int, help='length of each run')
    parser.add_argument(
        '--seeds', type=parse_positive_int, default=1, metavar='N', help='runs per sampler (default: 1)'
    )
    add_device(parser)
    parser.set_defaults(run=run)


def run(**arguments: Any) -> None:
    """Run the demo."""
    from ..experiments.demo import run_demo

    print_comparison(run_demo(log=partial(print, flush=True), **arguments))
