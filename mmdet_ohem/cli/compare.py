"""Train a config with its own sampler and with mining, and say whether mining helps. Run it again to resume."""

import argparse
from functools import partial
from typing import Any

from .arguments import DATA_HELP, add_background, add_config, add_device, add_training_options, parse_positive_int
from .tables import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    add_config(parser)
    add_device(parser)
    parser.add_argument('--data', metavar='PATH', help=DATA_HELP)
    add_background(parser)
    add_training_options(parser)
    parser.add_argument(
        '--seeds', type=parse_positive_int, default=3, metavar='N', help='runs per sampler (default: 3)'
    )
    parser.add_argument(
        '--recalls', type=float, nargs=2, default=(0.5, 0.7), metavar=('LOW', 'HIGH'),
        help='where to count false positives (default: 0.5 0.7)',
    )  # fmt: skip
    parser.add_argument('--upstream-ohem', action='store_true', help="also train mmdet's OHEMSampler")
    parser.add_argument('--work-dir', help='directory for the runs and the page (default: work_dirs/compare_<config>)')
    parser.set_defaults(run=run)


def print_comparison(result: Any) -> None:
    """Print a ``ComparisonResult``."""
    from ..analysis.comparison_summary import build_table, describe_method, is_mining_recommended

    print(
        '', format_table(build_table(result.comparison)), describe_method(result.comparison), result.verdict, sep='\n'
    )
    if is_mining_recommended(result.comparison):
        print(f'Config lines to keep, as a new file:\n{result.config_lines}')
    print(f'Report: {result.page}', flush=True)


def run(**arguments: Any) -> None:
    """Compare."""
    from ..apis import compare

    print_comparison(compare(log=partial(print, flush=True), **arguments))
