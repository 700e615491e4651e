"""Check, export or download a dataset."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from .arguments import add_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the three actions."""
    actions = parser.add_subparsers(required=True, metavar='ACTION')
    action = actions.add_parser('check', help=check.__doc__, description=check.__doc__)
    add_data(action)
    action.add_argument('--classes', metavar='A,B', help='the classes to keep (default: all in the data)')
    action.add_argument('--json', dest='as_json', action='store_true', help='print JSON')
    action.set_defaults(run=check)
    action = actions.add_parser('export', help=export.__doc__, description=export.__doc__)
    add_data(action)
    action.add_argument('--format', required=True, choices=['coco', 'yolo', 'voc'])
    action.add_argument('--out', required=True, metavar='DIRECTORY', help='a new or empty directory')
    action.set_defaults(run=export)
    action = actions.add_parser('download', help=download.__doc__, description=download.__doc__)
    action.add_argument('name', choices=['voc2007', 'voc2012'])
    action.add_argument(
        '--dir', dest='directory', type=Path, default=Path('data'), help='where to put VOCdevkit (default: data)'
    )
    action.add_argument('--mirror', metavar='URL', help='a directory of the same archives on another server')
    action.set_defaults(run=download)


def _print_summary(result: dict) -> None:
    if result['images']:
        splits = ''.join(f'; {name} {count}' for name, count in result['splits'].items())
        print(f'{result["images"]} images, {result["boxes"]} boxes, {len(result["classes"])} classes{splits}')
        print('   boxes  ignored  class')
        for name, counts in result['per_class'].items():
            print(f'{counts["boxes"]:8}{counts["ignored"]:9}  {name}')
    for problem in result['problems']:
        print(f'{problem["level"]}: {problem["message"]}', file=sys.stdout if result['images'] else sys.stderr)


def check(path: str, split: str | None, classes: str | None, as_json: bool) -> int:
    """Show what would be loaded, dropped or sanitized. Only errors give a non-zero exit code."""
    from ..apis.data import check_data

    result = check_data(path, split, None if classes is None else [c.strip() for c in classes.split(',') if c.strip()])
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        _print_summary(result)
    return int(any(problem['level'] == 'error' for problem in result['problems']))


def export(**arguments: Any) -> None:
    """Write the validated annotations, their splits and copies of the images in another format."""
    from ..apis.data import export_data

    _print_summary(export_data(**arguments))
    print(f'Wrote {arguments["out"]}')


def download(name: str, directory: Path, mirror: str | None) -> None:
    """Download PASCAL VOC."""
    from ..apis.data import download_voc

    print(f'The data is in {download_voc(name, directory, mirror)}')
