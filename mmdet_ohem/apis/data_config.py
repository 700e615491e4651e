"""Pointing a config at a user's data. Every choice is written into the config, which the run then saves."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mmengine.config import Config, ConfigDict

from ..compat.configs import find_dataset_configs, get_type_name
from ..data.annotations.background import read_background
from ..data.annotations.classes import find_classes, find_unlearnable_classes
from ..data.annotations.discovery import Layout
from ..data.annotations.file_index import normalize_name
from ..data.annotations.reader import read_annotations
from ..data.annotations.records import Annotations, Record, ValidationReport
from ..data.annotations.splits import compute_fingerprint, count_packed, resolve_max_val_digest, select_part
from ..utils.errors import UserError
from .config import LOADERS, set_num_classes, unwrap_dataset

KEPT_KEYS = 'pipeline', 'num_proposals', 'proposal_store', 'indices', 'test_mode'  # of a dataset that gets other data
# Training, validation and test split. The first row applies whose splits all exist; '' is the files in no split.
_SPLIT_TABLE = (
    ('trainval', 'test', 'test'),
    ('train', 'val', 'test'),
    ('train', 'val', 'val'),
    ('train', 'test', 'test'),
    ('trainval', 'val', 'val'),
    ('', 'val', 'test'),
    ('', 'val', 'val'),
    ('', 'test', 'test'),
)


@dataclass
class Source:
    """Where one loader's images come from."""

    path: str
    layout: Layout
    split: str | None
    part: str | None = None

    def __str__(self) -> str:
        prefix = {'train': 'a fixed 80% of ', 'val': 'the held-out 20% of ', None: ''}[self.part]
        split = (self.split or '').removesuffix('+')
        others = ' and the directories in no split' if split != (self.split or '') else ''
        return f'{prefix}{f"the split {split}{others} of " if split else ""}{self.path}'


def _get_configured_split(cfg: Config, loader: str, layout: Layout) -> str | None:
    """Return the config's own split if the data has it: then this is the dataset the config was written for."""
    dataset = unwrap_dataset(cfg[loader].dataset) if cfg.get(loader) else {}
    split = None if dataset.get('part') else dataset.get('split')  # a divided split must be divided again
    return split if split and layout.has_split(split) else None


def _open_source(path: str | Path, *names: str) -> Source:
    layout = Layout(path)
    return Source(str(Path(path).expanduser().absolute()), layout, layout.find_split(*names))


def _set_loader_source(cfg: Config, loader: str, source: Source, classes: Sequence[str]) -> None:
    old = unwrap_dataset(cfg[loader].dataset)
    new = ConfigDict({key: old[key] for key in KEPT_KEYS if key in old})
    new.update(type='AutoDetDataset', data_root=source.path, split=source.split, part=source.part)
    new.metainfo = dict(classes=list(classes))
    if source.split and source.split == old.get('split') and 'labelled' in old:
        new.labelled = old.labelled
    if 'datasets' in cfg[loader].dataset or 'datasets' in cfg[loader].dataset.get('dataset', {}):
        cfg[loader].dataset = new  # one dataset replaces several
    else:
        old.clear()
        old.update(new)
    use_own_evaluator(cfg, loader)


def use_own_evaluator(cfg: Config, loader: str) -> None:
    """Replace an upstream metric, which reads its own annotation file, by the equivalent one for ``AutoDetDataset``."""
    evaluator = loader.replace('dataloader', 'evaluator')
    kind = get_type_name(cfg.get(evaluator))
    if loader != 'train_dataloader' and kind not in ('VOCAP', 'CocoAP'):
        cfg[evaluator] = dict(type='VOCAP' if kind == 'VOCMetric' else 'CocoAP')


def _has_labels(source: Source) -> bool:
    """Tell a test split that can be scored from one for a server, of which at most stray images have annotations."""
    records = read_annotations(source.layout, source.split, labelled=False).records
    unlabelled_count = sum(record.source == record.path for record in records)
    return not records or (any(record.boxes for record in records) and 2 * unlabelled_count < len(records))


def _check_consistent(datasets: Sequence[Annotations]) -> None:
    by_path: dict[Path, Record] = {}
    for record in (record for annotations in datasets for record in annotations.records if record.boxes):
        first = by_path.setdefault(record.path, record)
        if [(normalize_name(box.name), box.bbox) for box in first.boxes] != [
            (normalize_name(box.name), box.bbox) for box in record.boxes
        ]:
            raise UserError(f'{record.path} is annotated twice, differently: in {first.source} and {record.source}')


def _describe_unused_images(layout: Layout, datasets: Sequence[Annotations]) -> list[str]:
    used = {record.path for annotations in datasets for record in annotations.records}
    counts = Counter(path.parent.relative_to(layout.root) for path in layout.file_index.images if path not in used)
    directories = ', '.join(f'{count} in {directory}/' for directory, count in counts.most_common(5))
    return [
        f'{counts.total()} images under {layout.root} are left out, having no annotation in these splits: {directories}'
    ] * bool(counts)


def _choose_splits(cfg: Config, source: Source, has_val_data: bool) -> tuple[str | None, str | None, str | None]:
    """Return the training, validation and test split. Without the last two, the first is divided."""
    layout = source.layout
    train, val, test = (_get_configured_split(cfg, loader, layout) for loader in LOADERS)
    if train and (val or test):
        return train, val or test, test or val
    names = {name: layout.find_split(name) for name in ('trainval', 'train', 'val', 'test')}
    names[''] = '' if '' in layout.splits else None
    if names['test'] and not _has_labels(replace(source, split=names['test'])):
        names['test'] = None
    if has_val_data and names['trainval']:
        return train or names['trainval'], None, None
    for row in _SPLIT_TABLE:
        if all(names[name] is not None for name in row):
            return train or layout.add_unsplit_directories(names[row[0]]), names[row[1]], names[row[2]]
    if not (train or names['train'] or names['trainval']) and (names['val'] or names['test']):
        raise UserError(f'{source.path} has no training split; pass the directory or list to train on as --data')
    return train or layout.add_unsplit_directories(names['train'] or names['trainval']), None, None


def _choose_sources(cfg: Config, data: str | Path, val_data: str | Path | None) -> tuple[Source, Source, Source]:
    source = _open_source(data)
    train, val, test = (replace(source, split=split) for split in _choose_splits(cfg, source, val_data is not None))
    if val_data is not None:
        val = test = _open_source(val_data, 'val', 'test')
    elif val.split is None:
        train.part = 'train'
        val = test = replace(train, part='val')
    return train, val, test


def use_data(cfg: Config, data: str | Path, val_data: str | Path | None = None) -> list[str]:
    """Set all loaders, the classes and the heads' size from the data. Returns log lines on what was chosen."""
    train, val, test = _choose_sources(cfg, data, val_data)
    layout, own = train.layout, _get_configured_split(cfg, 'train_dataloader', train.layout)
    sources = {loader: s for loader, s in zip(LOADERS, (train, val, test), strict=True) if cfg.get(loader)}
    datasets = []
    unique_sources: list[Source] = []
    for source in sources.values():
        if any((source.path, source.split) == (other.path, other.split) for other in unique_sources):
            continue
        unique_sources.append(source)
        annotations = read_annotations(source.layout, source.split, labelled=source is train)
        annotations.report.raise_errors()
        datasets.append(annotations)
    _check_consistent(datasets)
    classes = find_classes((name for annotations in datasets for name in annotations.classes), [])
    listed = (unwrap_dataset(cfg.train_dataloader.dataset).get('metainfo') or {}).get('classes') or ()
    names, known = set(map(normalize_name, classes)), set(map(normalize_name, listed))
    if names == known or (own and names <= known):
        classes = list(listed)
    if not classes:
        raise UserError(f'{data} has no labelled objects')
    for loader, source in sources.items():
        _set_loader_source(cfg, loader, source, classes)
    training_digests = {record.digest for record in datasets[0].records}
    overlapping = [
        dict(data_root=source.path, split=source.split)
        for source, annotations in zip(unique_sources, datasets, strict=True)
        if source is not train and any(record.digest in training_digests for record in annotations.records)
    ]
    if not train.part and val is not train and (val.path, val.split) == (train.path, train.split):
        raise UserError(f'--val-data {val_data} is the training data; drop it to hold out 20% of the images')
    if overlapping:
        unwrap_dataset(cfg.train_dataloader.dataset).exclude = overlapping
    set_num_classes(cfg, len(classes))
    choice = f'Training on {train}; validating on {val}; testing on {test}. {len(classes)} classes: {", ".join(classes[:30])}'
    training, held_out = datasets[0].records, [record for annotations in datasets[1:] for record in annotations.records]
    if train.part and len({record.digest for record in training}) > 1:
        max_val_digest = resolve_max_val_digest(training)
        training, held_out = (select_part(training, part, max_val_digest) for part in ('train', 'val'))
    unlearnable = find_unlearnable_classes(training, held_out)
    warning = (
        f'Warning: these classes have validation or test objects but no training object: {", ".join(unlearnable[:30])}'
    )
    return [choice, *_describe_unused_images(layout, datasets), *[warning] * bool(unlearnable)]


def use_test_data(cfg: Config, data: str | Path, split: str | None, trained_on: dict) -> str:
    """Set the test loader from the data, given the checkpoint's dataset metadata. Returns the choice, in words."""
    source = _open_source(data)
    source.split = split or _get_configured_split(cfg, 'test_dataloader', source.layout)
    divided = trained_on.get('divided')
    if split is None and divided:
        # If these are the images that training divided, most of them were trained on.
        whole = source.layout.add_unsplit_directories(source.layout.find_split('train', 'trainval'))
        digests = [record.digest for record in read_annotations(source.layout, whole).records]
        trained_count = count_packed(digests, trained_on.get('trained_digests') or '')
        if trained_count or str(source.layout.root) in divided or compute_fingerprint(digests) in divided:
            source.split, source.part = whole, 'val'
    if source.split is None and source.part is None:
        source.split = source.layout.find_split('test')
        if source.split is None or not _has_labels(source):
            source.split = source.layout.find_split('val') or source.split
    listed = unwrap_dataset(cfg.test_dataloader.dataset).get('metainfo') or {}
    classes = trained_on.get('classes') or listed.get('classes') or read_annotations(source.layout).classes
    _set_loader_source(cfg, 'test_dataloader', source, classes)
    if source.split and not _has_labels(source):
        unwrap_dataset(cfg.test_dataloader.dataset).labelled = False
    return f'Testing on {source}'


def collect_data_digests(cfg: Config) -> Iterator[str]:
    """Yield a string for each image of the config's ``AutoDetDataset`` loaders, which changes with its pixels or boxes."""
    for loader in filter(None, map(cfg.get, LOADERS)):
        for dataset in find_dataset_configs(loader.dataset):
            if get_type_name(dataset) == 'AutoDetDataset':
                records = read_dataset_config(dataset).records
                if dataset.get('background'):
                    records += read_background(dataset.background, None, ValidationReport())
                yield from (f'{r.digest}{[(box.label, box.bbox, box.ignore) for box in r.boxes]}' for r in records)


def read_dataset_config(dataset: ConfigDict) -> Annotations:
    """Read the labelled images that an ``AutoDetDataset`` config names, before any division."""
    layout = Layout(dataset.get('ann_file') or dataset.data_root, (dataset.get('data_prefix') or {}).get('img'))
    return read_annotations(layout, dataset.get('split'), (dataset.get('metainfo') or {}).get('classes'), False)


def use_proposals(cfg: Config, store: str | Path) -> None:
    """Read proposals from a given store in every loader."""
    loaders = filter(None, map(cfg.get, LOADERS))
    for dataset in (dataset for loader in loaders for dataset in find_dataset_configs(loader.dataset)):
        if not dataset.get('num_proposals'):
            raise UserError('--proposals is for Fast R-CNN configs; this one makes its own with an RPN')
        dataset.proposal_store = str(Path(store).absolute())


def require_data(cfg: Config, loader: str) -> None:
    """Say how to get the data if the config's default directory lacks it."""
    dataset = unwrap_dataset(cfg[loader].dataset)
    root, sources = Path(dataset.get('data_root') or '.'), f'{dataset.get("split")} {dataset.get("ann_file")}'
    years = [year for year in ('2007', '2012') if f'VOC{year}/' in sources]
    missing = [y for y in years if not (root / f'VOC{y}').exists() and not (root.name == f'VOC{y}' and root.exists())]
    if missing and root.name == 'VOCdevkit':
        flag = '' if root.parent == Path('data') else f' --dir {shlex.quote(str(root.parent))}'
        commands = ' && '.join(f'mmdet-ohem data download voc{year}{flag}' for year in missing)
        raise UserError(f'no VOC data in {root}. Get it with `{commands}`, or pass --data PATH')
    if not root.exists():
        raise UserError(f'no data in {root}. Put it there (COCO is at cocodataset.org), or pass --data PATH')
