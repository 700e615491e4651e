"""List the built-in configs, or start your own from one."""

import argparse
from pathlib import Path

from ..utils.builtin_configs import CONFIG_ROOT, config_path, list_config_names
from ..utils.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument('name', nargs='?', help='print the path of this config')
    parser.add_argument('--copy', type=Path, metavar='FILE', help='write it out whole, to edit')
    parser.set_defaults(run=run)


def run(name: str | None, copy: Path | None) -> None:
    """List, locate or copy."""
    if name is None and copy:
        raise UserError('--copy needs the name of a config')
    if name is None:
        for config in list_config_names():
            print(f'{config:<56}{(CONFIG_ROOT / config).read_text().splitlines()[0].lstrip("# ")}')
    elif copy is None:
        print(config_path(name))
    else:
        from ..apis.config import load_config

        target = copy / Path(config_path(name)).name if copy.is_dir() else copy
        text = load_config(config_path(name)).pretty_text
        with target.open('x', encoding='utf-8') as file:
            file.write(text)
        print(target)
