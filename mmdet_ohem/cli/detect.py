"""Find objects in images, and write JSON and visualizations."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .arguments import add_checkpoint, add_config, add_device, add_test_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    add_config(parser)
    add_device(parser)
    add_checkpoint(parser)
    parser.add_argument('images', nargs='+', metavar='IMAGE', help='files or directories')
    parser.add_argument('--out', '--out-dir', type=Path, default=Path('work_dirs/detect'), help='default: %(default)s')
    threshold = parser.add_mutually_exclusive_group()
    threshold.add_argument('--score-thr', type=float, default=0.5, help='lowest score to report (default: %(default)s)')
    threshold.add_argument('--precision', type=float, metavar='P', help='use the thresholds that met P in validation')
    parser.add_argument('--no-pictures', dest='pictures', action='store_false', help='write only the JSON')
    add_test_options(parser)
    parser.set_defaults(run=run)


def run(**arguments: Any) -> int:
    """Detect. The exit code is 1 if any image could not be read; the others' results are written all the same."""
    from ..apis.detection import detect

    results = detect(**arguments)
    errors = [result['error'] for result in results if 'error' in result]
    for error in errors:
        print(f'error: {error}', file=sys.stderr)
    detection_count = sum(len(result.get('detections', ())) for result in results)
    print(f'{detection_count} objects in {len(results) - len(errors)} images: {arguments["out"] / "detections.json"}')
    return int(bool(errors))
