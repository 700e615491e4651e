"""Metrics for ``AutoDetDataset``, which hands them each image's annotations as they were read."""

import contextlib
import io
import json
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from pycocotools import mask as mask_utils
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from ..utils.errors import UserError
from ..utils.outputs import write_output
from .matching import Matches
from .voc import ImageResult, compute_average_precisions, write_results


def encode_masks(masks: Any) -> list[dict]:
    """Return COCO's run-length encodings of a (D, H, W) boolean tensor, ready for JSON."""
    encodings = (mask_utils.encode(np.asfortranarray(mask, np.uint8)) for mask in masks.cpu().numpy())
    return [encoding | {'counts': encoding['counts'].decode()} for encoding in encodings]


def convert_sample(sample: dict, annotations: Sequence[tuple]) -> ImageResult:
    """Return a predicted sample's boxes on the host. ``annotations`` are (box, label, ignore flag, area or None)."""
    predictions = (sample['pred_instances'][key].cpu() for key in ('bboxes', 'scores', 'labels'))
    boxes, scores, labels = (t.float().numpy() if t.is_floating_point() else t.numpy() for t in predictions)
    columns = list(zip(*annotations, strict=True)) or [()] * 4
    gt_boxes, areas = np.array(columns[0], float).reshape(-1, 4), np.array(columns[3], float)  # None becomes NaN
    areas = np.where(np.isnan(areas), (gt_boxes[:, 2:] - gt_boxes[:, :2]).prod(1), areas)
    gt_labels, ignored, path = np.array(columns[1], int), np.array(columns[2], bool), sample.get('img_path') or ''
    return ImageResult(
        sample.get('img_id', path), boxes, scores, labels, gt_boxes, gt_labels, ignored, areas, path=path
    )


class _BoxMetric(BaseMetric):
    def __init__(self, outfile_prefix: str | None = None, prefix: str | None = None) -> None:
        # 'gpu' gathers through the process group, gloo too; 'cpu' would need a directory that all machines share.
        super().__init__(collect_device='gpu', prefix=prefix)
        self.outfile_prefix = outfile_prefix

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if 'annotations' not in sample:
                raise UserError(f"{type(self).__name__} needs a dataset of type 'AutoDetDataset' with test_mode=True")
            result = convert_sample(sample, sample['annotations'])
            if 'masks' in sample['pred_instances']:
                result.masks = encode_masks(sample['pred_instances']['masks'])
                result.gt_segmentations, result.image_shape = sample.get('segmentations'), sample['ori_shape'][:2]
            self.results.append(result)

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        if self.outfile_prefix:
            self._write(results, self.outfile_prefix)
            print_log(f'Result files: {self.outfile_prefix}*', logger='current')
        if all(image.ignored.all() for image in results):
            print_log('These images have no labelled objects, so there is no AP to compute.', logger='current')
            return {}
        summary, by_class = self._evaluate(results)
        named = {name: float(ap) for name, ap in zip(self.dataset_meta['classes'], by_class, strict=True) if ap >= 0}
        width = max(map(len, named))
        print_log('AP by class:\n' + '\n'.join(f'  {name:<{width}}  {ap:.3f}' for name, ap in named.items()), 'current')
        return summary | {f'AP/{name}': ap for name, ap in named.items()}

    def _write(self, results: list[ImageResult], prefix: str) -> None:
        raise NotImplementedError

    def _evaluate(self, results: list[ImageResult]) -> tuple[dict[str, float], np.ndarray]:
        raise NotImplementedError


@METRICS.register_module()
class VOCAP(_BoxMetric):
    """PASCAL VOC's mAP at IoU 0.5, over the classes that have objects.

    Args:
        mode: '11points', 'area', or 'auto': 11 points for data in a directory named VOC2007, else area.
        outfile_prefix: If set, the server's result files are written as ``<prefix>_<class>.txt``.
    """

    default_prefix = 'pascal_voc'

    def __init__(self, mode: str = 'auto', outfile_prefix: str | None = None, prefix: str | None = None) -> None:
        if mode not in ('auto', '11points', 'area'):
            raise UserError(f"VOCAP's mode must be 'auto', '11points' or 'area', got {mode!r}")
        super().__init__(outfile_prefix, prefix)
        self.mode = mode

    def _write(self, results: list[ImageResult], prefix: str) -> None:
        write_results(results, self.dataset_meta['classes'], prefix)

    def _evaluate(self, results: list[ImageResult]) -> tuple[dict[str, float], np.ndarray]:
        eleven = self.dataset_meta.get('is_voc2007', False) if self.mode == 'auto' else self.mode == '11points'
        by_class = compute_average_precisions(results, len(self.dataset_meta['classes']), eleven)
        mean = float(np.nanmean(by_class))
        print_log(
            f'mAP {mean:.4f} ({"11-point" if eleven else "area"} AP at IoU 0.5, {len(results)} images)', 'current'
        )
        return {'mAP': mean}, by_class


def _convert_to_xywh(boxes: np.ndarray) -> list[list[float]]:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1, dtype=float).round(3).tolist()


def _make_coco_rows(image: ImageResult, image_id: object, category_ids: Sequence) -> list[dict]:
    rows = zip(_convert_to_xywh(image.boxes), image.scores.tolist(), image.labels, strict=True)
    return [
        dict(image_id=image_id, category_id=category_ids[label], bbox=box, score=score)
        | ({} if image.masks is None else {'segmentation': image.masks[index]})
        for index, (box, score, label) in enumerate(rows)
    ]


def _evaluate_coco(results: list[ImageResult], class_count: int, iou_type: str) -> np.ndarray:
    """Return pycocotools' precision by IoU threshold, recall, class and area range, with -1 where undefined."""
    gt_rows, detection_rows = [], []
    for image_id, image in enumerate(results):
        for row in _make_coco_rows(image, image_id, range(class_count)):
            area = (
                row['bbox'][2] * row['bbox'][3] if iou_type == 'bbox' else float(mask_utils.area(row['segmentation']))
            )
            detection_rows.append(row | {'area': area})
        segmentations = image.gt_segmentations or [None] * len(image.gt_boxes)
        for box, label, is_crowd, area, segmentation in zip(
            _convert_to_xywh(image.gt_boxes), image.gt_labels, image.ignored, image.areas, segmentations, strict=True
        ):
            row = dict(image_id=image_id, category_id=int(label), bbox=box, iscrowd=int(is_crowd), area=area)
            gt_rows.append(row | {'segmentation': segmentation})
    with contextlib.redirect_stdout(io.StringIO()):
        sets = COCO(), COCO()
        for coco, rows in zip(sets, (gt_rows, detection_rows), strict=True):
            coco.dataset = dict(
                images=[
                    dict(id=i, height=image.image_shape[0], width=image.image_shape[1])
                    for i, image in enumerate(results)
                ],
                categories=[{'id': label} for label in range(class_count)],
                annotations=[row | {'id': key} for key, row in enumerate(rows, 1)],
            )
            coco.createIndex()
        evaluation = COCOeval(*sets, iou_type)
        evaluation.params.maxDets = [max(100, *(len(image.scores) for image in results))]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval['precision'][..., 0]


def _summarize_precision(precision: np.ndarray, iou_type: str) -> dict[str, float]:
    """Average as ``COCOeval.summarize`` does, which is fixed to 100 detections."""
    parts = {'': precision[..., 0], '_50': precision[0, ..., 0], '_75': precision[5, ..., 0]}
    parts |= {suffix: precision[..., index] for index, suffix in enumerate(('_s', '_m', '_l'), 1)}
    return {
        f'{iou_type}_mAP{suffix}': float(part[part >= 0].mean()) if (part >= 0).any() else -1.0
        for suffix, part in parts.items()
    }


@METRICS.register_module()
class CocoAP(_BoxMetric):
    """COCO's box AP and, for a model with masks, mask AP, by pycocotools.

    Up to 100 detections per image count, or all of them if the model gives more. With ``outfile_prefix``, ``<prefix>.json`` is written for the server."""

    default_prefix = 'coco'

    def _write(self, results: list[ImageResult], prefix: str) -> None:
        rows = [row for image in results for row in _make_coco_rows(image, image.id, self.dataset_meta['category_ids'])]
        write_output(Path(f'{prefix}.json'), json.dumps(rows))

    def _evaluate(self, results: list[ImageResult]) -> tuple[dict[str, float], np.ndarray]:
        class_count = len(self.dataset_meta['classes'])
        precision = _evaluate_coco(results, class_count, 'bbox')
        summary = _summarize_precision(precision, 'bbox')
        if any(image.masks is not None for image in results):
            if all(image.gt_segmentations is not None and all(image.gt_segmentations) for image in results):
                summary |= _summarize_precision(_evaluate_coco(results, class_count, 'segm'), 'segm')
            else:
                print_log('There is no mask AP, because some objects have no segmentation.', 'current', logging.WARNING)
        return summary, precision[..., 0].mean((0, 1))


class MatchCollector(BaseMetric):
    """Passes the ``Matches`` of any mmdet detection dataset to ``callback``, on rank 0. It adds no metric."""

    default_prefix = 'matches'

    def __init__(self, dataset: Any, callback: Callable[[Matches], None]) -> None:
        super().__init__(collect_device='gpu')
        self.dataset, self.callback = dataset, callback

    @cached_property
    def _annotations_by_path(self) -> dict[str, list[tuple]]:
        infos = map(self.dataset.get_data_info, range(len(self.dataset)))
        return {
            info['img_path']: [
                (i['bbox'], i['bbox_label'], i.get('ignore_flag'), None) for i in info.get('instances', ())
            ]
            for info in infos
        }

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Keep each sample's boxes."""
        for sample in data_samples:
            boxes = sample.get('pred_instances', {}).get('bboxes')
            is_axis_aligned = (
                isinstance(boxes, Tensor) and boxes.shape[-1] == 4 and 'labels' in sample['pred_instances']
            )
            if is_axis_aligned and ('annotations' in sample or 'img_path' in sample):
                own = (
                    sample['annotations'] if 'annotations' in sample else self._annotations_by_path[sample['img_path']]
                )
                self.results.append(convert_sample(sample, own))

    def compute_metrics(self, results: list[ImageResult]) -> dict:
        """Match the detections, and call the callback."""
        if results and (classes := self.dataset.metainfo.get('classes')):
            self.callback(Matches.from_results(results, classes))
        return {}
