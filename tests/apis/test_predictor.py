import json

import cv2
import numpy as np
import pytest
from mmdet.apis import inference_detector, init_detector

from mmdet_ohem.apis import Predictor, detect, test
from mmdet_ohem.utils.errors import UserError


def test_paths_and_arrays_give_upstreams_detections(trained, synthetic_data):
    paths = sorted((synthetic_data / 'JPEGImages').glob('test_*'))[:2]
    predictor = Predictor(trained / 'tiny.py', trained, score_thr=0.1, device='cpu')
    actual = predictor(paths[0])
    model = init_detector(str(trained / 'tiny.py'), str(trained / 'iter_120.pth'), device='cpu')
    expected = inference_detector(model, str(paths[0])).pred_instances
    expected_boxes = expected.bboxes[expected.scores >= 0.1]
    assert actual and np.allclose([detection['bbox'] for detection in actual], expected_boxes, atol=0.06)
    assert predictor([str(paths[0]), cv2.imread(str(paths[1]))]) == [actual, predictor(paths[1])]
    with pytest.raises(UserError, match='float64'):
        predictor(np.zeros((9, 9, 3)))


@pytest.mark.parametrize('path_type', [str, lambda path: path])
def test_functions_take_strings_and_paths(trained, synthetic_data, tmp_path, path_type):
    model = path_type(trained / 'tiny.py'), path_type(trained)
    [entry] = detect(*model, path_type(synthetic_data / 'JPEGImages/test_0000.jpg'), out=path_type(tmp_path))
    assert json.loads((tmp_path / 'detections.json').read_text()) == [entry]
    metrics = test(
        *model, work_dir=path_type(tmp_path), out=path_type(tmp_path / 'p.pkl'), results=path_type(tmp_path / 'r')
    )
    assert metrics['pascal_voc/mAP'] > 0 and (tmp_path / 'p.pkl').exists() and (tmp_path / 'r_disc.txt').exists()
