"""Making annotations agree with their images."""

from ...utils.errors import UserError
from ...utils.images import ImageMetadata, infer_bit_depth, inspect_images
from .records import Box, Record, ValidationReport


def _apply_orientation(box: Box, orientation: int, width: int, height: int) -> None:
    """Move a box from the stored pixels to the upright image, of the given size."""
    x1, y1, x2, y2 = box.bbox
    if orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in (2, 3, 6, 7):
        x1, x2 = width - x2, width - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = height - y2, height - y1
    box.bbox, box.mask = [x1, y1, x2, y2], None


def _is_labelled_as_stored(record: Record, metadata: ImageMetadata) -> bool | None:
    """Tell from the declared size whether the labelling tool ignored EXIF rotation; None if that cannot tell."""
    if metadata.orientation < 5 or metadata.width == metadata.height or not (record.width and record.height):
        return None
    return (record.width, record.height) == (metadata.height, metadata.width)


def _check_pixel_units(record: Record) -> None:
    for x1, y1, x2, y2 in (box.bbox for box in record.boxes):
        if max(x1, y1, x2, y2) <= 1.001 and 0 < abs(x2 - x1) < 1 and 0 < abs(y2 - y1) < 1:
            raise UserError(f'{record.source}: a box of {record.path.name} is in fractions of the image, not pixels')


def _sanitize_boxes(record: Record, report: ValidationReport) -> None:
    kept = []
    for box in record.boxes:
        x1, y1, x2, y2 = box.bbox
        if x1 > x2 or y1 > y2:
            report.add('inverted box swapped', record.get_file_name())
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
        box.bbox = [max(x1, 0), max(y1, 0), min(x2, record.width), min(y2, record.height)]
        if box.bbox[0] >= box.bbox[2] or box.bbox[1] >= box.bbox[3]:
            report.add('box with no area in the image dropped', record.get_file_name())
            continue
        if max(-x1, -y1, x2 - record.width, y2 - record.height) > 0.01:
            report.add('box past the edge clipped', record.get_file_name())
        kept.append(box)
    record.boxes = kept


def _scale_to_pixels(record: Record) -> None:
    size = record.width, record.height
    for box in record.boxes:
        box.bbox = [round(value * size[index % 2], 3) for index, value in enumerate(box.bbox)]
        box.mask = box.mask and [[value * size[index % 2] for index, value in enumerate(part)] for part in box.mask]
    record.is_normalized = False


def _orient_boxes(record: Record, metadata: ImageMetadata, exif_conventions: set, report: ValidationReport) -> None:
    """Check the declared size, and move the boxes to the upright image if they were drawn on the stored pixels."""
    is_stored = _is_labelled_as_stored(record, metadata)
    if not (record.width and record.height):
        if record.source != record.path and not record.is_normalized:
            report.add('missing size taken from the image', record.get_file_name(), 'note')
    elif not is_stored and (record.width, record.height) != metadata[:2]:
        raise UserError(
            f'{record.source} gives {record.path.name} as {record.width} x {record.height}, but it is '
            f'{metadata.width} x {metadata.height}: was it resized or rotated after labelling?'
        )
    if record.is_upright or metadata.orientation == 1 or not record.boxes:
        return
    if is_stored is None:
        if len(exif_conventions) > 1:
            raise UserError(f'{record.path} has an EXIF rotation, and the labels do not show whether they follow it')
        if not (is_stored := True in exif_conventions):
            report.add('EXIF-rotated image taken to be labelled as shown', record.path.name)
    if is_stored:
        report.add('image labelled as stored, so its boxes were rotated with its EXIF rotation', record.path.name)
        for box in record.boxes:
            _apply_orientation(box, metadata.orientation, metadata.width, metadata.height)


def fit_to_images(records: list[Record], report: ValidationReport) -> list[Record]:
    """Check each image, and put its boxes upright and inside it. Returns the valid records."""
    checked = inspect_images(record.path for record in records)
    pairs = []
    for record in records:
        if isinstance(metadata := checked[record.path], ImageMetadata):
            pairs.append((record, metadata))
        else:
            report.error(metadata)
    exif_conventions = {_is_labelled_as_stored(*pair) for pair in pairs if not pair[0].is_upright} - {None}
    valid = []
    for record, metadata in pairs:
        try:
            _orient_boxes(record, metadata, exif_conventions, report)
            if metadata.mode != 'RGB':
                report.add(f'image of mode {metadata.mode} read as 8-bit color', record.path.name, 'note')
            if (depth := infer_bit_depth(metadata.max_16_bit_value)) not in (None, 16):
                report.add(f'16-bit image with no value of 2^{depth} or more read as {depth}-bit', record.path.name)
                record.needs_rescaling = True
            record.width, record.height, record.digest = metadata.width, metadata.height, metadata.digest
            if record.is_normalized:
                _scale_to_pixels(record)
            else:
                _check_pixel_units(record)
            _sanitize_boxes(record, report)
            valid.append(record)
        except UserError as error:
            report.error(error)
    return valid
