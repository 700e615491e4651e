"""Flags that several commands share."""

import argparse
import math
from typing import Any

DATA_HELP = 'a directory or an annotation file: VOC, COCO, YOLO, LabelMe or CVAT'


def parse_positive_int(text: str) -> int:
    """Parse a count."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f'must be at least 1, got {text}')
    return int(text)


class _ConfigOptions(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, *_: Any) -> None:
        for value in values:
            if '=' not in value:
                parser.error(f'--cfg-options takes KEY=VALUE, got {value!r}')
        from ..compat.configs import parse_options

        namespace.cfg_options = {**(namespace.cfg_options or {}), **parse_options(values)}


def add_config(parser: argparse.ArgumentParser) -> None:
    """Add CONFIG and ``--cfg-options``."""
    parser.add_argument('config', help='a config file, or the name of a built-in one')
    add_config_options(parser)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--cfg-options``."""
    parser.add_argument(
        '--cfg-options', nargs='+', action=_ConfigOptions, metavar='KEY=VALUE', help='override settings'
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add ``--device``."""
    parser.add_argument('--device', help='cpu, cuda, cuda:N or mps (default: a GPU if there is one)')


def parse_positive_float(text: str) -> float:
    """Parse a ratio."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f'must be positive, got {text}')
    return float(text)


def add_background(parser: argparse.ArgumentParser) -> None:
    """Add ``--background``."""
    parser.add_argument('--background', metavar='DIRECTORY', help='unlabelled images that contain no object')


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add what ``train`` and ``compare`` share."""
    parser.add_argument('--val-data', metavar='PATH', help='data to evaluate on, instead of a split of --data')
    parser.add_argument(
        '--background-ratio',
        type=parse_positive_float,
        metavar='R',
        help='background images per labelled one (default: 1)',
    )
    parser.add_argument('--weights', metavar='SOURCE', help='ImageNet weights: a file, a hub name, or "scratch"')
    parser.add_argument('--load-from', metavar='CHECKPOINT', help='fine-tune it; classes are matched by name')
    parser.add_argument('--steps', type=parse_positive_int, help='length of a run; the schedule follows in proportion')
    parser.add_argument('--amp', action='store_true', help='fp16 mixed precision on a GPU')


def add_launcher(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a command that runs over a dataset, in one process or several."""
    parser.add_argument('--proposals', metavar='STORE', help='a proposal store to use instead of selective search')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local_rank', '--local-rank', type=int, help=argparse.SUPPRESS)


def add_run(parser: argparse.ArgumentParser) -> None:
    """Add what ``train`` and ``test`` share."""
    add_config(parser)
    add_device(parser)
    parser.add_argument('--work-dir', help='directory for logs and checkpoints (default: work_dirs/<config>)')
    parser.add_argument('--data', metavar='PATH', help=DATA_HELP)
    add_background(parser)
    add_launcher(parser)


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    """Add CHECKPOINT."""
    parser.add_argument('checkpoint', help="a file, a URL, or a run's directory for its last checkpoint")


def add_test_options(parser: argparse.ArgumentParser) -> None:
    """Add the paper's M and B."""
    parser.add_argument('--multi-scale', action='store_true', help='test on a pyramid of five scales')
    parser.add_argument('--iterative', action='store_true', help='regress boxes twice, and vote')


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add a dataset's PATH and ``--split``."""
    parser.add_argument('path', help=DATA_HELP)
    parser.add_argument('--split', metavar='NAME', help='one split, or several joined by + (default: everything)')
