"""Working out which way round a file's boxes are written, from the images and their objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..utils.boxes import compute_pixel_iou
from ..utils.errors import UserError
from .formats import ProposalFile
from .recall import COVERED

_SAMPLE = 300  # images
_EDGE = 2  # pixels that a box may stick out
_CLEAR_LEAD = 0.05  # in mean best overlap


class ImageSample(NamedTuple):
    """One image's boxes as the file has them, and what is known of the image."""

    boxes: np.ndarray
    width: int
    height: int
    objects: np.ndarray


def convert_to_xyxy(boxes: np.ndarray, order: str, base: int) -> np.ndarray:
    """Convert to 0-based x1, y1, x2, y2."""
    if order == 'xywh':
        boxes = np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)
    return (boxes[:, [1, 0, 3, 2]] if order == 'yxyx' else boxes) - np.float32(base)


def _fits_inside_images(images: Sequence[ImageSample], order: str) -> bool:
    inside = []
    for image in images:
        boxes = convert_to_xyxy(image.boxes, order, 0)
        limit = np.array([image.width, image.height]) + _EDGE
        inside.append(((boxes[:, :2] <= boxes[:, 2:]) & (boxes[:, 2:] <= limit)).all(1))
    return bool(np.concatenate(inside).mean() >= 0.99)


def _compute_best_overlaps(images: Sequence[ImageSample], order: str, shift: int = 0) -> np.ndarray:
    """Return each object's best overlap with the boxes of the image ``shift`` positions later."""
    donors = [*images[shift:], *images[:shift]]
    pairs = zip(images, donors, strict=True)
    return np.concatenate(
        [compute_pixel_iou(a.objects, convert_to_xyxy(b.boxes, order, 0)).max(1, initial=0) for a, b in pairs]
    )


def infer_box_format(
    file: ProposalFile, images: Sequence[ImageSample], order: str | None, base: int | None
) -> tuple[str, int]:
    """Return the order of the columns and the index of the first pixel, or raise an error that names the flag."""
    images = images[:_SAMPLE]
    if not any(len(image.boxes) for image in images):
        raise UserError('the file has no boxes for these images')
    allowed = [order] if order else [file.order] if file.certain else ['xyxy', 'yxyx', 'xywh']
    fitting = [candidate for candidate in allowed if _fits_inside_images(images, candidate)]
    if len(fitting) > 1 and file.order != 'xywh':  # corners that fit as sizes too are just small
        fitting = [candidate for candidate in fitting if candidate != 'xywh']
    if not fitting:
        raise UserError(
            f'read as {" or ".join(allowed)}, the boxes do not fit inside their images. If the axes are swapped, pass '
            '--order; if the file lists the images in another order or is for another split, pass that --split'
        )
    overlaps = {candidate: _compute_best_overlaps(images, candidate) for candidate in {*fitting, 'xyxy', 'yxyx'}}
    quality = {candidate: values.mean() if len(values) else 0.0 for candidate, values in overlaps.items()}
    best, *others = sorted(fitting, key=lambda candidate: -quality[candidate])
    if others and quality[best] - quality[others[0]] < _CLEAR_LEAD:
        raise UserError(
            f'the boxes fit equally well as {best} and as {others[0]}; pass --order {best} or --order {others[0]}'
        )

    # A few objects prove nothing; many that match better another way do.
    if len(overlaps[best]) >= 20:
        recall = (overlaps[best] >= COVERED).mean()
        swapped = 'yxyx' if best == 'xyxy' else 'xyxy'
        if order is None and best != 'xywh' and quality[swapped] > quality[best] + _CLEAR_LEAD:
            raise UserError(
                f'recall is {recall:.2f} as {best}, and higher with the axes swapped; pass --order to say which'
            )
        for shift in (1, -1):
            if _compute_best_overlaps(images, best, shift).mean() > quality[best] + _CLEAR_LEAD:
                raise UserError(
                    f"recall is {recall:.2f}, and higher with each image's boxes taken from its neighbor: the ids are "
                    'shifted. Check the ids in the file, or pass the --split that it was made for'
                )
    if base is None:
        base = 0 if min(image.boxes.min(initial=np.inf) for image in images) < 1 else file.base
    return best, base
