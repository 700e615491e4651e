"""What ``--background`` changes in a config."""

import copy
from pathlib import Path

from mmengine.config import Config, ConfigDict

from ..compat.configs import get_type_name
from ..data.annotations.background import ROLES, read_background
from ..data.annotations.records import ValidationReport
from ..data.annotations.splits import count_packed
from ..utils.errors import UserError
from .config import LOADERS, unwrap_dataset
from .data_config import KEPT_KEYS, read_dataset_config, use_own_evaluator


def _read_digests(directory: str | Path) -> dict[str, Path]:
    return {record.digest: record.path for record in read_background(directory, None, ValidationReport())}


def _has_overlap(dataset: ConfigDict, background_paths: dict[str, Path]) -> bool:
    """Return whether a background image is also in ``dataset``. One with objects there is an error."""
    records = [record for record in read_dataset_config(dataset).records if record.digest in background_paths]
    if labelled := [record for record in records if record.boxes]:
        raise UserError(
            f'{len(labelled)} background images have labelled objects, such as {background_paths[labelled[0].digest]} '
            f'in {labelled[0].source}; remove them from --background'
        )
    return bool(records)


def use_background(cfg: Config, directory: str | Path, ratio: float | None = None) -> None:
    """Add its part of the background images to each loader, and mix the training part in at ``ratio``."""
    paths = _read_digests(directory)
    for loader, role in zip(LOADERS, ROLES, strict=True):
        if not cfg.get(loader):
            continue
        dataset = unwrap_dataset(cfg[loader].dataset)
        if get_type_name(dataset) != 'AutoDetDataset':
            raise UserError(f'--background needs --data, because {loader} has a {get_type_name(dataset)}')
        if _has_overlap(dataset, paths) and role != 'train' and not dataset.get('part'):
            held_out = dict(data_root=dataset.data_root, split=dataset.get('split'))
            train_dataset = unwrap_dataset(cfg.train_dataloader.dataset)
            train_dataset.exclude = [*train_dataset.get('exclude', ()), held_out]
        cfg[loader] = copy.deepcopy(cfg[loader])  # the validation and the test loader can be one object
        unwrap_dataset(cfg[loader].dataset).update(background=str(Path(directory).absolute()), background_role=role)
    sampler = cfg.train_dataloader.sampler
    if get_type_name(sampler) not in ('DefaultSampler', 'InfiniteSampler', 'BackgroundMixSampler'):
        raise UserError(f'--background replaces train_dataloader.sampler, so it cannot be a {get_type_name(sampler)}')
    cfg.train_dataloader.sampler = dict(type='BackgroundMixSampler', ratio=ratio or sampler.get('ratio', 1.0))


def use_test_background(cfg: Config, directory: str | Path, trained_on: dict) -> None:
    """Add background images to the test loader: their held-out part if training used any, else all.

    If the loader has no ``AutoDetDataset`` whose data exists, they are its only images.
    """
    paths, dataset = _read_digests(directory), unwrap_dataset(cfg.test_dataloader.dataset)
    if get_type_name(dataset) == 'AutoDetDataset' and Path(dataset.get('data_root') or '.').exists():
        _has_overlap(dataset, paths)
    else:
        classes = trained_on.get('classes') or (dataset.get('metainfo') or {}).get('classes')
        if not classes:
            raise UserError('the checkpoint names no classes; pass --data, or set test_dataloader.dataset.metainfo')
        kept = {key: dataset[key] for key in KEPT_KEYS if key in dataset}
        dataset = ConfigDict(kept, type='AutoDetDataset', metainfo=dict(classes=list(classes)))
        cfg.test_dataloader.dataset = dataset
        use_own_evaluator(cfg, 'test_dataloader')
    role = 'test' if count_packed(paths, trained_on.get('trained_digests') or '') else None
    unwrap_dataset(cfg.test_dataloader.dataset).update(background=str(Path(directory).absolute()), background_role=role)
