"""YOLO label files: one per image, with a row per object."""

import numpy as np

from ...utils.errors import UserError
from ...utils.limits import MAX_LABEL_BYTES
from .documents import read_lines
from .records import AnnotationFile, Box, ParseContext, Record, parse_float
from .shapes import convert_polygons

_MAX_OVERSHOOT = 0.5  # of the image; a value further outside [0, 1] is in pixels


def _parse_row(row: str, file: AnnotationFile) -> Box:
    class_id, *values = (parse_float(field, 'a value') for field in row.split())
    names = file.class_names
    if not class_id.is_integer() or class_id < 0 or (names is not None and class_id >= len(names)):
        raise UserError(
            f'the class id {class_id:g} is not ' + (f'among the {len(names)} classes' if names else 'an index')
        )
    name, values = names[int(class_id)] if names else str(int(class_id)), values[:4] if file.has_keypoints else values
    if len(values) < 4 or len(values) % 2:
        raise UserError(f'expected a class id and then x, y, width, height or x y pairs, got {len(values)} values')
    if min(values) < -_MAX_OVERSHOOT or max(values) > 1 + _MAX_OVERSHOOT:
        raise UserError(
            f'expected fractions of the image, got {max(values, key=abs):g}; divide by its width and height'
        )
    if len(values) > 4:
        return convert_polygons(name, [np.reshape(values, (-1, 2))])
    x, y, width, height = values
    return Box(name, [x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def parse_yolo(file: AnnotationFile, context: ParseContext) -> list[Record]:
    """Parse one image's file. An empty one is an image with no objects."""
    path, boxes = file.path, []
    for number, row in enumerate(read_lines(path, MAX_LABEL_BYTES), 1):
        try:
            boxes += [_parse_row(row, file)] if row else []
        except UserError as error:
            raise UserError(f'{path}, line {number}: {error}') from None
    try:
        if not (image := context.file_index.find_image(path.stem, path)):
            raise UserError(context.file_index.describe_missing(path.stem))
    except UserError as error:
        raise UserError(f'{path}: {error}') from None
    if file.class_names is None:
        context.report.add('label file with no data.yaml or classes.txt, so its classes are numbers', path.name)
    return [Record(path.stem, image, path, boxes=boxes, is_upright=True, is_normalized=True)]
