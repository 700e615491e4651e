"""The reader as an mmdet dataset."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.dataset import Compose
from mmengine.logging import print_log

from ..compat.datasets import get_mutable_metainfo, pop_indices
from ..proposals import ProposalStore, ensure_store
from ..proposals.recall import measure_coverage
from ..proposals.search import METHOD
from ..utils.errors import UserError
from ..utils.images import read_image
from ..utils.limits import check_proposal_count
from .annotations.background import ROLES, read_background
from .annotations.discovery import Layout
from .annotations.reader import read_annotations
from .annotations.records import Annotations, Record, ValidationReport
from .annotations.splits import compute_fingerprint, resolve_max_val_digest, select_part
from .geometry import check_proposals_follow

_COVERAGE_SAMPLE = 1000  # images


def _log(message: object, level: int = logging.INFO) -> None:
    print_log(str(message), logger='current', level=level)


@DATASETS.register_module()
class AutoDetDataset(BaseDetDataset):
    """VOC, COCO, YOLO, LabelMe or CVAT annotations in any common layout, checked before use.

    Args:
        data_root: A directory, an annotation file or a split list.
        split: A split's name, or several joined by ``+``. None takes everything.
        part: 'train' or 'val' of a fixed 80/20 division of that split.
        max_val_digest: The highest image digest in 'val'. A checkpoint's own is filled in for resuming and testing.
        exclude: Dicts with the ``data_root`` and ``split`` of other data. Its images, and copies of them, are left out.
        background: A directory of unlabelled images with no object. They follow the labelled ones.
        background_role: 'train', 'val' or 'test' selects that part of ``background``. None takes everything.
        labelled: False for a test server's images, which have no annotations.
        num_proposals: How many proposals each image gets. None, for a detector with an RPN, gives none.
        proposal_store: A store to use instead of the dataset's own selective search one.
        ann_file, data_prefix: As in mmdet's datasets; they override what would be found.
        filter_cfg: Accepted so that upstream configs work. No image or small object is filtered out.

    Classes are ``metainfo['classes']`` or, without that, those in the data.
    """

    def __init__(
        self,
        data_root: str = '',
        split: str | None = None,
        part: str | None = None,
        labelled: bool = True,
        num_proposals: int | None = None,
        proposal_store: str | None = None,
        max_val_digest: str | None = None,
        exclude: Sequence[dict] = (),
        background: str | None = None,
        background_role: str | None = None,
        **kwargs: Any,
    ) -> None:
        if part not in (None, 'train', 'val'):
            raise UserError(f"part must be 'train', 'val' or None, got {part!r}")
        if background_role not in (None, *ROLES):
            raise UserError(f'background_role must be one of {ROLES} or None, got {background_role!r}')
        if num_proposals is not None:
            if num_proposals < 1:
                raise UserError(f'num_proposals must be at least 1, got {num_proposals}')
            check_proposal_count(num_proposals, 'num_proposals')
        self.split, self.part, self.labelled = split, part, labelled
        self.num_proposals, self.proposal_store = num_proposals, proposal_store
        self.max_val_digest, self.exclude = max_val_digest, exclude
        self.background, self.background_role = background, background_role
        self.digests: list[str] = []
        self.store: ProposalStore | None = None
        kwargs['data_prefix'] = kwargs.get('data_prefix') or {}
        super().__init__(data_root=str(data_root or ''), **kwargs)

    def load_data_list(self) -> list[dict]:
        """Read and check the data, and make the proposals that are missing."""
        if self.num_proposals and self.pipeline.transforms:
            check_proposals_follow(self.pipeline.transforms)
        data = self._read_annotations()
        records = self._select_indices(self._drop_excluded(self._select_part(data)))
        box_count = sum(len(record.boxes) for record in records)
        if data.records:
            _log(
                f'{data.root}, {self.split or "all"}: {len(records)} images, {box_count} boxes, {len(data.classes)} classes'
            )
        if not self.test_mode and not box_count:
            raise UserError(f'{data.root}: there are no objects of the given classes to train on')
        if self.background:
            digests = {record.digest for record in data.records}
            background = read_background(self.background, self.background_role, data.report)
            background = self._drop_excluded([record for record in background if record.digest not in digests])
            _log(f'{self.background}, {self.background_role or "all"}: {len(background)} background images')
            records += background
        for problem in data.report.problems:
            _log(problem, logging.WARNING if problem.level == 'warning' else logging.INFO)
        self.digests = [record.digest for record in records]
        get_mutable_metainfo(self).update(
            classes=tuple(data.classes),
            category_ids=[data.category_ids.get(name, label + 1) for label, name in enumerate(data.classes)],
            is_voc2007=all('VOC2007' in record.source.parts for record in data.records),
            max_object_count=max((len(record.get_objects()[1]) for record in records), default=0),
        )
        if any(getattr(step, 'with_mask', False) for step in self.pipeline.transforms):
            for record in records:
                if not all(box.mask for box in record.boxes):
                    raise UserError(f'this config needs masks, and {record.source} lacks one for {record.path.name}')
        if self.num_proposals:
            path = Path(self.proposal_store) if self.proposal_store else None
            if path:
                ProposalStore(path)  # a mistyped path is an error, not a location for a new store
            self.store = ensure_store({record.digest: record.path for record in records}, data.root, path)
            if not self.test_mode:
                self._check_coverage(self.store, self.num_proposals, records, data.classes)
        return [self._make_data_info(record) for record in records]

    def _read_annotations(self) -> Annotations:
        classes = self.metainfo.get('classes')
        classes = [classes] if isinstance(classes, str) else classes
        if self.background and not (self.ann_file or self.data_root):
            return Annotations(Path(self.background), [], list(classes or ()), ValidationReport(), {})
        layout = Layout(self.ann_file or self.data_root, self.data_prefix.get('img'))
        if classes is None:  # over all splits, so that they agree on the labels
            classes = read_annotations(layout).classes
        data = read_annotations(layout, self.split, classes, self.labelled)
        data.report.raise_errors()
        if any(record.source == record.path for record in data.records):  # a score on the rest would be wrong
            for record in (record for record in data.records if record.boxes):
                data.report.add('annotation file of a split without complete labels ignored', record.source.name)
                record.boxes = []
        return data

    def _select_part(self, data: Annotations) -> list[Record]:
        if not self.part:
            return data.records
        max_val_digest = resolve_max_val_digest(data.records, self.max_val_digest)
        divided = [str(data.root), compute_fingerprint(record.digest for record in data.records)]
        get_mutable_metainfo(self).update(divided=divided, max_val_digest=max_val_digest)
        if not (records := select_part(data.records, self.part, max_val_digest)):
            raise UserError(f"{data.root} has no image in the run's {self.part!r} part; add images, or pass --split")
        return records

    def _select_indices(self, records: list[Record]) -> list[Record]:
        """Apply ``indices`` early, so that the other images get no proposals."""
        indices = pop_indices(self)
        if isinstance(indices, int):
            return records[:indices] if indices >= 0 else records[indices:]
        return records if indices is None else [records[index] for index in indices]

    def _drop_excluded(self, records: list[Record]) -> list[Record]:
        others = (
            read_annotations(Layout(other['data_root']), other.get('split'), labelled=False) for other in self.exclude
        )
        digests = {record.digest for other in others for record in other.records}
        kept = [record for record in records if record.digest not in digests]
        if records and not kept:
            raise UserError(
                f'every image of {self.data_root} is also a validation or test image, so none is left to train on'
            )
        if len(kept) < len(records):
            _log(f'{len(records) - len(kept)} images are left out of training, being validation or test images too.')
        return kept

    @staticmethod
    def _check_coverage(store: ProposalStore, budget: int, records: list[Record], classes: Sequence[str]) -> None:
        sample = records[:: max(1, len(records) // _COVERAGE_SAMPLE)]
        coverage = measure_coverage(((store[r.digest], *r.get_objects()) for r in sample), [budget])
        if weak := coverage.describe_weak_groups(classes):
            advice = (
                'cut large images into tiles if objects are small'
                if store.method == METHOD
                else 'check the imported file'
            )
            _log(
                f'Proposals cover too few objects ({"; ".join(weak[:12])}), and Fast R-CNN cannot find what they '
                f'miss. Raise num_proposals (now {budget}), {advice}, or train a detector with an RPN, such as '
                'drop_in/faster_rcnn_r50_fpn_ohem_coco.py.',
                logging.WARNING,
            )

    @staticmethod
    def _make_data_info(record: Record) -> dict:
        instances = [
            dict(bbox=box.bbox, bbox_label=box.label, ignore_flag=int(box.ignore), area=box.area)
            | ({'mask': box.mask} if box.mask else {})
            for box in record.boxes
        ]
        metadata = dict(
            height=record.height,
            width=record.width,
            is_background=record.is_background,
            needs_rescaling=record.needs_rescaling,
        )
        return dict(img_path=str(record.path), img_id=record.id, digest=record.digest, instances=instances, **metadata)

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline on one image and its proposals."""
        info = self.get_data_info(idx)
        if self.store is not None:
            info['proposals'] = self.store[info['digest']][: self.num_proposals]
        keys = 'bbox', 'bbox_label', 'ignore_flag', 'area'
        annotations = (
            [tuple(instance[key] for key in keys) for instance in info['instances']] if self.test_mode else None
        )
        segmentations = [instance.get('mask') for instance in info['instances']]
        if info['needs_rescaling'] and self.pipeline.transforms:
            load, *transforms = self.pipeline.transforms
            info = load(info)
            info['img'] = read_image(Path(info['img_path'])).astype(info['img'].dtype)
            data = Compose(transforms)(info)
        else:
            data = self.pipeline(info)
        if annotations is not None and data is not None and hasattr(data.get('data_samples'), 'set_metainfo'):
            # Metrics get the annotations as read, whatever the pipeline does to its own copy.
            data['data_samples'].set_metainfo(
                dict(annotations=annotations, segmentations=segmentations, img_id=info['img_id'])
            )
        return data
