"""PASCAL VOC XML files and split lists."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from ...utils.errors import UserError
from ...utils.limits import MAX_LIST_BYTES, MAX_XML_BYTES
from .documents import read_lines, read_xml
from .file_index import normalize_stem
from .records import AnnotationFile, Box, ParseContext, Record, ValidationReport, parse_bool, parse_float


def _parse_object(element: Any) -> Box:
    name, corners = element.findtext('name', ''), element.findall('bndbox')
    if not name.strip():
        raise UserError('an <object> has no <name>')
    if len(corners) != 1:
        raise UserError(f'the object {name.strip()!r} has {len(corners)} <bndbox> elements, not one')
    bbox = [parse_float(corners[0].findtext(tag), f'<{tag}>') - 1 for tag in ('xmin', 'ymin', 'xmax', 'ymax')]
    return Box(name, bbox, parse_bool(element.findtext('difficult'), '<difficult>'))


def parse_voc(file: AnnotationFile, context: ParseContext) -> list[Record]:
    """Parse one image's file. Its own name finds the image, because ``<filename>`` is often stale."""
    path, index = file.path, context.file_index
    root = read_xml(path, MAX_XML_BYTES)
    try:
        if root.tag != 'annotation':
            raise UserError(f'the root element is <{root.tag}>, not <annotation>; export as PASCAL VOC or COCO')
        declared = root.findtext('filename', '').strip()
        image = index.find_image(path.stem, path, declared) or index.find_image(declared, path)
        if image is None:
            raise UserError(index.describe_missing(path.stem))
        width, height = (
            parse_float(root.findtext(f'size/{t}', '').strip() or 0, f'<{t}>') for t in ('width', 'height')
        )
        return [
            Record(path.stem, image, path, round(width), round(height), list(map(_parse_object, root.iter('object'))))
        ]
    except UserError as error:
        raise UserError(f'{path}: {error}') from None


def read_list(path: Path, report: ValidationReport) -> list[str]:
    """Return the names in a split list, in order."""
    names: dict[str, None] = {}
    for name in filter(None, read_lines(path, MAX_LIST_BYTES)):
        if name in names:
            report.add('name listed twice, used once', f'{name} in {path.name}')
        names[name] = None
    return list(names)


def parse_voc_list(file: AnnotationFile, context: ParseContext) -> list[Record]:
    """Parse the images of a split list. An image without an XML file has itself as its ``source``."""
    path, index = file.path, context.file_index
    directory = path.parents[2].parts if path.parent.parent.name.lower() == 'imagesets' else ()
    xml_paths = defaultdict(list)
    for xml_path in index.files['.xml']:
        if xml_path.parts[: len(directory)] == directory:
            stem = normalize_stem(xml_path.stem)
            for key in (stem, f'{xml_path.parent.name}/{stem}'):
                xml_paths[key].append(xml_path)
    records = []
    for name in read_list(path, context.report):
        try:
            stem, parent = normalize_stem(name.removesuffix('.xml')), Path(name.replace('\\', '/')).parent.name
            matches = xml_paths.get(f'{parent}/{stem}') or xml_paths.get(stem, [])
            if len(matches) > 1:
                matches = [match for match in matches if match.as_posix().endswith(f'/{name}.xml')] or matches
            if len(matches) > 1:
                raise UserError(f'{path}: {name!r} could be {matches[0]} or {matches[1]}')
            if matches:
                records += parse_voc(AnnotationFile(matches[0], 'voc'), context)
            elif not context.labelled and (image := index.find_image(name, path)):
                records.append(Record(image.stem, image, image))
            else:
                raise UserError(f'{path} lists {name!r}, which has no {"XML file" if context.labelled else "image"}')
        except UserError as error:
            context.report.error(error)
    return records
