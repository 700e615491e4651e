import numpy as np
import pytest

from mmdet_ohem.analysis.label_errors import ImageScores, find_label_errors

OBJECT, SHIFTED, ELSEWHERE = [0.0, 0, 100, 100], [30.0, 0, 130, 100], [200.0, 0, 300, 100]


def find_errors(labels=(), probabilities=(), regressed=(), detections=(), regions=()):
    """``labels`` are (box, label) and ``detections`` (box, score, label). Returns each error's kind and fix."""
    gt_boxes, regressed, regions, boxes = (
        np.reshape(rows, (-1, 4))
        for rows in ([row[0] for row in labels], regressed, regions, [row[0] for row in detections])
    )
    probabilities, gt_labels = np.reshape(probabilities, (-1, 3)), np.array([row[1] for row in labels], int)
    scores, predicted = np.array([row[1] for row in detections]), np.array([row[2] for row in detections], int)
    image = ImageScores(
        gt_boxes, gt_labels, regions, probabilities, regressed, probabilities, boxes, scores, predicted, long_side=300
    )
    return [
        (error.kind, error.box, error.predicted_label, error.suggested_box) for error in find_label_errors(image, 0.3)
    ]


@pytest.mark.parametrize(
    ('label', 'probabilities', 'expected'),
    [
        ((OBJECT, 0), [0.98, 0, 0], []),
        ((OBJECT, 1), [0.98, 0, 0], [('wrong_class', OBJECT, 0, None)]),
        ((SHIFTED, 0), [0.7, 0, 0], [('bad_location', SHIFTED, 0, OBJECT)]),
    ],
)
def test_a_label_on_a_detected_object(label, probabilities, expected):
    assert find_errors([label], [probabilities], [OBJECT], [(OBJECT, 0.98, 0)]) == expected


def test_a_label_on_nothing_and_an_object_without_one():
    actual = find_errors([(ELSEWHERE, 1)], [[0, 0, 0]], [ELSEWHERE], [(OBJECT, 0.98, 2), (SHIFTED, 0.97, 2)])
    assert actual == [('missing', OBJECT, 2, OBJECT), ('spurious', ELSEWHERE, None, None)]


def test_an_empty_image_and_an_object_in_a_crowd_have_no_error():
    assert find_errors() == find_errors(detections=[(OBJECT, 0.99, 0)], regions=[[0, 0, 300, 100]]) == []
