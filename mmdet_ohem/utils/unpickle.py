"""Reading pickles without running their code."""

import pickle
from typing import IO, Any

import numpy as np

from .errors import UserError

_PLAIN = {
    'builtins': {'set', 'frozenset', 'bytearray', 'complex', 'list', 'dict', 'tuple', 'int', 'float', 'bytes'},
    'collections': {'OrderedDict', 'Counter', 'defaultdict', 'deque'},
    '_codecs': {'encode'},
}
_NUMPY = {  # by name, because NumPy 2 moved their modules
    'ndarray': np.ndarray,
    'dtype': np.dtype,
    '_reconstruct': np.zeros(0).__reduce__()[0],
    '_frombuffer': np.zeros(1).__reduce_ex__(5)[0],
    'scalar': np.float64(0).__reduce__()[0],
}


class Inert:
    """Replaces an object whose class is not to be imported, and keeps its arguments and state."""

    def __init__(self, *args: object) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class DataUnpickler(pickle.Unpickler):
    """Builds plain containers and NumPy arrays, and rejects all else."""

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        super().__init__(file, **{**options, 'encoding': 'latin1'})  # what Python 2's arrays need

    def find_class(self, module: str, name: str) -> Any:
        """Return an allowed constructor."""
        module = 'builtins' if module == '__builtin__' else module
        name = 'int' if (module, name) == ('builtins', 'long') else name
        if name in _PLAIN.get(module, ()):
            return super().find_class(module, name)
        if module.partition('.')[0] == 'numpy' and name in _NUMPY:
            return _NUMPY[name]
        raise UserError(f'it holds a {module}.{name}, and loading that could run code')
