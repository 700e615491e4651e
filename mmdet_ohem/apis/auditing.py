"""Ranking a dataset's label errors and hard images with a trained detector."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import all_gather_object, get_dist_info
from scipy.special import entr

from ..analysis.audit_outputs import AuditResult, ImageAudit, write_audit
from ..analysis.label_errors import find_label_errors
from ..analysis.roi_pass import PassResult
from ..compat.device import select_device
from ..compat.distributed import join_group
from ..data.annotations.records import Record
from ..data.audit_dataset import AuditDataset
from ..data.wrappers import get_max_object_count
from ..engine.data_checks import raise_detection_limit
from ..evaluation.matching import match_image
from ..evaluation.voc import ImageResult
from ..utils.errors import UserError
from ..utils.memory import reuse_freed_memory
from . import config as configs
from .data_config import use_proposals
from .predictor import Predictor

_COUNTED_SCORE = 0.5


def _summarize_image(record: Record, result: PassResult, min_score: float) -> ImageAudit:
    scores = result.scores
    uncertainty = float((entr(scores.scores) + entr((1 - scores.scores).clip(0))).sum())
    if record.source == record.path:
        return ImageAudit([], 0, 0, 0, uncertainty)
    kept = scores.scores >= _COUNTED_SCORE
    gt_boxes = np.array([box.bbox for box in record.boxes], float).reshape(-1, 4)
    gt_labels, ignored = (
        np.array([box.label for box in record.boxes], int),
        np.array([box.ignore for box in record.boxes], bool),
    )
    detections = scores.boxes[kept], scores.scores[kept], scores.labels[kept]
    outcomes = match_image(ImageResult(record.id, *detections, gt_boxes, gt_labels, ignored, np.zeros(len(gt_boxes))))
    miss_count = len(scores.gt_labels) - int((outcomes == 1).sum())
    return ImageAudit(
        find_label_errors(scores, min_score), result.mined_loss, int((outcomes == 0).sum()), miss_count, uncertainty
    )


def _build_dataset(predictor: Predictor, data: str | Path, split: str | None) -> AuditDataset:
    settings = configs.unwrap_dataset(predictor.cfg.test_dataloader.dataset)
    if not (classes := predictor.classes or (settings.get('metainfo') or {}).get('classes')):
        raise UserError('the checkpoint names no classes; set test_dataloader.dataset.metainfo.classes')
    proposals = {key: settings.get(key) for key in ('num_proposals', 'proposal_store')}
    return AuditDataset(str(Path(data).expanduser().absolute()), list(classes), split=split, **proposals)


def audit(
    config: str | Path | Config,
    checkpoint: str | Path,
    *,
    data: str | Path,
    out: str | Path = 'work_dirs/audit',
    split: str | None = None,
    min_score: float = 0.3,
    proposals: str | Path | None = None,
    cfg_options: dict | None = None,
    launcher: str = 'none',
    device: str | None = None,
    on_image: Callable[[Record, PassResult], None] | None = None,
) -> AuditResult:
    """Score every image once, and write the audit's four files to ``out``. Arguments are the flags of ``mmdet-ohem audit``.

    ``on_image`` is called with each image that this process scores.
    """
    if not 0 < min_score <= 1:
        raise UserError(f'--min-score must be in (0, 1], got {min_score}')
    cfg = configs.load_config(config, cfg_options)
    if proposals is not None:
        use_proposals(cfg, proposals)
    configs.check_launcher(launcher, device)
    select_device(device)
    if get_device() == 'cpu':
        reuse_freed_memory()
    join_group(launcher, (cfg.get('env_cfg') or {}).get('dist_cfg') or {})
    predictor = Predictor(cfg, checkpoint, device=device)
    dataset, (rank, world_size) = _build_dataset(predictor, data, split), get_dist_info()
    roi_head = getattr(predictor.model, 'roi_head', None)
    raise_detection_limit({'rcnn': getattr(roi_head, 'test_cfg', None)}, get_max_object_count(dataset))
    records, indices, own = dataset.annotations.records, range(rank, len(dataset), world_size), {}
    for index, result in zip(indices, predictor.predict_rois(dataset, indices, dataset.absent_labels), strict=True):
        own[index] = _summarize_image(records[index], result, min_score)
        if on_image:
            on_image(records[index], result)
    images = {index: image for part in all_gather_object(own) for index, image in part.items()}
    audited = AuditResult(dataset.annotations, [images[index] for index in range(len(records))])
    if not rank:
        write_audit(audited, Path(out))
    return audited
