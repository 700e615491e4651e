"""Train a detector."""

import argparse
from typing import Any

from .arguments import add_run, add_training_options, parse_positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    add_run(parser)
    add_training_options(parser)
    parser.add_argument('--weights-style', choices=['torchvision', 'caffe'], help='the input that the weights expect')
    parser.add_argument('--accumulate', type=parse_positive_int, metavar='N', help='split each batch into N passes')
    parser.add_argument(
        '--resume', nargs='?', const='auto', metavar='CHECKPOINT', help='go on from the last checkpoint'
    )
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate with the total batch size'
    )
    parser.set_defaults(run=run)


def run(**arguments: Any) -> None:
    """Train."""
    from ..apis.training import train

    train(**arguments)
