"""Which of mmdet's transforms move boxes, and whether ``homography_matrix`` records the movement."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..utils.errors import UserError

# Matched against a transform's base classes too.
_UNTRACKED_NAMES = {
    'CachedMixUp', 'CenterCrop', 'CopyPaste', 'Expand', 'InstaBoost', 'MinIoURandomCrop', 'MixUp', 'Mosaic',
    'RandomAffine', 'RandomCenterCropPad', 'RandomShift', 'DualTransform',  # the last is Albumentations' spatial base
}  # fmt: skip
_GEOMETRIC_NAMES = {
    'FixScaleResize', 'GeomTransform', 'RandomChoiceResize', 'RandomCrop', 'RandomFlip', 'RandomResize', 'Resize',
    'ResizeShortestEdge',
}  # fmt: skip


def _get_base_names(transform: Any) -> set[str]:
    return {base.__name__ for base in type(transform).__mro__}


def flatten_transforms(transforms: Iterable[Any]) -> Iterator[Any]:
    """Yield transforms in order, with those inside wrappers. ``ProposalBroadcaster`` is not opened."""
    for transform in transforms:
        children = getattr(getattr(transform, 'aug', transform), 'transforms', None)  # ``aug`` is Albu's pipeline
        if children is None or 'ProposalBroadcaster' in _get_base_names(transform):
            yield transform
        else:
            yield from flatten_transforms(getattr(children, 'transforms', children))


def is_untracked(transform: Any) -> bool:
    """Return whether ``transform`` moves boxes without recording it in ``homography_matrix``."""
    names = _get_base_names(transform)
    if 'ProposalBroadcaster' in names:
        return any(map(is_untracked, flatten_transforms(transform.transforms)))
    is_mmcvs = bool(names & {'Resize', 'RandomFlip'}) and not hasattr(transform, '_record_homography_matrix')
    return is_mmcvs or bool(names & _UNTRACKED_NAMES)


def check_proposals_follow(transforms: Iterable[Any]) -> None:
    """Reject a pipeline that would move objects and leave the proposals behind."""
    unprojected = None
    for transform in flatten_transforms(transforms):
        names = _get_base_names(transform)
        if is_untracked(transform):
            raise UserError(
                f'{type(transform).__name__} moves objects in a way that precomputed proposals cannot follow. Remove '
                'it, use RandomResize, RandomCrop, RandomFlip, Rotate, ShearX or TranslateX, or train a detector with an RPN'
            )
        if 'ProjectProposals' in names:
            unprojected = None
        elif names & _GEOMETRIC_NAMES:
            unprojected = type(transform).__name__
    if unprojected:
        raise UserError(f"{unprojected} would leave the proposals behind; put dict(type='ProjectProposals') after it")


def project_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the boxes that enclose (N, 4) ``boxes`` after a 3x3 affine ``matrix``."""
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)
