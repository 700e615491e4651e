"""Online Hard Example Mining for MMDetection. Importing this package makes its types available to configs."""

from importlib import import_module

from .compat.import_hooks import install_import_hooks
from .utils.builtin_configs import config_path

__version__ = '0.2.0'
__all__ = ['OHEMNMSSampler', 'config_path']

install_import_hooks()


def __getattr__(name: str) -> object:
    if name in ('apis', 'ops', 'proposals'):
        return import_module(f'.{name}', __name__)
    if name != 'OHEMNMSSampler':
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    from .models import OHEMNMSSampler

    return OHEMNMSSampler
