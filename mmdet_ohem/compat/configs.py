"""mmengine's two config syntaxes, in which a ``type`` is a registered name, an import path or a class."""

import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from mmengine.config import Config, DictAction


def get_type_name(node: Any) -> str:
    """Return the bare class name of a config node's ``type``, or '' if it has none."""
    node_type = node.get('type', '') if isinstance(node, dict) else ''
    return getattr(node_type, '__name__', str(node_type)).rpartition('.')[2]


def _get_import_path(value: Any) -> str:
    if value.__module__.startswith('mmcv.ops'):  # mmdet looks these up as attributes of mmcv.ops, not in a registry
        return value.__name__
    # The shortest path, because mmengine cannot follow one through a module that a function's name shadows.
    packages = accumulate(value.__module__.split('.'), lambda parent, child: f'{parent}.{child}')
    exporters = (name for name in packages if vars(sys.modules[name]).get(value.__name__) is value)
    return f'{next(exporters, value.__module__)}.{value.__qualname__}'


def _replace_objects(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_objects(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_replace_objects, value))
    return _get_import_path(value) if callable(value) and hasattr(value, '__qualname__') else value


def set_filename(cfg: Config, filename: str | None) -> None:
    """Set ``cfg.filename``. The constructor would read the file again."""
    vars(cfg)['_filename'] = filename


def parse_options(pairs: Sequence[str]) -> dict:
    """Parse KEY=VALUE pairs as mmdet's ``--cfg-options`` does."""
    return {key: DictAction._parse_iterable(value) for key, _, value in (pair.partition('=') for pair in pairs)}


def convert_lazy_config(cfg: Config) -> Config:
    """Return a pure-Python (lazy import) config in the plain syntax, which can be edited by name and saved."""
    imported_names = vars(cfg).get('_imported_names') or ()
    if not imported_names:
        return cfg
    settings = _replace_objects({key: cfg[key] for key in cfg if key not in imported_names})
    converted = Config(settings | {'default_scope': settings.get('default_scope') or 'mmdet'})
    set_filename(converted, cfg.filename)
    return converted


def find_dataset_configs(dataset: Any) -> Iterator[Any]:
    """Yield the dataset configs inside wrappers such as ``RepeatDataset`` and ``ConcatDataset``."""
    if 'dataset' in dataset or 'datasets' in dataset:
        for child in dataset.get('datasets') or [dataset['dataset']]:
            yield from find_dataset_configs(child)
    else:
        yield dataset
