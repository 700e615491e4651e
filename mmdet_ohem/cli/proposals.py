"""Generate, import, export or judge proposals."""

import argparse
from pathlib import Path
from typing import Any

from ..utils.limits import MAX_PROPOSALS
from .arguments import add_data, parse_positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the four actions."""
    actions = parser.add_subparsers(required=True, metavar='ACTION')
    parsers = {}
    for name, run in {'generate': generate, 'import': import_, 'export': export, 'recall': recall}.items():
        action = parsers[name] = actions.add_parser(name, help=run.__doc__, description=run.__doc__)
        if name == 'import':
            action.add_argument('file', type=Path, help='a .mat or .pkl file, or a directory of .mat files')
            action.add_argument('--store', type=Path, required=True, help='the store to make or add to')
        else:
            action.add_argument('--store', type=Path, help="a store (default: the data's selective search one)")
        add_data(action)
        action.set_defaults(run=run)
    parsers['generate'].add_argument('--workers', type=parse_positive_int, help='threads (default: one a core)')
    parsers['import'].add_argument('--order', choices=['xyxy', 'yxyx', 'xywh'], help='order of the columns')
    parsers['import'].add_argument('--base', type=int, choices=[0, 1], help='index of the first pixel')
    parsers['export'].add_argument('--out', type=Path, required=True, metavar='FILE.pkl')
    budgets = [100, 300, 1000, 2000, MAX_PROPOSALS]
    parsers['recall'].add_argument(
        '--budgets', type=parse_positive_int, nargs='+', default=budgets, metavar='N', help='boxes per image'
    )


def generate(**arguments: Any) -> None:
    """Run selective search on the images that lack proposals."""
    from ..apis import proposals

    data, store = proposals.generate(**arguments)
    print(f'{store.path} has proposals for all {len(data.records)} images')


def import_(**arguments: Any) -> None:
    """Read another tool's proposals into a store."""
    from ..apis import proposals

    result = proposals.import_proposals(**arguments)
    print('Imported {images} images, read as {base}-based {order} (--base and --order override this).'.format(**result))
    if result['unused'] or result['missing']:
        print('{unused} entries of the file match no image; {missing} images have no proposals yet.'.format(**result))
    if result['recall'] is not None:
        doubt = ': that is low, so check the file, --split and --order' if result['recall'] < 0.5 else ''
        print(f'Recall at IoU 0.5 is {result["recall"]:.3f}{doubt}.')


def export(**arguments: Any) -> None:
    """Write the pickle that mmdet's proposal_file reads."""
    from ..apis import proposals

    print(f'Wrote {proposals.export_proposals(**arguments)} images to {arguments["out"]}')


def recall(**arguments: Any) -> None:
    """Print recall and mean average best overlap against the number of boxes."""
    from ..apis import proposals

    coverage = proposals.recall(**arguments)
    print('boxes per image  recall   MABO')
    rows = (
        f'{n:14.0f}  {r:6.3f}  {m:5.3f}' for n, r, m in zip(coverage.boxes, coverage.recall, coverage.mabo, strict=True)
    )
    print(*dict.fromkeys(rows), sep='\n')
