import json
import shutil
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import SHARED, needs_real_data, read_run_log, write_image, write_tiny_config, write_voc
from mmdet.registry import DATASETS

from mmdet_ohem.apis.config import load_config
from mmdet_ohem.apis.data import check_data
from mmdet_ohem.apis.data_config import use_data
from mmdet_ohem.apis.detection import detect
from mmdet_ohem.apis.testing import test as evaluate
from mmdet_ohem.apis.training import train
from mmdet_ohem.data.dataset import AutoDetDataset
from mmdet_ohem.utils.errors import UserError
from mmdet_ohem.utils.images import read_image


def choose_images(data, val_data=None):
    """Return the stems of the training and the validation images, and the log lines."""
    cfg = load_config('_base_/demo.py')
    messages = use_data(cfg, data, val_data)
    datasets = [
        DATASETS.build({**cfg[f'{name}_dataloader'].dataset, 'num_proposals': None}) for name in ('train', 'val')
    ]
    return *({Path(d.get_data_info(i)['img_path']).stem for i in range(len(d))} for d in datasets), messages


def write_lists(root, **lists):
    for name in set(''.join(lists.values())):
        write_voc(root / f'JPEGImages/{name}.jpg', root / f'Annotations/{name}.xml')
    (root / 'ImageSets/Main').mkdir(parents=True)
    for split, names in lists.items():
        (root / f'ImageSets/Main/{split}.txt').write_text('\n'.join(names))


def test_val_data_inside_the_data_is_not_trained_on(tmp_path, capsys):
    for name in ('monday/a', 'monday/b', 'holdout/c'):
        write_voc(tmp_path / f'{name}.jpg')
    assert choose_images(tmp_path, tmp_path / 'holdout')[:2] == ({'a', 'b'}, {'c'})
    with pytest.raises(UserError, match='is the training data'):
        choose_images(tmp_path, tmp_path)


@pytest.mark.parametrize('passes_the_list', [False, True])
def test_val_is_left_out_of_trainval(tmp_path, passes_the_list):
    write_lists(tmp_path, trainval='abcd', val='cd')
    val_data = tmp_path / 'ImageSets/Main/val.txt' if passes_the_list else None
    assert choose_images(tmp_path, val_data)[:2] == ({'a', 'b'}, {'c', 'd'})


def test_byte_copies_of_validation_and_test_images_are_not_trained_on(tmp_path):
    for name in ('train/a', 'train/b', 'train/c', 'valid/d', 'test/e'):
        write_voc(tmp_path / 'data' / f'{name}.jpg')
    for source, copy in (('valid/d', 'train/b'), ('test/e', 'train/c')):
        shutil.copy(tmp_path / f'data/{source}.jpg', tmp_path / f'data/{copy}.jpg')
    runner = train(write_tiny_config(tmp_path), work_dir=tmp_path / 'run', data=tmp_path / 'data', steps=1)
    log = read_run_log(tmp_path / 'run')
    assert len(runner.train_dataloader.dataset) == 1
    assert '2 images are left out of training' in log and '0 of the 1 validation images were trained on' in log


def test_an_images_side_survives_growth_and_renaming(tmp_path):
    sides = []
    for image_count in (20, 30, 60):
        for index in range(image_count):
            write_voc(tmp_path / f'growing_dataset_directory/{index}.jpg')
        sides.append(choose_images(tmp_path)[:2])
    for (training, validation), (later_training, later_validation) in pairwise(sides):
        assert training < later_training and validation <= later_validation
    assert 5 <= len(sides[-1][1]) <= 20
    for path in list(tmp_path.glob('*/*')):
        path.rename(tmp_path / f'renamed{path.name}')
    assert choose_images(tmp_path)[1] == {f'renamed{stem}' for stem in sides[-1][1]}


def test_testing_on_a_grown_copy_scores_no_trained_image_and_counts_them(tmp_path):
    for index in range(6):
        write_voc(tmp_path / f'data/{index}.jpg')
    config = write_tiny_config(tmp_path)
    trained_count = len(
        train(config, work_dir=tmp_path / 'run', data=tmp_path / 'data', steps=1).train_dataloader.dataset
    )
    write_voc(shutil.copytree(tmp_path / 'data', tmp_path / 'copy') / 'added.jpg')
    evaluate(config, tmp_path / 'run', data=tmp_path / 'copy', work_dir=tmp_path / 'held_out')
    assert ' 0 of the ' in read_run_log(tmp_path / 'held_out')
    options = {'test_dataloader.dataset': dict(part=None, data_root=str(tmp_path / 'copy'))}
    evaluate(tmp_path / 'run/tiny.py', tmp_path / 'run', work_dir=tmp_path / 'all', cfg_options=options)
    assert f'{trained_count} of the 7 test images were trained on' in read_run_log(tmp_path / 'all')


@pytest.mark.parametrize('directories', [('bus', 'car', 'train'), ('train', 'valid', 'batch_2')])
def test_every_image_is_used_or_counted(tmp_path, directories):
    for directory in directories:
        write_voc(tmp_path / directory / f'{directory}.jpg')
    for index in range(2):
        write_image(tmp_path / f'unlabelled/{index}.jpg')
    training, validation, messages = choose_images(tmp_path)
    assert training | validation == set(directories) and not training & validation
    assert messages[1].startswith('2 images') and '2 in unlabelled/' in messages[1]
    assert [problem['count'] for problem in check_data(tmp_path)['problems']] == [2]


def test_dense_images_raise_the_detection_limit_in_train_test_and_detect(tmp_path):
    objects = [('brick', (1 + 10 * x, 1 + 9 * y, 10 + 10 * x, 9 + 9 * y)) for x in range(15) for y in range(10)]
    for split in ('train', 'valid'):
        write_voc(tmp_path / f'data/{split}/a.jpg', objects=objects)
    config, options = write_tiny_config(tmp_path), {'model.test_cfg.rcnn.nms.iou_threshold': 1.0}
    runner = train(config, work_dir=tmp_path / 'run', data=tmp_path / 'data', steps=1)
    assert (
        runner.model.roi_head.test_cfg.max_per_img
        == load_config(tmp_path / 'run/tiny.py').model.test_cfg.rcnn.max_per_img
        == 300
    )
    evaluate(
        config,
        tmp_path / 'run',
        data=tmp_path / 'data',
        work_dir=tmp_path / 'test',
        results=str(tmp_path / 'r'),
        cfg_options=options,
    )
    [entry] = detect(
        config,
        tmp_path / 'run',
        [tmp_path / 'data/valid'],
        out=tmp_path,
        score_thr=0,
        pictures=False,
        cfg_options=options,
    )
    assert len(entry['detections']) == len((tmp_path / 'r_brick.txt').read_text().splitlines()) > 100


@pytest.mark.parametrize('shape', [(96, 160), (96, 160, 3)])
def test_12_bit_images_in_16_bit_files_are_rescaled(tmp_path, shape):
    for name, value in (('a', 900), ('b', 4095), ('c', 32768)):
        write_voc(tmp_path / f'{name}.png')
        cv2.imwrite(str(tmp_path / f'{name}.png'), np.full(shape, value, np.uint16))
    dataset = AutoDetDataset(tmp_path, pipeline=[dict(type='LoadImageFromFile')])
    for images in ([dataset[i]['img'] for i in range(3)], map(read_image, sorted(tmp_path.glob('*.png')))):
        assert [np.unique(image).tolist() for image in images] == [[56], [255], [128]]


def test_num_proposals_is_set_in_one_config_key():
    for options, expected in (({}, 300), ({'test_dataloader.dataset.num_proposals': 77}, 77)):
        assert load_config('_base_/demo.py', options).test_dataloader.dataset.pipeline[1].num_proposals == expected


@needs_real_data
def test_reported_cases_of_choosing_the_data():
    cases = SHARED / 'reported_cases'
    with pytest.raises(UserError, match=r'frame_000000\.png is annotated twice'):
        choose_images(cases / 'coco_splits_share_image')
    training, validation, [message] = choose_images(cases / 'voc_directory_per_class')
    expected = json.loads((cases / 'expected.json').read_text())['cases']['voc_directory_per_class']
    assert len(training | validation) == 6 and message.endswith(', '.join(expected['classes']))
