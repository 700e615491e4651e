"""Reading other tools' proposal files, and writing mmdet's."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..utils.errors import UserError
from ..utils.limits import check_proposal_count
from ..utils.outputs import OutputDirectory
from ..utils.unpickle import DataUnpickler, Inert

_XYWH_ABS = 1  # Detectron2's BoxMode


@dataclass
class ProposalFile:
    """A file's boxes, best first, before they are matched to images.

    ``order`` and ``base`` are those that its format has by convention. ``certain`` says that no other is in use.
    """

    boxes: list[np.ndarray]
    ids: list[str] | None  # None: in the order of the split
    order: str = 'xyxy'
    base: int = 0
    certain: bool = True


class _ProposalUnpickler(DataUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in ('InstanceData', 'BoxMode') and module.partition('.')[0] in ('mmengine', 'detectron2'):
            return Inert
        if module.partition('.')[0] == 'torch':
            from ..compat.checkpoints import TensorUnpickler

            return TensorUnpickler.find_tensor_class(module, name)
        return super().find_class(module, name)


def _parse_boxes(value: Any, scores: Any, where: object) -> np.ndarray:
    boxes = np.asarray(value, np.float32)
    if not boxes.size:
        return np.zeros((0, 4), np.float32)
    boxes = np.atleast_2d(boxes)
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 5) or not np.isfinite(boxes).all():
        raise UserError(f'{where}: expected finite boxes of shape (N, 4), or (N, 5) with scores; got {boxes.shape}')
    check_proposal_count(len(boxes), where)
    if scores is None and boxes.shape[1] == 5:
        scores = boxes[:, 4]
    if scores is not None:
        scores = np.asarray(scores, float).ravel()
        if len(scores) != len(boxes):
            raise UserError(f'{where}: {len(boxes)} boxes but {len(scores)} scores')
        boxes = boxes[np.argsort(-scores, kind='stable')]
    return boxes[:, :4]


def _read_pickle(path: Path) -> ProposalFile:
    try:
        with path.open('rb') as file:
            data = _ProposalUnpickler(file).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f'{path}: cannot read the pickle: {error}') from None
    if not isinstance(data, dict) or not data:
        raise UserError(f"{path}: expected Detectron's, Detectron2's or mmdet's dict of proposals")
    if 'boxes' in data:
        ids, scores = data.get('ids', data.get('indexes')), data.get('objectness_logits', data.get('scores'))
        scores = [None] * len(data['boxes']) if scores is None else scores
        if ids is None or not len(ids) == len(scores) == len(data['boxes']):
            raise UserError(f'{path}: "boxes" needs as many "ids" or "indexes", and as many scores if there are any')
        boxes = [_parse_boxes(b, s, f'{path}, image {i}') for i, b, s in zip(ids, data['boxes'], scores, strict=True)]
        mode = data.get('bbox_mode', 0)
        mode = mode.args[0] if isinstance(mode, Inert) else mode
        if mode not in (0, _XYWH_ABS):
            raise UserError(f'{path}: bbox_mode {mode} is not in absolute pixels')
        return ProposalFile(boxes, [str(i) for i in ids], 'xywh' if mode == _XYWH_ABS else 'xyxy')
    boxes = []
    for key, entry in data.items():
        entry = entry.state if isinstance(entry, Inert) else entry
        if not isinstance(entry, dict) or 'bboxes' not in entry:
            raise UserError(f'{path}: the entry {key!r} has no "bboxes"')
        boxes.append(_parse_boxes(entry['bboxes'], entry.get('scores'), f'{path}, {key}'))
    return ProposalFile(boxes, [str(key) for key in data])


def _read_mat(path: Path) -> ProposalFile:
    from scipy.io import loadmat

    try:
        data = loadmat(str(path))
    except NotImplementedError:
        raise UserError(f"{path} is a MATLAB 7.3 file; save it again with '-v7'") from None
    except Exception as error:  # so can a damaged MAT file
        raise UserError(f'{path}: not a readable MAT file ({error})') from None
    key = next((key for key in ('boxes', 'all_boxes', 'bbs') if key in data), None)
    if key is None:
        raise UserError(f'{path} has no variable "boxes" or "all_boxes"')
    if data[key].dtype == object:
        boxes = [_parse_boxes(cell, None, f'{path}, cell {i}') for i, cell in enumerate(data[key].ravel(), 1)]
        return ProposalFile(boxes, None, 'yxyx' if key == 'boxes' else 'xyxy', 1, certain=False)
    order = 'xywh' if key == 'bbs' else 'xyxy'
    boxes = [_parse_boxes(data[key], data.get('scores'), path)]
    return ProposalFile(boxes, [path.stem.removesuffix('_boxes')], order, 1, certain=False)


def read_proposals(path: Path) -> ProposalFile:
    """Read a pickle, a MAT file, or a directory with a MAT file for each image."""
    if not path.exists():
        raise UserError(f'{path} does not exist')
    if path.is_file():
        return _read_mat(path) if path.suffix.lower() == '.mat' else _read_pickle(path)
    parts = [_read_mat(file) for file in sorted(path.rglob('[!.]*.[mM][aA][tT]'))]
    if not parts or any(part.ids is None for part in parts):
        raise UserError(f'{path} should hold one MAT file for each image; otherwise pass the file itself')
    return ProposalFile(
        [p.boxes[0] for p in parts], [p.ids[0] for p in parts if p.ids], parts[0].order, 1, certain=False
    )


def write_mmdet_pickle(path: Path, images: Iterable[tuple[Path, np.ndarray]]) -> None:
    """Write what mmdet's ``proposal_file`` reads. Scores fall with rank, so that its top-k keeps the order."""
    data = {
        f'{image.parent.name}/{image.name}': dict(
            bboxes=boxes, scores=1 / np.arange(1, len(boxes) + 1, dtype=np.float32)
        )
        for image, boxes in images
    }
    with OutputDirectory(path.parent).write(path.name) as partial, partial.open('wb') as file:
        pickle.dump(data, file, protocol=4)
