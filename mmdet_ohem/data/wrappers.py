"""Built datasets inside wrappers such as ``RepeatDataset`` and ``ConcatDataset``."""

from collections.abc import Iterator
from typing import Any

from ..compat.datasets import replace_metainfo_list
from ..utils.errors import UserError
from .annotations.splits import compute_fingerprint
from .dataset import AutoDetDataset
from .geometry import check_proposals_follow


def _get_children(dataset: Any) -> list:
    attributes = vars(dataset)
    return attributes.get('datasets') or [attributes[key] for key in ('dataset', 'wrapped') if key in attributes]


def walk_datasets(dataset: Any) -> Iterator[Any]:
    """Yield ``dataset`` and every dataset inside it, the innermost first."""
    for child in _get_children(dataset):
        yield from walk_datasets(child)
    yield dataset


def find_own_datasets(dataset: Any) -> list[AutoDetDataset]:
    """Return the ``AutoDetDataset`` objects inside ``dataset``."""
    return [node for node in walk_datasets(dataset) if isinstance(node, AutoDetDataset)]


def collect_digests(dataset: Any) -> list[str]:
    """Return the digest of each image of the ``AutoDetDataset`` objects inside ``dataset``."""
    return [digest for own in find_own_datasets(dataset) for digest in own.digests]


def compute_dataset_fingerprint(dataset: Any) -> str | None:
    """Identify the images of the ``AutoDetDataset`` objects inside ``dataset``, or return None if there are none."""
    return compute_fingerprint(digests) if (digests := collect_digests(dataset)) else None


def get_max_object_count(dataset: Any) -> int:
    """Return the most objects on one image of the ``AutoDetDataset`` objects inside ``dataset``, or 0."""
    return max((own.metainfo['max_object_count'] for own in find_own_datasets(dataset)), default=0)


def collect_transforms(dataset: Any) -> list:
    """Return the transforms of all pipelines inside ``dataset``."""
    pipelines = (vars(node).get('pipeline') for node in walk_datasets(dataset))
    return [transform for pipeline in pipelines if pipeline for transform in pipeline.transforms]


def validate_wrappers(dataset: Any) -> None:
    """Check wrapped ``AutoDetDataset`` objects together, and give their wrappers one ``metainfo``.

    mmdet's ``ConcatDataset`` makes it a list if any key differs, which hooks, metrics and checkpoints cannot read.
    """
    datasets = find_own_datasets(dataset)
    if not datasets or datasets == [dataset]:
        return
    if any(own.num_proposals for own in datasets):
        check_proposals_follow(collect_transforms(dataset))
    infos = [own.metainfo for own in datasets]
    if len(class_lists := {tuple(info['classes']) for info in infos}) > 1:
        raise UserError(
            f'the concatenated datasets have different classes, {" and ".join(map(str, sorted(class_lists)[:2]))}; '
            'give each the same metainfo=dict(classes=...)'
        )
    merged = infos[0] | dict(
        is_voc2007=all(info['is_voc2007'] for info in infos),
        max_object_count=get_max_object_count(dataset),
    )
    for node in walk_datasets(dataset):
        replace_metainfo_list(node, merged)
