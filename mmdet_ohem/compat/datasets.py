"""mmengine's datasets give only a copy of their ``metainfo``, and apply ``indices`` after loading everything."""

from collections.abc import Sequence
from typing import Any


def get_mutable_metainfo(dataset: Any) -> dict:
    """Return the dict of which ``dataset.metainfo`` is a copy."""
    return dataset._metainfo


def replace_metainfo_list(dataset: Any, metainfo: dict) -> None:
    """Give ``metainfo`` to a wrapper that holds a list of them, as mmdet's ``ConcatDataset`` can."""
    if isinstance(vars(dataset).get('_metainfo'), list):
        dataset._metainfo = metainfo


def pop_indices(dataset: Any) -> int | Sequence[int] | None:
    """Return the ``indices`` argument, which the base class then no longer applies."""
    indices, dataset._indices = dataset._indices, None
    return indices
