"""The configs that come with the package."""

from pathlib import Path

from .errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package; a checkout has them beside it.
CONFIG_ROOT = _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'


def list_config_names() -> list[str]:
    """List the built-in configs that can be run, such as ``ohem/fast_rcnn_vgg16_ohem_voc.py``."""
    return sorted(p.relative_to(CONFIG_ROOT).as_posix() for p in CONFIG_ROOT.glob('[!_]*/*.py'))


def config_path(name: str) -> str:
    """Return the path of a built-in config. Its directory and ``.py`` may be left out."""
    file_name = name.removeprefix('configs/').removesuffix('.py') + '.py'
    for path in sorted(CONFIG_ROOT.glob('*/*.py')):
        if file_name in (path.name, path.relative_to(CONFIG_ROOT).as_posix()):
            return str(path)
    raise UserError(f'no config named {name!r}; `mmdet-ohem configs` lists the built-in ones')
