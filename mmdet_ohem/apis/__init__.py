"""The Python API. Each name is imported on first use, so that commands without a model start without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .auditing import audit
    from .comparison import compare
    from .detection import detect
    from .predictor import Predictor
    from .testing import test
    from .training import train

__all__ = ['Predictor', 'audit', 'compare', 'detect', 'test', 'train']
_MODULES = dict(
    Predictor='predictor', audit='auditing', compare='comparison', detect='detection', test='testing', train='training'
)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'.{_MODULES[name]}', __name__), name)
