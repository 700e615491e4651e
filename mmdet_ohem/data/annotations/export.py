"""Writing validated annotations as COCO, YOLO or VOC. Each writer takes the images under their new names."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from lxml import etree

from ...utils.errors import UserError
from .records import Annotations, Box, Record


@dataclass
class Export:
    """A dataset to write into ``directory``."""

    directory: Path
    data: Annotations
    names: Mapping[Path, str]  # each image's new file name; their stems are unique
    splits: Mapping[str, Sequence[Record]]

    def write_text(self, name: str, text: str) -> None:
        """Write one file."""
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text, encoding='utf-8', errors='backslashreplace')

    def get_stem(self, record: Record) -> str:
        """Return an image's new name without its extension."""
        return Path(self.names[record.path]).stem


def build_coco(data: Annotations, records: Sequence[Record], names: Mapping[Path, str]) -> dict:
    """Return COCO's structure for ``records``. An image has the same id in every split."""
    category_ids = [data.category_ids.get(name) for name in data.classes]
    if not all(isinstance(key, int) for key in category_ids) or len(set(category_ids)) < len(category_ids):
        category_ids = list(range(1, len(data.classes) + 1))
    has_own_ids = all(isinstance(record.id, int) for record in data.records)
    ids = {record.path: record.id if has_own_ids else index for index, record in enumerate(data.records, 1)}
    annotations: list[dict] = []
    for record in records:
        for box in record.boxes:
            x1, y1, x2, y2 = box.bbox
            entry = dict(id=len(annotations) + 1, image_id=ids[record.path], category_id=category_ids[box.label])
            annotations.append(
                entry
                | dict(bbox=[round(v, 3) for v in (x1, y1, x2 - x1, y2 - y1)], area=box.area or (x2 - x1) * (y2 - y1))
                | dict(segmentation=box.mask or [], iscrowd=int(box.ignore), ignore=int(box.ignore))
            )
    return dict(
        info={},
        licenses=[],
        images=[dict(id=ids[r.path], file_name=names[r.path], width=r.width, height=r.height) for r in records],
        categories=[
            dict(id=key, name=name, supercategory='') for key, name in zip(category_ids, data.classes, strict=True)
        ],
        annotations=annotations,
    )


def write_coco(export: Export) -> None:
    """Write ``annotations/<split>.json``, and ``annotations/instances.json`` for the images in no split."""
    assigned = {record.path for records in export.splits.values() for record in records}
    unassigned = [record for record in export.data.records if record.path not in assigned]
    for name, records in {**export.splits, 'instances': unassigned}.items():
        if records:
            export.write_text(f'annotations/{name}.json', json.dumps(build_coco(export.data, records, export.names)))


def _is_one_polygon(box: Box) -> bool:
    return isinstance(box.mask, list) and len(box.mask) == 1


def write_yolo(export: Export) -> None:
    """Write ``labels/``, a list per split and ``data.yaml``. Rows are polygons only if every object is one."""
    data = export.data
    has_polygons = all(_is_one_polygon(box) for record in data.records for box in record.boxes if not box.ignore)
    for record in data.records:
        rows, size = [], np.array([record.width, record.height])
        for box in record.boxes:
            if box.ignore:
                data.report.add('ignore region left out, because YOLO has none', record.path.name)
                continue
            corners = np.reshape(box.bbox, (2, 2))
            points = (
                np.reshape(box.mask[0], (-1, 2))
                if has_polygons
                else np.stack([corners.mean(0), corners[1] - corners[0]])
            )
            rows.append(
                ' '.join([str(box.label), *(f'{value:.8f}' for value in (points / size).clip(0, 1).flat)]) + '\n'
            )
        export.write_text(f'labels/{export.get_stem(record)}.txt', ''.join(rows))
    for name, records in export.splits.items():
        export.write_text(f'{name}.txt', ''.join(f'./images/{export.names[record.path]}\n' for record in records))
    description = {name: f'{name}.txt' for name in export.splits} or {'train': 'images'}
    export.write_text(
        'data.yaml',
        yaml.safe_dump({**description, 'names': dict(enumerate(data.classes))}, allow_unicode=True, sort_keys=False),
    )


def _add_elements(parent: etree._Element, **texts: object) -> None:
    for tag, text in texts.items():
        try:
            etree.SubElement(parent, tag).text = str(text)
        except ValueError:
            raise UserError(f'XML cannot hold the name {text!r}; rename it, or export as coco') from None


def write_voc(export: Export) -> None:
    """Write ``Annotations/`` and ``ImageSets/Main/``."""
    for record in export.data.records:
        root = etree.Element('annotation')
        _add_elements(root, filename=export.names[record.path])
        _add_elements(etree.SubElement(root, 'size'), width=record.width, height=record.height, depth=3)
        for box in record.boxes:
            element = etree.SubElement(root, 'object')
            _add_elements(element, name=box.name, pose='Unspecified', truncated=0, difficult=int(box.ignore))
            corners = (f'{round(value + 1, 3):.10g}' for value in box.bbox)
            _add_elements(
                etree.SubElement(element, 'bndbox'), **dict(zip(('xmin', 'ymin', 'xmax', 'ymax'), corners, strict=True))
            )
        export.write_text(
            f'Annotations/{export.get_stem(record)}.xml', etree.tostring(root, encoding='unicode', pretty_print=True)
        )
    for name, records in export.splits.items():
        export.write_text(f'ImageSets/Main/{name}.txt', ''.join(f'{export.get_stem(record)}\n' for record in records))


FORMATS = {'coco': ('images', write_coco), 'yolo': ('images', write_yolo), 'voc': ('JPEGImages', write_voc)}
