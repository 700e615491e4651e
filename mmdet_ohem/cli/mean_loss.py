"""Print the mean loss over all RoIs of the training set, for each checkpoint."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import add_config, add_device, parse_positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    add_config(parser)
    add_device(parser)
    parser.add_argument('checkpoints', nargs='+', type=Path, metavar='CHECKPOINT', help="files, or a run's directory")
    parser.add_argument('--images', type=parse_positive_int, help='use only the first N images')
    parser.set_defaults(run=run)


def run(**arguments: Any) -> None:
    """Print a line for each checkpoint."""
    from ..apis.mean_loss import compute_mean_losses

    for file, losses in compute_mean_losses(**arguments):
        print(f'{file}  ' + '  '.join(f'{name} {value:.4f}' for name, value in losses.items()), flush=True)
