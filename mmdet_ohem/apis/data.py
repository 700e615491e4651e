"""Checking, exporting and downloading data."""

import shutil
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from ..data.annotations.classes import find_unlearnable_classes
from ..data.annotations.discovery import Layout
from ..data.annotations.export import FORMATS, Export
from ..data.annotations.file_index import normalize_stem
from ..data.annotations.reader import group_by_split, read_annotations
from ..data.annotations.records import Annotations, Record, ValidationReport
from ..utils.errors import UserError


def _summarize_data(data: Annotations, splits: dict[str, list[Record]]) -> dict:
    counts = Counter((box.label, box.ignore) for record in data.records for box in record.boxes)
    return dict(
        images=len(data.records),
        boxes=counts.total(),
        classes=data.classes,
        per_class={name: dict(boxes=counts[i, False], ignored=counts[i, True]) for i, name in enumerate(data.classes)},
        splits={name: len(records) for name, records in splits.items()},
        problems=[asdict(problem) | {'message': str(problem)} for problem in data.report.problems],
    )


def check_data(path: str | Path, split: str | None = None, classes: Sequence[str] | None = None) -> dict:
    """Return what training would load, drop or sanitize. ``boxes`` includes ignore regions. Errors are ``problems``."""
    try:
        layout = Layout(path)
        data = read_annotations(layout, split, classes)
    except (UserError, OSError) as error:
        data = Annotations(Path(path), [], [], ValidationReport(), {})
        data.report.error(error)
        return _summarize_data(data, {})
    splits = group_by_split(layout, data.records) if split is None else {}
    training, held_out = splits.get('train') or splits.get('trainval'), splits.get('val', []) + splits.get('test', [])
    for name in find_unlearnable_classes(training, held_out) if training else ():
        data.report.add('class with validation or test objects but no training object', name)
    return _summarize_data(data, splits)


def _choose_file_names(records: Sequence[Record]) -> dict[Path, str]:
    names, used = {}, {'classes', 'labels'}  # a YOLO reader takes these text files for class names
    for index, record in enumerate(records):
        stem = ' '.join(record.path.stem.split())
        while normalize_stem(stem) in used:
            stem = f'{stem}_{index}'
        used.add(normalize_stem(stem))
        names[record.path] = stem + record.path.suffix
    return names


def export_data(path: str | Path, format: str, out: str | Path, split: str | None = None) -> dict:
    """Write the validated annotations, with their splits and copies of the images, to the new directory ``out``.

    ``format`` is 'coco', 'yolo' or 'voc'. Returns what ``check_data`` does.
    """
    if format not in FORMATS:
        raise UserError(f'format must be one of {", ".join(FORMATS)}, got {format!r}')
    layout, out = Layout(path), Path(out).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f'{out} exists and is not an empty directory; pass another --out')
    if layout.path.is_dir() and out.is_relative_to(layout.path.resolve()):
        raise UserError(f'{out} is inside the data, which would then have every image twice; pass another --out')
    data = read_annotations(layout, split)
    data.report.raise_errors()
    splits = group_by_split(layout, data.records)
    if layout.add_unsplit_directories('train') != 'train':  # training would use these too
        sources = {file.path for file in layout.splits['']}
        for name in splits.keys() & {'train', 'trainval'}:
            splits[name] += [record for record in data.records if record.source in sources]
    image_directory, write_annotations = FORMATS[format]
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(
        dir=out.parent, prefix='.exporting'
    ) as staging:  # an interruption leaves no partial dataset
        export = Export(Path(staging, 'data'), data, _choose_file_names(data.records), splits)
        (export.directory / image_directory).mkdir(parents=True)
        write_annotations(export)
        for source, name in tqdm(export.names.items(), 'Copying images', unit='image', delay=1):
            shutil.copyfile(source, export.directory / image_directory / name)
        export.directory.replace(out)
    return _summarize_data(data, splits)


def download_voc(name: str, directory: Path, mirror: str | None = None) -> Path:
    """Download, verify and unpack 'voc2007' (trainval and test) or 'voc2012' (trainval). Returns its directory."""
    from torchvision.datasets.utils import download_and_extract_archive
    from torchvision.datasets.voc import DATASET_YEAR_DICT

    year = name.removeprefix('voc')
    target = directory / 'VOCdevkit' / f'VOC{year}'
    if target.exists():
        raise UserError(f'{target} already exists; remove it to download it again')
    target.parent.mkdir(parents=True, exist_ok=True)
    # Unpacked aside, so that an interrupted download is never taken for the dataset.
    with TemporaryDirectory(dir=directory, prefix='.unpacking') as staging:
        for key in (year, '2007-test') if year == '2007' else (year,):
            archive = DATASET_YEAR_DICT[key]
            url = f'{mirror.rstrip("/")}/{archive["filename"]}' if mirror else archive['url']
            try:
                download_and_extract_archive(url, str(directory), staging, archive['filename'], archive['md5'])
            except (OSError, RuntimeError, ValueError, tarfile.TarError) as error:
                raise UserError(f'cannot get {url} ({error}); try again, or pass --mirror URL') from None
        Path(staging, 'VOCdevkit', target.name).rename(target)
    return target
