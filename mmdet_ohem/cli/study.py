"""Train and test each sampling strategy on VOC07, and record the mAP. Run it again to go on after a stop."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from ..experiments.study.variants import VARIANTS
from ..utils.errors import UserError
from .arguments import add_config_options, add_device, parse_positive_int
from .compare import print_comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        '--arms',
        dest='variants',
        nargs='+',
        choices=VARIANTS,
        metavar='VARIANT',
        help=f'of {", ".join(VARIANTS)} (default: all but the last two)',
    )
    group.add_argument(
        '--tasks', nargs='+', metavar='CLASS', help='instead of --arms: count false positives on these one-class tasks'
    )
    group.add_argument('--audit', action='store_true', help='instead of --arms: find simulated label errors')
    parser.add_argument('--objectlab-python', metavar='PYTHON', help='for --audit: an interpreter that has cleanlab')
    parser.add_argument('--seeds', nargs='+', type=int, metavar='N', help='default: 0, and 1 too for the first four')
    parser.add_argument('--data', type=Path, metavar='PATH', help='default: data/VOCdevkit')
    parser.add_argument('--val', action='store_true', help='train on train and test on val, for tuning')
    parser.add_argument('--steps', type=parse_positive_int, help="length of each run (default: its config's)")
    parser.add_argument('--images', type=parse_positive_int, help='test on only the first N images')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/study'), help='default: %(default)s')
    parser.add_argument('--out', type=Path, metavar='CSV', help='default: voc07.csv in the work directory')
    add_config_options(parser)
    add_device(parser)
    parser.set_defaults(run=run)


def _run_tasks(tasks: list[str], seeds: list[int] | None, val: bool, **settings: Any) -> None:
    from ..experiments.study.one_class import run_task

    if val or (seeds and seeds != list(range(len(seeds)))):
        raise UserError('--tasks takes no --val, and its --seeds must be 0 to N - 1')
    for name in tasks:
        print_comparison(run_task(name, seeds=len(seeds or range(3)), log=partial(print, flush=True), **settings))


def run(
    variants: list[str] | None, tasks: list[str] | None, audit: bool, objectlab_python: str | None,
    seeds: list[int] | None, out: Path | None, **settings: Any,
) -> None:  # fmt: skip
    """Print each result as it is ready, and all of them again at the end."""
    if tasks:
        _run_tasks(tasks, seeds, **settings)
        return
    from ..experiments.study.fast_rcnn import Study
    from ..experiments.study.label_audit import AuditStudy

    lines = []
    rows = (
        AuditStudy(**settings, objectlab_python=objectlab_python).run()
        if audit
        else Study(**settings).run(variants, seeds, out)
    )
    for row in rows:
        lines.append('  '.join(f'{key} {round(v, 4) if isinstance(v, float) else v}' for key, v in row.items()))
        print(lines[-1], flush=True)
    print('', *lines, sep='\n')
