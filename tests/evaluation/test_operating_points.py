import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_ohem.evaluation.matching import Matches, match_image
from mmdet_ohem.evaluation.operating_points import Curve, compute_operating_points, format_operating_points
from mmdet_ohem.evaluation.voc import ImageResult


def make_image(boxes, scores, labels, gt_boxes, gt_labels, ignored):
    boxes, gt_boxes = (np.array(array, float).reshape(-1, 4) for array in (boxes, gt_boxes))
    gt = gt_boxes, np.array(gt_labels, int), np.array(ignored, bool), np.ones(len(gt_boxes))
    return ImageResult(0, boxes, np.array(scores, np.float32), np.array(labels, int), *gt)


def test_points_by_hand():
    objects = [[x, 0, x + 10, 10] for x in (0, 20, 40, 60, 80)]  # the last is an ignore region
    # true, on the region, duplicate, true, then a true and a false one with equal scores
    boxes = [objects[0], objects[4], objects[0], objects[1], objects[2], [200, 0, 210, 10]]
    labelled = make_image(boxes, [0.9, 0.85, 0.8, 0.75, 0.25, 0.25], [0] * 6, objects, [0] * 5, [0, 0, 0, 0, 1])
    background = make_image([objects[0]] * 2, [0.5, 0.625], [0, 1], [], [], [])
    summary = compute_operating_points(Matches.from_results([labelled, background], ['a', 'b']))
    points = {name: point and tuple(point.values()) for name, point in summary['classes']['a']['points'].items()}
    assert points['recall 0.5'] == pytest.approx((0.75, 2 / 3, 0.5, 0.5, 2, 1))
    assert points['best F1'] == points['recall 0.7'] == pytest.approx((0.25, 0.5, 0.75, 1.5, 3, 3))
    assert points['recall 0.8'] is None and points['score 0.5'] == pytest.approx((0.5, 0.5, 0.5, 1, 2, 2))
    assert np.allclose(summary['classes']['a']['front'], [[0.9, 1, 0.25], [0.75, 2 / 3, 0.5], [0.25, 0.5, 0.75]])
    assert tuple(summary['classes']['b']['points']['score 0.5'].values()) == (0.5, 0, None, 0.5, 0, 1)
    assert 'a      recall 0.8  not reached' in format_operating_points(summary)


@pytest.mark.parametrize('seed', range(5))
def test_matching_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 8, (72, 2)) * 3
    boxes, labels = np.c_[corners, corners + rng.integers(3, 7, (72, 2)) * 3], rng.integers(0, 2, 72)
    image = make_image(boxes[12:], rng.permutation(60) / 60, labels[12:], boxes[:12], labels[:12], np.arange(12) < 2)
    rows = [
        dict(
            id=i + 1,
            image_id=0,
            category_id=int(label),
            bbox=[*box[:2], *(box[2:] - box[:2])],
            area=1,
            iscrowd=int(i < 2),
        )
        | ({'score': image.scores[i - 12]} if i >= 12 else {})
        for i, (box, label) in enumerate(zip(boxes.astype(float), labels, strict=True))
    ]
    sets = COCO(), COCO()
    for coco, annotations in zip(sets, (rows[:12], rows[12:]), strict=True):
        coco.dataset = dict(images=[{'id': 0}], categories=[{'id': 0}, {'id': 1}], annotations=annotations)
        coco.createIndex()
    oracle = COCOeval(*sets, 'bbox')
    oracle.evaluate()
    expected = np.zeros(60)
    for entry in oracle.evalImgs[::4]:  # all areas
        expected[np.array(entry['dtIds']) - 13] = np.where(entry['dtIgnore'][0], -1, entry['dtMatches'][0] > 0)
    assert match_image(image).tolist() == expected.tolist() and set(expected) == {-1, 0, 1}
    assert Curve(Matches.from_results([image], 'ab'), None).compute_point(0).false_positives == (expected == 0).sum()
