import json
import shutil

import pytest
import torch
from helpers import coco_data, write_image, write_json, write_upstream_config
from torchvision.ops import box_iou

from mmdet_ohem.apis import Predictor, test, train
from mmdet_ohem.apis.config import load_config, set_num_classes
from mmdet_ohem.data.annotations.discovery import Layout
from mmdet_ohem.data.annotations.reader import read_annotations
from mmdet_ohem.utils.errors import UserError


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / 'run')


def test_the_thresholds_meet_the_precision_on_the_validation_images(run, synthetic_data):
    predictor = Predictor(run / 'tiny.py', run, precision=0.6)
    outcomes = {name: [] for name in predictor.classes}
    for record in read_annotations(Layout(synthetic_data), 'test').records:
        unmatched = list(record.boxes)
        for detection in predictor(record.path):
            own = [box for box in unmatched if box.name == detection['class']]
            hits = [box for box in own if box_iou(torch.tensor([box.bbox]), torch.tensor([detection['bbox']])) >= 0.5]
            outcomes[detection['class']].append(bool(hits))
            unmatched = [box for box in unmatched if box not in hits[:1]]
    assert any(outcomes.values())
    for name, values in outcomes.items():
        assert sum(values) >= 0.6 * len(values) and bool(values) == (predictor.thresholds.by_class[name] is not None)


def test_a_class_that_cannot_meet_the_precision_is_named_and_not_reported(run, synthetic_data):
    path = run / 'iter_120.operating_points.json'
    saved = json.loads(path.read_text())
    classes = saved['entries'][0]['classes']
    classes['disc']['front'], classes['square']['front'] = (
        [[0.01, 0.7, 1]],
        [[0.5, 1, 0.1], [0.01, 0.9, 1]],
    )
    predictor = Predictor(run / 'tiny.py', write_json(path, saved).parent, precision=0.9)
    assert 'disc: cannot meet this precision (its best is 0.700)' in predictor.thresholds.description
    assert predictor.thresholds.by_class == dict(disc=None, square=0.01)
    assert {detection['class'] for detection in predictor(synthetic_data / 'JPEGImages/test_0000.jpg')} == {'square'}


def test_thresholds_of_other_weights_settings_or_trained_images_are_not_used(run, synthetic_data):
    before = (run / 'iter_120.operating_points.json').read_text()
    test(run / 'tiny.py', run, data=synthetic_data, split='trainval')
    assert (run / 'iter_120.operating_points.json').read_text() == before
    with pytest.raises(UserError, match='same --multi-scale'):
        Predictor(run / 'tiny.py', run, precision=0.9, iterative=True)
    shutil.copy(run / 'iter_60.pth', run / 'iter_120.pth')
    with pytest.raises(UserError, match='no operating points'):
        Predictor(run / 'tiny.py', run, precision=0.9)


def test_an_upstream_dataset_and_metric_get_operating_points(tmp_path):
    data = coco_data([write_image(tmp_path / f'data/{name}.jpg').name for name in 'ab'])
    for annotation in data['annotations']:
        annotation.update(area=2500, iscrowd=0)
    path = str(write_json(tmp_path / 'data/objects.json', data | {'info': {}}))
    cfg = load_config(write_upstream_config(tmp_path), {'model.train_cfg.rcnn.sampler.type': 'RandomSampler'})
    set_num_classes(cfg, 2)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        loader.dataset.update(data_root=str(tmp_path / 'data'), ann_file=path, data_prefix=dict(img=''))
        loader.dataset.metainfo = dict(classes=('brick', 'tile'))
    cfg.test_evaluator.ann_file = path
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    train(cfg, work_dir=tmp_path / 'run', steps=1)
    test(cfg, tmp_path / 'run', work_dir=tmp_path / 'run')
    saved = json.loads((tmp_path / 'run/iter_1.operating_points.json').read_text())
    assert {name: entry['objects'] for name, entry in saved['entries'][0]['classes'].items()} == dict(brick=2, tile=0)
