"""Run one of MMDetection's own tools, or any script, with this package imported first."""

import argparse
import runpy
import sys
from importlib import import_module
from pathlib import Path

from ..utils.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument('tool', help="a script, or the name of one of mmdet's tools, such as test or confusion_matrix")
    parser.add_argument('arguments', nargs=argparse.REMAINDER, metavar='ARGUMENT', help="the tool's own arguments")
    parser.set_defaults(run=run)


def run(tool: str, arguments: list[str]) -> None:
    """Run the script as ``__main__``."""
    script = Path(tool)
    if not script.is_file():
        tools = Path(import_module('mmdet').__path__[0], '.mim/tools')
        suffix = f'/{tool.removesuffix(".py")}.py'
        matches = sorted(
            (path for path in tools.rglob('*.py') if path.as_posix().endswith(suffix)), key=lambda path: len(path.parts)
        )
        if not matches:
            raise UserError(f'{tool} is neither a file nor one of the tools in {tools}')
        script = matches[0]
    sys.argv = [str(script), *arguments]
    runpy.run_path(str(script), run_name='__main__')
