"""Since torch 2.6, mmengine cannot load its own checkpoints. This lets upstream's runner and APIs load them safely."""

import os
import pickle
from typing import Any


def load_local_checkpoint(filename: str, map_location: Any = None, **kwargs: Any) -> dict:
    """Load as mmengine does and, where torch rejects the pickle, with the unpickler that builds only data."""
    from mmengine.runner.checkpoint import load_from_local

    from .checkpoints import read_checkpoint

    try:
        return load_from_local(filename, map_location, **kwargs)
    except pickle.UnpicklingError:
        return read_checkpoint(os.path.expanduser(filename))


def register_checkpoint_loader(module: Any) -> None:
    """Make ``load_local_checkpoint`` the loader of local files in ``module``, mmengine's ``runner.checkpoint``."""
    module.CheckpointLoader.register_scheme('', load_local_checkpoint, force=True)
