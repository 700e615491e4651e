"""The one reader of annotated images, behind every command."""

import copy
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...utils.errors import UserError
from .classes import assign_labels, find_classes
from .coco import parse_coco
from .cvat import parse_cvat
from .discovery import Layout
from .file_index import normalize_name
from .labelme import parse_labelme
from .records import AnnotationFile, Annotations, ParseContext, Record, ValidationReport
from .splits import SPLIT_NAMES, infer_split_name
from .validation import fit_to_images
from .voc import parse_voc, parse_voc_list
from .yolo import parse_yolo

_PARSERS = dict(
    voc=parse_voc, voc_list=parse_voc_list, coco=parse_coco, yolo=parse_yolo, labelme=parse_labelme, cvat=parse_cvat
)


def _parse_files(files: Sequence[AnnotationFile], context: ParseContext) -> list[Record]:
    records = []
    for names in {id(file.class_names): file.class_names for file in files}.values():
        context.declared_classes.update(dict.fromkeys(names or ()))
    for file in files:
        try:
            records += _PARSERS[file.format](file, context)
        except UserError as error:
            context.report.error(error)
    return records


def _drop_repeats(records: list[Record], report: ValidationReport) -> dict[Path, Record]:
    by_image: dict[Path, Record] = {}
    for record in records:
        first = by_image.setdefault(record.path, record)
        if first is not record and first.boxes == record.boxes:
            report.add('image annotated twice alike, used once', record.path.name, 'note')
        elif first is not record:
            report.error(f'{record.path} is annotated twice, differently: in {first.source} and {record.source}')
    return by_image


def _make_ids_unique(records: list[Record], root: Path) -> None:
    """Replace each id that several images have by the image's relative path."""
    counts = Counter(record.id for record in records)
    for record in records:
        if counts[record.id] > 1:
            record.id = Path(os.path.relpath(record.path, root)).as_posix()


def read_annotations(
    layout: Layout, split: str | None = None, classes: Sequence[str] | None = None, labelled: bool = True
) -> Annotations:
    """Read and check a split, or everything. Faults go into the result's ``report``; they are not raised.

    Args:
        layout: Where the files are.
        split: A name that ``Layout.get_files`` takes.
        classes: The classes to keep, in label order. By default, all that the data has.
        labelled: False allows listed images with no annotation file, as in a test server's split.
    """
    files, report = layout.get_files(split), copy.deepcopy(layout.report)
    context = ParseContext(layout.file_index, report, labelled)
    by_image = _drop_repeats(_parse_files(files, context), report)
    if not any(file.format == 'voc_list' for file in files):
        directories = {os.path.dirname(path) for path in by_image}
        is_whole_directory = split is None and layout.path == layout.root
        is_partial = split is not None and sum(map(len, layout.splits.values())) > len(files)
        for path in layout.file_index.images:  # another split can have the other images of a directory
            if path not in by_image and not is_partial and (is_whole_directory or os.path.dirname(path) in directories):
                report.add('image with no annotation here left out', path.name)
    if not by_image and not any(problem.level == 'error' for problem in report.problems):
        report.error(f'{layout.root}: {"the data" if split is None else f"the split {split!r}"} has no images')
    records = fit_to_images(list(by_image.values()), report)
    _make_ids_unique(records, layout.root)
    used_names = (box.name for record in records for box in record.boxes)
    names = find_classes(context.declared_classes, used_names) if classes is None else list(classes)
    assign_labels(records, names, report)
    for record in records:
        if labelled and not record.boxes:
            report.add('image with no objects kept as background', record.path.name, 'note')
    ids = {normalize_name(name): key for name, key in context.declared_classes.items()}
    category_ids = {name: key for name in names if (key := ids.get(normalize_name(name))) is not None}
    return Annotations(layout.root, records, names, report, category_ids)


def group_by_split(layout: Layout, records: Sequence[Record]) -> dict[str, list[Record]]:
    """Return the ``records`` of each split in ``SPLIT_NAMES`` that has any. Splits of several years are joined."""
    groups: dict[str, list[Record]] = {}
    context = ParseContext(layout.file_index, ValidationReport(), labelled=False)
    for name in SPLIT_NAMES:
        files = [
            file
            for key, own in layout.splits.items()
            if '_' not in key.rpartition('/')[2]
            and infer_split_name((key.rpartition('/')[2],)).rstrip('0123456789') == name
            for file in own
        ]
        sources = {file.path for file in files if file.format in ('voc', 'yolo', 'labelme')}  # each has one image
        paths = {record.path for record in _parse_files([file for file in files if file.path not in sources], context)}
        if members := [record for record in records if record.source in sources or record.path in paths]:
            groups[name] = members
    return groups
