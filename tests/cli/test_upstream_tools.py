"""MMDetection's own scripts, config syntax, wrappers and metrics."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import mmdet.registry
import pytest
import torch
import torchvision
from helpers import (
    ROOT,
    SHARED,
    TINY,
    coco_data,
    needs_real_data,
    read_run_log,
    run,
    write_image,
    write_json,
    write_tiny_config,
    write_upstream_config,
    write_voc,
)  # fmt: skip
from mmengine.registry import Registry
from mmengine.runner import Runner
from pycocotools import mask as mask_utils

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.apis import config as configs
from mmdet_ohem.apis.data_config import use_data
from mmdet_ohem.apis.detection import detect
from mmdet_ohem.apis.schedule import set_accumulation
from mmdet_ohem.apis.testing import test as evaluate
from mmdet_ohem.apis.training import train
from mmdet_ohem.cli import main
from mmdet_ohem.utils.errors import UserError

TRAIN_SCRIPT = Path(mmdet.__file__).parent / '.mim/tools/train.py'
ENV = dict(PYTHONPATH=os.pathsep.join(filter(None, [str(ROOT), os.environ.get('PYTHONPATH')])))


@pytest.mark.slow
def test_a_built_in_config_trains_tests_and_is_analyzed_under_upstreams_tools(
    tmp_path, small_synthetic_data, monkeypatch
):
    cfg = configs.load_config(write_tiny_config(tmp_path), {'train_cfg.max_iters': 2})
    use_data(cfg, small_synthetic_data)
    cfg.test_dataloader.dataset.pipeline.insert(-1, dict(type='LoadAnnotations'))
    cfg.dump(tmp_path / 'mine.py')
    run(sys.executable, TRAIN_SCRIPT, tmp_path / 'mine.py', '--work-dir', tmp_path / 'run', env=ENV)
    saved = (tmp_path / 'run/mine.py').read_text()
    arguments = (
        tmp_path / 'mine.py',
        tmp_path / 'run/iter_2.pth',
        '--work-dir',
        tmp_path / 'run',
        '--out',
        tmp_path / 'p.pkl',
    )
    assert 'pascal_voc/mAP' in run(sys.executable, '-m', 'mmdet_ohem', 'run', 'test', *arguments).stdout
    assert (tmp_path / 'run/mine.py').read_text() == saved
    monkeypatch.setattr(sys, 'argv', [])
    assert main(['run', 'confusion_matrix', str(tmp_path / 'mine.py'), str(tmp_path / 'p.pkl'), str(tmp_path)]) == 0
    assert (tmp_path / 'confusion_matrix.png').exists()


def test_upstreams_runner_loads_upstreams_checkpoint(tmp_path, small_synthetic_data):
    cfg = configs.load_config(write_tiny_config(tmp_path), {'train_cfg.max_iters': 1, 'visualizer.name': tmp_path.name})
    configs.prepare_run(cfg, tmp_path / 'run', 'none')
    use_data(cfg, small_synthetic_data)
    Runner.from_cfg(cfg).train()
    cfg.merge_from_dict({'resume': True, 'train_cfg.max_iters': 2})
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert runner.iter == 2 and 'resumed epoch' in Path(runner.logger.log_file).read_text()


def write_pure_python_config(path, cfg):
    """Write ``cfg`` in mmengine's lazy import syntax, with a class instead of each type name."""
    registries = [
        value for value in vars(mmdet.registry).values() if isinstance(value, Registry) and value.scope == 'mmdet'
    ]
    modules = dict(nms='mmcv.ops', RoIAlign='mmcv.ops', OHEMNMSSampler='mmdet_ohem')
    cfg.pop('custom_imports')
    cfg.default_scope = None

    def import_type(match):
        if match[1] not in modules and (actual := next(filter(None, (r.get(match[1]) for r in registries)), None)):
            modules[actual.__name__] = actual.__module__
            return f'type={actual.__name__}'
        return f'type={match[1]}' if match[1] in modules else match[0]

    text = re.sub(r"\btype='(\w+)'", import_type, cfg.pretty_text)
    path.write_text(''.join(f'from {module} import {name}\n' for name, module in modules.items()) + text)
    return path


def test_a_pure_python_config_trains_resumes_and_detects(tmp_path, small_synthetic_data):
    config = write_pure_python_config(tmp_path / 'lazy.py', configs.load_config(write_upstream_config(tmp_path)))
    assert 'type=FasterRCNN' in config.read_text() and 'type=CheckpointHook' in config.read_text()
    train(config, work_dir=tmp_path / 'run', data=small_synthetic_data, steps=1)
    assert train(config, work_dir=tmp_path / 'run', steps=2, resume='auto').resume_point
    assert 'OHEMNMSSampler: the 2' in read_run_log(tmp_path / 'run')
    for path in (config, tmp_path / 'run/lazy.py'):
        [entry] = detect(
            path, tmp_path / 'run', [small_synthetic_data / 'JPEGImages/test_0000.jpg'], out=tmp_path, score_thr=0
        )
        assert entry['detections']


def test_concatenated_datasets_train_and_must_share_their_classes(tmp_path):
    write_voc(tmp_path / 'VOC2007/a.jpg')
    write_voc(tmp_path / 'VOC2012/b.jpg', objects=[('tile', (11, 21, 61, 71))])
    cfg = configs.load_config(write_tiny_config(tmp_path, TINY + 'val_cfg = val_dataloader = val_evaluator = None'))
    configs.set_num_classes(cfg, 2)
    datasets = [
        {**cfg.train_dataloader.dataset, 'data_root': str(path), 'split': None, 'metainfo': None}
        for path in sorted(tmp_path.glob('VOC*'))
    ]
    cfg.train_dataloader.dataset = dict(
        type='RepeatDataset', times=2, dataset=dict(type='ConcatDataset', datasets=datasets)
    )
    with pytest.raises(UserError, match='different classes'):
        train(cfg, work_dir=tmp_path / 'run', steps=2)
    for dataset in cfg.train_dataloader.dataset.dataset.datasets:
        dataset.metainfo = dict(classes=('brick', 'tile'))
    train(cfg, work_dir=tmp_path / 'run', steps=2)
    [entry] = detect(cfg, tmp_path / 'run', [tmp_path / 'VOC2007'], out=tmp_path, score_thr=0)
    assert (
        {detection['class'] for detection in entry['detections']}
        == set(read_log(tmp_path / 'run')['classes'])
        == {'brick', 'tile'}
    )


def test_voc_metric_scores_or_is_rejected_before_training(tmp_path, small_synthetic_data):
    cfg = configs.load_config(write_tiny_config(tmp_path))
    use_data(cfg, small_synthetic_data)
    cfg.val_evaluator = dict(type='VOCMetric')
    with pytest.raises(UserError, match='VOCAP'):
        train(cfg, work_dir=tmp_path / 'run', steps=1)
    assert not (tmp_path / 'run').exists()
    cfg.val_dataloader.dataset.pipeline.insert(-1, dict(type='LoadAnnotations'))
    train(cfg, work_dir=tmp_path / 'run', steps=1)
    assert 'pascal_voc/mAP' in read_log(tmp_path / 'run')['evaluations'][0]['metrics']


@needs_real_data
@pytest.mark.slow
def test_reported_cases_of_upstream_parts(tmp_path, monkeypatch, capsys):
    def enter(name):
        monkeypatch.chdir(shutil.copytree(SHARED / 'reported_cases' / name, tmp_path / name))
        Path.cwd().chmod(0o755)

    enter('voc_concat_datasets')
    assert (
        main(['train', 'config.py', '--work-dir', 'run']) == main(['detect', 'config.py', 'run', 'VOC2007/a.jpg']) == 0
    )
    enter('coco_stock_voc_metric')
    capsys.readouterr()
    assert (
        main(['train', 'config.py', '--work-dir', 'run']) == 1 and 'VOCAP' in capsys.readouterr().err.splitlines()[-1]
    )
    enter('voc_stock_train_script')
    monkeypatch.setattr('helpers.ROOT', Path.cwd())
    run(sys.executable, TRAIN_SCRIPT, 'config.py', '--work-dir', 'run', env=ENV)
    enter('coco_dense_objects')
    train('_base_/demo.py', data='annotations.json', work_dir='run', steps=1)
    assert 'max_per_img is raised' in read_run_log('run')


def test_steps_accumulate_and_weights_apply_to_a_drop_in_config(tmp_path, small_synthetic_data):
    imagenet = torchvision.models.resnet18().state_dict()
    torch.save(imagenet, tmp_path / 'imagenet.pth')
    runner = train(
        write_upstream_config(tmp_path), work_dir=tmp_path / 'run', data=small_synthetic_data, steps=3, accumulate=2,
        weights=str(tmp_path / 'imagenet.pth'),
    )  # fmt: skip
    assert (runner.iter, runner.cfg.train_dataloader.batch_size, runner.cfg.param_scheduler[1].milestones) == (
        6,
        1,
        [4, 6],
    )
    assert torch.equal(runner.model.backbone.layer1[0].conv1.weight.cpu(), imagenet['layer1.0.conv1.weight'])


def test_accumulate_keeps_an_epoch_based_schedule():
    cfg = configs.load_config('faster_rcnn_r50_fpn_ohem_coco')
    set_accumulation(cfg, 2)
    warmup, decay = cfg.param_scheduler
    assert (cfg.train_cfg.max_epochs, cfg.default_hooks.checkpoint.interval, warmup.end, decay.milestones) == (
        12,
        1,
        1000,
        [8, 11],
    )


def test_resnet18_trains_from_scratch(tmp_path, small_synthetic_data):
    options = {f'{name}_dataloader.dataset.pipeline.2.scale': (96, 64) for name in ('train', 'val')}
    options |= {
        'default_hooks.checkpoint': None,
        'train_dataloader.dataset.num_proposals': 100,
        'val_dataloader.dataset.num_proposals': 9,
    }
    runner = train(
        'fast_rcnn_r18_ohem_voc',
        work_dir=tmp_path,
        data=small_synthetic_data,
        steps=1,
        weights='scratch',
        cfg_options=options,
    )
    assert all(parameter.requires_grad for parameter in runner.model.parameters())
    assert runner.model.backbone.features.bn1.running_mean.any()


def test_mask_rcnn_keeps_its_masks_with_the_data_flag(tmp_path):
    for split in ('train', 'val'):
        data = coco_data([write_image(tmp_path / f'data/{split}/{split}.jpg').name])
        data['annotations'][0]['segmentation'] = [[10, 20, 60, 20, 60, 70]]
        write_json(tmp_path / f'data/{split}.json', data)
    config = write_upstream_config(tmp_path, 'mask_rcnn_r50_fpn_ohem_coco')
    train(config, work_dir=tmp_path / 'run', data=tmp_path / 'data', steps=1)
    metrics = evaluate(
        config, tmp_path / 'run', data=tmp_path / 'data', work_dir=tmp_path / 'run', results=str(tmp_path / 'r')
    )
    assert 'coco/segm_mAP' in metrics and 'segmentation' in json.loads((tmp_path / 'r.json').read_text())[0]
    [entry] = detect(config, tmp_path / 'run', [tmp_path / 'data/val'], out=tmp_path, score_thr=0)
    assert mask_utils.decode(entry['detections'][0]['mask']).shape == (96, 160)
