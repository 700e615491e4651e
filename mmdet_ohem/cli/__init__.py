"""The ``mmdet-ohem`` command. Each command's module parses, calls and prints; heavy imports wait until it runs."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..utils.errors import UserError
from . import (
    audit,
    benchmark,
    compare,
    configs,
    data,
    demo,
    detect,
    mean_loss,
    proposals,
    report,
    run,
    study,
    test,
    train,
)

_COMMANDS = (
    demo,
    train,
    test,
    compare,
    detect,
    audit,
    data,
    proposals,
    report,
    mean_loss,
    study,
    benchmark,
    configs,
    run,
)
_STACK = 'torch', 'torchvision', 'cv2', 'numpy', 'mmengine', 'mmcv', 'mmdet', 'pycocotools'


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    parser = argparse.ArgumentParser('mmdet-ohem', description='Online Hard Example Mining for MMDetection.')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(title='commands', required=True, metavar='COMMAND')
    for module in _COMMANDS:
        name = module.__name__.rpartition('.')[2].replace('_', '-')
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    os.environ.setdefault('THP_MEM_ALLOC_ENABLE', '1')  # huge pages mean fewer page faults; torch reads it on import
    warnings.filterwarnings('ignore', r'Image size \(\d+ pixels\) exceeds limit')  # MAX_PIXELS is the limit here
    if isinstance(sys.stdout, io.TextIOWrapper):  # class and file names may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors='backslashreplace')
    try:
        arguments = vars(parser.parse_args(argv))
        arguments.pop('local_rank', None)
        return arguments.pop('run')(**arguments) or 0
    except (UserError, OSError) as error:
        if os.environ.get('MMDET_OHEM_TRACEBACK'):
            raise
        lines = str(error).strip().splitlines() or [type(error).__name__]
        # A data loader's worker puts its traceback before the message.
        print(f'error: {lines[-1] if lines[0].startswith("Caught ") else " ".join(lines)}', file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition('.')[0]) not in _STACK:
            raise
        print(
            f'error: this environment lacks {package}; install MMDetection with: pip install ".[mmdet]"',
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 130
