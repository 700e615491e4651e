import json

import numpy as np
import pytest
import torch
from helpers import SHARED, needs_real_data
from mmdet.evaluation import eval_map
from mmdet.registry import DATASETS
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_ohem.components import VOCAP, CocoAP
from mmdet_ohem.evaluation.voc import ImageResult, compute_average_precisions


def noisy_samples(root, split):
    """A dataset's annotations, each with a few detections around it."""
    dataset, rng = (
        DATASETS.build(dict(type='AutoDetDataset', data_root=str(root), split=split)),
        np.random.default_rng(0),
    )
    samples = []
    for info in map(dataset.get_data_info, range(len(dataset))):
        gt_boxes = [(i['bbox'], i['bbox_label'], i['ignore_flag'], i['area']) for i in info['instances']]
        boxes = np.array([t[0] for t in gt_boxes] * 3).reshape(-1, 4)
        boxes += rng.uniform(-0.3, 0.3, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        actual = dict(bboxes=boxes, scores=rng.random(len(boxes)), labels=np.array([t[1] for t in gt_boxes] * 3, int))
        samples.append(
            dict(
                img_id=info['img_id'],
                annotations=gt_boxes,
                pred_instances={k: torch.tensor(v) for k, v in actual.items()},
            )
        )
    return dataset.metainfo, samples


def evaluate(metric, meta, samples):
    metric.dataset_meta = meta
    metric.process(None, samples)
    return metric.compute_metrics(metric.results)


def test_ap_by_hand():
    gt_boxes = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9]], float)
    # A hit, its duplicate, a difficult object, a hit; the third object is missed.
    image = ImageResult(
        'a',
        gt_boxes[[0, 0, 3, 1]],
        np.array([4, 3, 2, 1]),
        np.zeros(4, int),
        gt_boxes,
        np.zeros(4, int),
        np.arange(4) == 3,
        np.ones(4),
    )
    assert compute_average_precisions([image], 1, eleven_points=False) == pytest.approx([(1 + 2 / 3) / 3])
    assert compute_average_precisions([image], 2, eleven_points=True) == pytest.approx(
        [(4 + 3 * 2 / 3) / 11, np.nan], nan_ok=True
    )


@pytest.mark.parametrize('mode', ['11points', 'area'])
@pytest.mark.parametrize('source', ['synthetic', pytest.param('voc', marks=needs_real_data)])
def test_voc_ap_equals_mmdets(mode, source, synthetic_data):
    meta, samples = noisy_samples(synthetic_data if source == 'synthetic' else SHARED / 'VOCdevkit', 'trainval')
    detections, annotations = [], []
    for sample in samples:
        actual = {key: value.numpy() for key, value in sample['pred_instances'].items()}
        detections.append(
            [np.c_[actual['bboxes'], actual['scores']][actual['labels'] == c] for c in range(len(meta['classes']))]
        )
        boxes, labels, hard = (np.array(column) for column in list(zip(*sample['annotations'], strict=True))[:3])
        annotations.append(
            dict(
                bboxes=boxes[hard == 0],
                labels=labels[hard == 0],
                bboxes_ignore=boxes[hard == 1],
                labels_ignore=labels[hard == 1],
            )
        )
    _, by_class = eval_map(detections, annotations, logger='silent', nproc=1, use_legacy_coordinate=True)
    expected = []
    for result in filter(lambda result: result['num_gts'], by_class):
        # mmdet's own 11 points are off where recall is exactly 0.3, 0.6 or 0.7.
        points = [result['precision'][result['recall'] >= t / 10 - 1e-6].max(initial=0) for t in range(11)]
        expected.append(np.mean(points) if mode == '11points' else result['ap'])
    actual = evaluate(VOCAP(mode), meta, samples)
    assert [value for key, value in actual.items() if key != 'mAP'] == pytest.approx(expected, abs=1e-6)
    assert 0.2 < actual['mAP'] == pytest.approx(np.mean(expected))


def test_server_files_for_images_without_labels(tmp_path):
    actual = dict(bboxes=torch.tensor([[0.0, 1, 10, 21]]), scores=torch.tensor([0.5]), labels=torch.tensor([1]))
    meta, samples = (
        dict(classes=['cat', '../dog'], category_ids=[17, 18]),
        [dict(img_id=7, annotations=[], pred_instances=actual)],
    )
    for metric in (VOCAP, CocoAP):
        assert evaluate(metric(outfile_prefix=str(tmp_path / 'r')), meta, samples) == {}
    assert (tmp_path / 'r_cat.txt').read_text() == ''
    assert (tmp_path / 'r_..%2Fdog.txt').read_text() == '7 0.500000 1.0 2.0 11.0 22.0\n'
    assert json.loads((tmp_path / 'r.json').read_text()) == [
        dict(image_id=7, category_id=18, bbox=[0, 1, 10, 20], score=0.5)
    ]


@needs_real_data
def test_coco_ap_equals_pycocotools_on_the_original_file(tmp_path):
    actual = evaluate(CocoAP(str(tmp_path / 'r')), *noisy_samples(SHARED / 'coco', 'val2017'))
    gt_boxes = COCO(SHARED / 'coco/annotations/instances_val2017.json')
    gt_boxes.dataset.setdefault('info', {})
    oracle = COCOeval(gt_boxes, gt_boxes.loadRes(str(tmp_path / 'r.json')), 'bbox')
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert list(actual.values())[:6] == pytest.approx(oracle.stats[:6], abs=1e-6)


def test_coco_ap_scores_150_detections_and_their_masks():
    boxes = torch.tensor([[4.0 * x, 4 * y, 4 * x + 3, 4 * y + 3] for x in range(15) for y in range(10)])
    masks = torch.zeros(150, 40, 60, dtype=torch.bool)
    for mask, (x1, y1, x2, y2) in zip(masks[:75], boxes.int().tolist(), strict=False):  # the others' masks are wrong
        mask[y1:y2, x1:x2] = True
    polygons = [[[x1, y1, x2, y1, x2, y2, x1, y2]] for x1, y1, x2, y2 in boxes.tolist()]
    predictions = dict(
        bboxes=boxes, scores=torch.linspace(1, 0.5, 150), labels=torch.zeros(150, dtype=torch.long), masks=masks
    )
    annotations = [(box, 0, 0, None) for box in boxes.tolist()]
    metric = CocoAP()
    metric.dataset_meta = dict(classes=['brick'])
    metric.process(
        None,
        [
            dict(
                img_id=1,
                ori_shape=(40, 60),
                pred_instances=predictions,
                annotations=annotations,
                segmentations=polygons,
            )
        ],
    )
    metrics = metric.compute_metrics(metric.results)
    assert (metrics['bbox_mAP'], metrics['segm_mAP']) == pytest.approx((1, 51 / 101))  # 51 of the 101 recall levels
