"""Evaluate a checkpoint."""

import argparse
from typing import Any

from .arguments import add_checkpoint, add_run, add_test_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    add_run(parser)
    add_checkpoint(parser)
    parser.add_argument('--split', metavar='NAME', help='the split to test on (default: test, else val)')
    add_test_options(parser)
    parser.add_argument('--tta', dest='multi_scale', action='store_true', help="mmdet's name for --multi-scale")
    parser.add_argument('--results', metavar='PREFIX', help="write the VOC or COCO server's result files")
    parser.add_argument('--out', metavar='FILE.pkl', help="dump the predictions as mmdet's pickle")
    parser.add_argument('--show', action='store_true', help='show the detections in a window')
    parser.add_argument('--show-dir', help='save visualizations of the detections')
    parser.add_argument('--wait-time', type=float, default=2, help='seconds to show each visualization')
    parser.set_defaults(run=run)


def run(**arguments: Any) -> None:
    """Test. The runner's log gives the metrics."""
    from ..apis.testing import test

    test(**arguments)
