"""Measure time and memory beside upstream MMDetection and OpenCV."""

import argparse
from typing import Any

from .arguments import add_config_options, add_device, parse_positive_int
from .tables import format_table

_VARIANTS = ['stock-random', 'stock-ohem', 'stock-ohem-bf16', 'naive', 'heuristic', 'exact', 'screened']


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument('config', nargs='?', default='fast_rcnn_vgg16_ohem_voc', help='default: %(default)s')
    add_config_options(parser)
    add_device(parser)
    parser.add_argument(
        '--suites', nargs='+', choices=['step', 'runner', 'test', 'sampler', 'search'], default=['step']
    )
    parser.add_argument(
        '--arms', dest='variants', nargs='+', choices=_VARIANTS, help='of the step suite (default: all)'
    )
    parser.add_argument('--data', metavar='PATH', help="default: the config's data or, without it, synthetic images")
    parser.add_argument('--checkpoint', help='trained weights to use')
    parser.add_argument('--weights', metavar='SOURCE', help='ImageNet weights: a file, a hub name, or "scratch"')
    parser.add_argument(
        '--rounds', type=parse_positive_int, default=5, help='timed rounds of each variant (default: %(default)s)'
    )
    parser.add_argument(
        '--images', type=parse_positive_int, default=10, help='for test and search (default: %(default)s)'
    )
    parser.add_argument('--proposals', type=parse_positive_int, default=2000, help='an image (default: %(default)s)')
    parser.add_argument(
        '--opencv-python', metavar='PYTHON', help='an interpreter that has opencv-contrib-python-headless'
    )
    parser.set_defaults(run=run)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f'{value:.4g}' if value < 1000 else f'{value:.0f}'
    return str(value)


def run(**arguments: Any) -> None:
    """Print each table as Markdown."""
    from ..experiments.benchmark.suites import benchmark

    for result in benchmark(**arguments):
        if isinstance(result, str):
            print(result, flush=True)
        elif result:
            rows = [[_format_cell(value) for value in row.values()] for row in result]
            print('', format_table([list(result[0]), *rows]), sep='\n', flush=True)
