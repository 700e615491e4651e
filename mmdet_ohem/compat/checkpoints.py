"""Checkpoints that load without unrestricted unpickling.

mmengine pickles its log history and NumPy scalars, which torch 2.6 and later
reject. This package's are saved without them; upstream ones are read by an unpickler that
builds only data. So is the format from before torch 1.6, which torch 2.16
rejects too: old ImageNet weights and every tensor inside a plain pickle have it.
"""

import io
import pickle
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..utils.errors import UserError
from ..utils.unpickle import DataUnpickler, Inert

_REBUILDERS = {'_rebuild_tensor', '_rebuild_tensor_v2', '_rebuild_tensor_v3', '_rebuild_parameter'}


class TensorUnpickler(DataUnpickler):
    """Also builds tensors."""

    @staticmethod
    def find_tensor_class(module: str, name: str) -> Any:
        """Return one of the constructors that a pickled tensor needs."""
        if module == 'torch._utils' and name in _REBUILDERS:
            return getattr(torch._utils, name)
        if module == 'torch' and (name == 'Size' or isinstance(vars(torch).get(name), torch.dtype)):
            return getattr(torch, name)
        if (module, name) == ('torch.storage', '_load_from_bytes'):  # torch's own unpickles without restriction
            return lambda data: _load_data(io.BytesIO(data))
        raise UserError(f'it holds a {module}.{name}, and loading that could run code')

    def find_class(self, module: str, name: str) -> Any:
        """Return an allowed constructor, or an inert one for mmengine's log history."""
        if module.partition('.')[0] == 'torch':
            return self.find_tensor_class(module, name)
        if (module, name) == ('mmengine.config.config', 'ConfigDict'):
            return OrderedDict
        if module == 'mmengine.logging.history_buffer' or name == 'getattr':  # getattr fetches the history's methods
            return Inert
        return super().find_class(module, name)


_DATA_ONLY = SimpleNamespace(
    __name__=__name__, Unpickler=TensorUnpickler, load=lambda f, **_: TensorUnpickler(f).load()
)


def _load_data(file: str | io.BytesIO) -> Any:
    return torch.load(file, 'cpu', pickle_module=_DATA_ONLY, weights_only=False)


def _convert_to_plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        items = {_convert_to_plain(key): _convert_to_plain(item) for key, item in value.items()}
        return Counter(items) if isinstance(value, Counter) else items
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_convert_to_plain, value))
    return str(value) if isinstance(value, Path) else value


def make_plain(checkpoint: dict) -> None:
    """Leave out the log history and turn NumPy values into Python's, in place."""
    if 'message_hub' in checkpoint:
        checkpoint['message_hub']['log_scalars'] = {}
    checkpoint.update({key: _convert_to_plain(value) for key, value in checkpoint.items() if key != 'state_dict'})


def read_checkpoint(path: str | Path, lazily: bool = False) -> dict:
    """Read a checkpoint or a bare state dict onto the CPU. ``lazily`` maps its tensors instead of reading them."""
    if not Path(path).is_file():
        raise UserError(f'{path}: no such checkpoint')
    try:
        try:
            checkpoint = torch.load(str(path), 'cpu', weights_only=True, mmap=lazily and zipfile.is_zipfile(path))
        except pickle.UnpicklingError:
            checkpoint = _load_data(str(path))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f'{path}: cannot read the checkpoint: {str(error) or "it is truncated"}') from None
    if not isinstance(checkpoint, dict):
        raise UserError(f'{path}: not a checkpoint')
    if 'message_hub' in checkpoint:
        checkpoint['message_hub']['log_scalars'] = {}
    checkpoint.get('meta', {}).pop('config', None)  # on resume mmengine would run this text
    return checkpoint
