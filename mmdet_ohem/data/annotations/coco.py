"""COCO JSON files, including the variants that labelling tools write."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...utils.errors import UserError
from .documents import read_json
from .records import AnnotationFile, Box, ParseContext, Record, parse_bool, parse_float
from .shapes import compute_corners, convert_polygons, rotate_points

_EDGE_TOLERANCE = 2  # pixels


def _parse_id(value: Any) -> int | str:
    """Make 7, 7.0 and "7" one id."""
    if isinstance(value, int):
        return value
    text = str(value).strip()
    return int(text.removesuffix('.0')) if text.removesuffix('.0').isdecimal() else text


def _index_by_id(entries: list[dict], what: str) -> dict[int | str, dict]:
    entries_by_id: dict[int | str, dict] = {}
    for entry in entries:
        if entries_by_id.setdefault(_parse_id(entry['id']), entry) != entry:
            raise UserError(f'two {what} have the id {entry["id"]!r}')
    return entries_by_id


def _parse_annotation(entry: dict, name: str, is_all_crowd: bool, where: str, context: ParseContext) -> Box:
    bbox = entry.get('bbox')
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f'bbox is {bbox!r}, not [x, y, width, height]')
    x, y, width, height = (parse_float(value, 'a bbox value') for value in bbox)
    area = parse_float(entry.get('area') or 0, 'area')
    box = Box(name, [x, y, x + width, y + height], False, area if area > 0 else None, entry.get('segmentation'))
    attributes = entry['attributes'] if isinstance(entry.get('attributes'), dict) else {}  # CVAT's
    box.ignore = parse_bool(entry.get('ignore'), 'ignore')
    if parse_bool(entry.get('iscrowd'), 'iscrowd') and not box.ignore:
        box.ignore = not (is_all_crowd or ('occluded' in attributes and isinstance(box.mask, dict)))
        if not box.ignore:
            context.report.add('iscrowd, which CVAT sets on every mask, read as an object', where)
    if not box.mask and (degrees := parse_float(attributes.get('rotation') or 0, 'rotation')) % 180:
        context.report.add('rotated box replaced by the box around it', where)
        box.bbox = convert_polygons(name, [rotate_points(compute_corners(box.bbox), degrees)]).bbox
    return box


def _correct_corner_boxes(records: list[Record], path: Path, context: ParseContext) -> None:
    """Detect a file whose ``bbox`` values are two corners. The areas prove it; boxes past the edge only suggest it."""
    pairs = [(record, box) for record in records for box in record.boxes]
    if not pairs or not all(box.bbox[2] > 2 * box.bbox[0] and box.bbox[3] > 2 * box.bbox[1] for _, box in pairs):
        return
    limits = np.array([(record.width or np.inf, record.height or np.inf) for record, _ in pairs]) + _EDGE_TOLERANCE
    starts, ends = np.hsplit(np.array([box.bbox for _, box in pairs]), 2)
    values, areas = ends - starts, np.array([box.area or 0 for _, box in pairs])
    if (values > limits).any():
        return
    if np.allclose((values - starts).prod(1), areas, 0.01) and not np.allclose(values.prod(1), areas, 0.05):
        context.report.add('file whose bbox values are x1, y1, x2, y2, as their areas show, read as such', path.name)
        for (_, box), corner in zip(pairs, values.tolist(), strict=True):
            box.bbox[2:] = corner
    elif (outside_count := int((ends > limits).any(1).sum())) >= max(2, len(pairs) / 10):
        raise UserError(
            f'{outside_count} of {len(pairs)} boxes leave their image, but all fit as x1, y1, x2, y2; write each bbox '
            'as [x, y, width, height]'
        )


def _parse_images(images: dict[int | str, dict], path: Path, context: ParseContext) -> dict[int | str, Record]:
    records, index = {}, context.file_index
    named_correctly, named_wrongly = 0, []
    for key, entry in images.items():
        name = str(entry['file_name']).strip()
        absolute = (Path(str(value)) for value in (name, entry.get('path')) if os.path.isabs(str(value)))
        image = next(filter(os.path.isfile, absolute), None) or index.find_image(name, path)
        if image is None:
            context.report.error(f'{path}: {index.describe_missing(name)}')
            continue
        width, height = (
            round(parse_float(entry.get(side) or 0, f'the {side} of {name}')) for side in ('width', 'height')
        )
        records[key] = Record(key, image, path, width, height)
        directory = PurePosixPath(name.replace('\\', '/')).parent.name
        named_correctly += directory == image.parent.name
        named_wrongly += [(key, name)] * (directory not in ('', '..', image.parent.name))
    for key, name in named_wrongly if named_correctly else ():  # the other names show that their directories are real
        context.report.error(f'{path}: {index.describe_missing(name)}')
        del records[key]
    return records


def _declare_classes(categories: dict[int | str, dict], used: set, context: ParseContext) -> None:
    for key, entry in sorted(categories.items(), key=lambda item: (isinstance(item[0], str), item[0])):
        if entry['name'] is None or not str(entry['name']).strip():
            raise UserError(f'category {key!r} has no name')
        # Roboflow lists the project's name as a category that is the parent of all others.
        is_unused_first = key == 0 and key not in used
        if is_unused_first and {c.get('supercategory') for c in categories.values() if c is not entry} == {
            entry['name']
        }:
            context.report.add('parent category with no boxes left out', entry['name'], 'note')
        else:
            context.declared_classes.setdefault(str(entry['name']), key)


def _parse_dataset(data: dict, path: Path, context: ParseContext) -> list[Record]:
    categories, images = (
        _index_by_id(data.get('categories') or [], 'categories'),
        _index_by_id(data['images'], 'images'),
    )
    records, annotations, used = _parse_images(images, path, context), data.get('annotations') or [], set()
    is_all_crowd = all(entry.get('iscrowd') in (1, '1') for entry in annotations)
    for position, entry in enumerate(annotations):
        image_id, category = _parse_id(entry['image_id']), _parse_id(entry['category_id'])
        try:
            if image_id not in images:
                raise UserError(f'image_id {image_id!r} is not among the images')
            if category not in categories:
                raise UserError(f'category_id {category!r} is not among the categories')
            used.add(category)
            if record := records.get(image_id):
                name = str(categories[category]['name'])
                record.boxes.append(_parse_annotation(entry, name, is_all_crowd, record.path.name, context))
        except UserError as error:
            context.report.error(f'{path}: annotation {entry.get("id", position)}: {error}')
    _declare_classes(categories, used, context)
    _correct_corner_boxes(list(records.values()), path, context)
    if isinstance(data.get('info'), dict) and data['info'].get('contributor') == 'Label Studio':
        for record in records.values():  # it declares the stored size, but labels the image as a browser shows it
            record.is_upright = True
    return list(records.values())


def parse_coco(file: AnnotationFile, context: ParseContext) -> list[Record]:
    """Parse a dataset's file."""
    path, data = file.path, read_json(file.path)
    if not isinstance(data, dict) or 'images' not in data:
        raise UserError(
            f'{path}: neither COCO nor LabelMe JSON, because it has no "images" or "shapes"; export as COCO'
        )
    if 'annotations' not in data:
        context.report.add('file with no "annotations": its images count as free of objects', path.name)
    try:
        return _parse_dataset(data, path, context)
    except KeyError as error:
        raise UserError(f'{path}: an entry lacks the key {error}') from None
    except (TypeError, AttributeError):
        raise UserError(f'{path}: "images", "annotations" and "categories" must be lists of objects') from None
    except UserError as error:
        raise UserError(f'{path}: {error}') from None
