"""CVAT's XML for images."""

import posixpath
from pathlib import Path
from typing import Any

import numpy as np

from ...utils.errors import UserError
from ...utils.limits import MAX_CVAT_BYTES, MAX_PIXELS
from .documents import read_xml
from .records import AnnotationFile, Box, ParseContext, Record, parse_float
from .shapes import compute_corners, compute_ellipse, convert_bitmap, convert_polygons, rotate_points

_AREA_SHAPES = 'box', 'polygon', 'ellipse', 'mask'


def _read_root(path: Path) -> Any:
    root = read_xml(path, MAX_CVAT_BYTES)
    if root.find('track') is not None:
        raise UserError(f'{path} is in the format "CVAT for video"; export as "CVAT for images" or COCO')
    return root


def list_subsets(path: Path) -> list[str]:
    """Return the names of the subsets in a file, with '' for the images in none."""
    return list(dict.fromkeys(image.get('subset', '') for image in _read_root(path).iterfind('image')))


def _parse_numbers(element: Any, *keys: str) -> list[float]:
    return [parse_float(element.get(key), key) for key in keys]


def _parse_mask(element: Any, name: str) -> Box:
    left, top, width, height = map(round, _parse_numbers(element, 'left', 'top', 'width', 'height'))
    runs = [round(parse_float(value, 'a run length')) for value in element.get('rle', '').split(',')]
    if min(*runs, width, height) < 0 or not sum(runs) == width * height <= MAX_PIXELS:
        raise UserError(f'the run lengths of a mask do not fill its {width} x {height} pixels')
    return convert_bitmap(name, np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(height, width), left, top)


def _parse_shape(element: Any, where: str, context: ParseContext) -> Box:
    if not (name := element.get('label', '')).strip():
        raise UserError(f'a <{element.tag}> has no label')
    if element.tag == 'mask':
        return _parse_mask(element, name)
    if element.tag == 'polygon':
        pairs = [pair.partition(',')[::2] for pair in element.get('points', '').strip().rstrip(';').split(';')]
        return convert_polygons(
            name, [np.array([[parse_float(value, 'a coordinate') for value in pair] for pair in pairs])]
        )
    degrees = parse_float(element.get('rotation', 0), 'rotation') % 180
    if element.tag == 'ellipse':
        points = compute_ellipse(_parse_numbers(element, 'cx', 'cy'), _parse_numbers(element, 'rx', 'ry'))
    elif degrees:
        context.report.add('rotated box replaced by the box around it', where)
        points = compute_corners(_parse_numbers(element, 'xtl', 'ytl', 'xbr', 'ybr'))
    else:
        return Box(name, _parse_numbers(element, 'xtl', 'ytl', 'xbr', 'ybr'))
    return convert_polygons(name, [rotate_points(points, degrees)])


def _parse_image(element: Any, path: Path, context: ParseContext) -> Record:
    name, index = element.get('name', ''), context.file_index
    # A project's export has a directory per subset.
    if not (image := index.find_image(posixpath.join(element.get('subset', ''), name), path)):
        raise UserError(index.describe_missing(name))
    width, height = (round(parse_float(element.get(key) or 0, key)) for key in ('width', 'height'))
    record = Record(image.stem, image, path, width, height)
    for shape in element:
        if shape.tag in _AREA_SHAPES:
            record.boxes.append(_parse_shape(shape, image.name, context))
        elif shape.tag != 'tag':
            context.report.add(f'shape of type {shape.tag} dropped, because it has no area', image.name)
    return record


def parse_cvat(file: AnnotationFile, context: ParseContext) -> list[Record]:
    """Parse a file's images, or those of one subset."""
    root, records = _read_root(file.path), []
    used = {shape.get('label') for shape in root.iter(*_AREA_SHAPES)}
    for label in root.iterfind('meta//labels/label'):
        if label.findtext('name') in used or label.findtext('type') in ('rectangle', *_AREA_SHAPES):
            context.declared_classes.setdefault(label.findtext('name', ''), None)
    for element in root.iterfind('image'):
        try:
            if file.subset in (None, element.get('subset', '')):
                records.append(_parse_image(element, file.path, context))
        except UserError as error:
            context.report.error(f'{file.path}, line {element.sourceline}: {error}')
    return records
