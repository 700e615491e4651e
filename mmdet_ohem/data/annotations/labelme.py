"""LabelMe JSON: one file per image."""

import base64
import io
import math
from collections import defaultdict

import numpy as np
from PIL import Image

from ...utils.errors import UserError
from ...utils.limits import MAX_PIXELS
from .documents import read_json
from .file_index import normalize_name
from .records import AnnotationFile, Box, ParseContext, Record, parse_bool, parse_float
from .shapes import compute_ellipse, convert_bitmap, convert_polygons

_AREA_SHAPES = 'rectangle', 'polygon', 'oriented_rectangle', 'rotation', 'circle', 'mask'
_LINE_SHAPES = 'point', 'points', 'line', 'linestrip'


def _decode_mask(text: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=['PNG']) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError('too many pixels')
            return np.array(image.convert('L')) > 0
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f'its mask is not a readable PNG ({error})') from None


def _parse_shape(shape: dict, kind: str) -> Box:
    if kind not in _AREA_SHAPES:
        raise UserError(f'the shape_type {kind!r} is none of {", ".join(_AREA_SHAPES + _LINE_SHAPES)}')
    name = str(shape['label'] if shape['label'] is not None else '')
    if any(not isinstance(point, list) or len(point) != 2 for point in shape['points']) or len(shape['points']) < 2:
        raise UserError('"points" must be two or more [x, y] pairs')
    if not name.strip():
        raise UserError('it has no label')
    points = np.array([[parse_float(value, 'a coordinate') for value in point] for point in shape['points']])
    if kind == 'mask':
        return convert_bitmap(name, _decode_mask(shape['mask']), *points[0])
    if kind == 'circle':
        points = compute_ellipse(points[0], [math.dist(points[0], points[1])] * 2)
    return convert_polygons(name, [points])


def _merge_boxes(parts: list[Box]) -> Box:
    corners = np.reshape([part.bbox for part in parts], (-1, 2))
    mask = [polygon for part in parts for polygon in part.mask] if all(part.mask for part in parts) else None
    return Box(parts[0].name, [*corners.min(0).tolist(), *corners.max(0).tolist()], parts[0].ignore, mask=mask)


def _parse_shapes(shapes: list[dict], where: str, context: ParseContext) -> list[Box]:
    groups: dict[object, list[Box]] = defaultdict(list)  # the shapes of one label and group are one object
    for index, shape in enumerate(shapes):
        if (kind := normalize_name(shape.get('shape_type') or 'polygon')) in _LINE_SHAPES:
            context.report.add(f'shape of type {kind} dropped, because it has no area', where)
            continue
        try:
            box = _parse_shape(shape, kind)
            box.ignore = parse_bool(shape.get('difficult'), 'difficult')
        except UserError as error:
            raise UserError(f'shape {index + 1}: {error}') from None
        groups[index if shape.get('group_id') is None else (box.name, shape['group_id'])].append(box)
    return list(map(_merge_boxes, groups.values()))


def parse_labelme(file: AnnotationFile, context: ParseContext) -> list[Record]:
    """Parse one image's file. Its own name finds the image, and only failing that ``imagePath``."""
    path, index, data = file.path, context.file_index, read_json(file.path)
    try:
        declared = str(data.get('imagePath') or '')
        if not (image := index.find_image(path.stem, path, declared) or index.find_image(declared, path)):
            advice = '; the embedded imageData is not used, so save the image beside this file' * bool(
                data.get('imageData')
            )
            raise UserError(index.describe_missing(path.stem) + advice)
        width, height = (round(parse_float(data.get(key) or 0, key)) for key in ('imageWidth', 'imageHeight'))
        return [Record(path.stem, image, path, width, height, _parse_shapes(data['shapes'], path.name, context))]
    except KeyError as error:
        raise UserError(f'{path}: an entry lacks the key {error}') from None
    except (TypeError, AttributeError):
        raise UserError(f'{path}: "shapes" must be a list of objects with a label and points') from None
    except UserError as error:
        raise UserError(f'{path}: {error}') from None
