"""Adapts each upstream package when it is imported, or at once if it already is.

Importing torch takes seconds, so ``import mmdet_ohem`` loads none of them itself. mmdet's registries import their
modules on the first lookup, but have no public way to add one.
"""

import pkgutil
from importlib.util import find_spec
from typing import Any

from wrapt import register_post_import_hook

from .checkpoint_loader import register_checkpoint_loader

_COMPONENTS = 'mmdet_ohem.components'


def _add_location(registry: Any) -> None:
    registry._locations, registry._imported = [*registry._locations, _COMPONENTS], False


def _adapt_mmengine(mmengine: Any) -> None:
    # mmengine and mmcv call this function, which Python 3.14 removed.
    vars(pkgutil).setdefault('find_loader', lambda name: getattr(find_spec(name), 'loader', None))
    _add_location(mmengine.RUNNERS)


def _adapt_mmcv(_: Any) -> None:
    from .mmcv_ops import install_shim

    install_shim()


def _adapt_mmdet_registries(module: Any) -> None:
    for value in vars(module).values():
        if isinstance(value, module.Registry) and value.scope == 'mmdet':
            _add_location(value)


def install_import_hooks() -> None:
    """Register the hooks for mmengine, mmcv and mmdet."""
    register_post_import_hook(_adapt_mmengine, 'mmengine')
    register_post_import_hook(register_checkpoint_loader, 'mmengine.runner.checkpoint')
    register_post_import_hook(_adapt_mmcv, 'mmcv')
    register_post_import_hook(_adapt_mmdet_registries, 'mmdet.registry')
