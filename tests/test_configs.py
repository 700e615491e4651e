"""Every built-in config trains and tests, narrowed so that it is quick."""

import math
import re
from pathlib import Path

import pytest
import torch
from helpers import ROOT, SHARED, coco_data, narrow, needs_real_data, write_image, write_json, write_voc
from torchvision.ops import box_area

from mmdet_ohem import components
from mmdet_ohem.apis.config import LOADERS, load_config
from mmdet_ohem.apis.testing import test as evaluate
from mmdet_ohem.apis.training import train
from mmdet_ohem.data.collate import collate_padded
from mmdet_ohem.mining.batch import IGNORE_REGION, PROPOSAL
from mmdet_ohem.models import OHEMNMSSampler
from mmdet_ohem.models.sampler import find_ohem_samplers
from mmdet_ohem.utils.builtin_configs import config_path, list_config_names


@pytest.fixture(scope='module')
def project(tmp_path_factory):
    """A directory with each dataset where the configs expect it. The servers' test sets have no labels."""
    root = tmp_path_factory.mktemp('project')
    for year in ('2007', '2012'):
        voc = root / f'data/VOCdevkit/VOC{year}'
        (voc / 'ImageSets/Main').mkdir(parents=True)
        for split, names in (('trainval', 'ab'), ('test', 'c')):
            (voc / f'ImageSets/Main/{split}.txt').write_text('\n'.join(year + name for name in names))
            for name in names:
                write_voc(
                    voc / f'JPEGImages/{year}{name}.jpg',
                    voc / f'Annotations/{year}{name}.xml',
                    objects=[('cat', (11, 21, 61, 71))],
                )
    (root / 'data/VOCdevkit/VOC2012/Annotations/2012c.xml').unlink()
    classes = [f'class {number}' for number in range(80)]
    for file, directory in (
        ('instances_train2017', 'train2017'),
        ('instances_val2017', 'val2017'),
        ('image_info_test-dev2017', 'test2017'),
    ):
        data = coco_data(
            [write_image(root / f'data/coco/{directory}/{directory}{n}.jpg').name for n in range(2)], classes
        )
        for annotation in data['annotations']:
            annotation['segmentation'] = [[10, 20, 60, 20, 60, 70]]
        if 'test' in file:
            del data['annotations']
        write_json(root / f'data/coco/annotations/{file}.json', data)
    return root


def narrowed(name):
    cfg = load_config(name, {'log_level': 'ERROR', 'default_hooks.checkpoint.save_optimizer': False})
    model = cfg.model
    if model.backbone.type == 'ResNet':
        model.backbone.update(depth=18, base_channels=8, stem_channels=8, init_cfg=None)
        model.neck.in_channels = [8, 16, 32, 64]
        narrow(model.neck, model.rpn_head, model.roi_head)
        model.train_cfg.rpn_proposal.max_per_img = model.test_cfg.rpn.max_per_img = 8
        cfg.train_cfg.update({'max_epochs': 1} if 'max_epochs' in cfg.train_cfg else {'max_iters': 2})
    else:
        model.init_cfg = None
        head = model.roi_head.bbox_head
        head.fc_channels = [32] * len(head.fc_channels)
        if model.backbone.type == 'VGGTrunk':
            model.backbone.layers = [8, 'pool'] * 4 + [16]
            head.in_channels = 16
            model.get('rpn_head', {}).update(in_channels=16)
        if pyramid := model.test_cfg.rcnn.get('pyramid'):
            pyramid.update(scales=[scale // 6 for scale in pyramid.scales], max_size=pyramid.max_size // 6)
        cfg.train_cfg.max_iters = 2
    for loader in filter(None, map(cfg.get, LOADERS)):
        if loader.dataset.get('num_proposals'):
            loader.dataset.num_proposals = 200
    for step in (step for loader in LOADERS if cfg.get(loader) for step in cfg[loader].dataset.pipeline):
        if 'scale' in step:
            step.scale = tuple(side // 6 for side in step.scale)
        if 'scales' in step:
            step['scales'] = [tuple(side // 6 for side in scale) for scale in step['scales']]
    return cfg


@pytest.mark.slow
@pytest.mark.parametrize('name', list_config_names())
def test_trains_and_tests(name, project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(
        'mmengine.config.config.FormatCode', lambda text, **_: (text, False)
    )  # yapf takes longer than the run
    data = 'data/coco' if 'fpn' in name else None
    cfg = narrowed(name)
    runner = train(cfg, work_dir=tmp_path, data=data)
    assert math.isfinite(runner.message_hub.get_scalar('train/loss').current())
    assert len(find_ohem_samplers(runner.model)) == ('ohem' in name) * (3 if 'cascade' in name else 1)
    assert (runner.train_dataloader.collate_fn.func is collate_padded) == ('fast_rcnn' in name)
    metrics = evaluate(runner.cfg, next(tmp_path.glob('*.pth')), work_dir=tmp_path)
    if prefix := cfg.test_evaluator.get('outfile_prefix'):
        assert list(project.glob(f'{prefix}*'))
    else:
        assert any(key.endswith('mAP') for key in metrics)


def test_the_baseline_differs_only_in_sampling():
    ohem, baseline = (load_config(name).to_dict() for name in ('fast_rcnn_vgg16_ohem_voc', 'fast_rcnn_vgg16_voc'))
    assert ohem['model'].pop('train_cfg') != baseline['model'].pop('train_cfg')
    assert ohem == baseline


def test_no_built_in_config_screens():
    assert [name for name in list_config_names() if 'screen' in Path(config_path(name)).read_text()] == []


def test_the_docs_list_every_config():
    listed = set(re.findall(r'`(\w+_rcnn_\w+)`', (ROOT / 'docs/configs.md').read_text()))
    assert listed == {name.partition('/')[2].removesuffix('.py') for name in list_config_names()}


@needs_real_data
@pytest.mark.slow
def test_real_coco_trains_and_no_crowd_is_mined(tmp_path, monkeypatch):
    inside_fractions, sample_batch = [], OHEMNMSSampler.sample_batch

    def record_selection(self, targets, feats, batch):
        indices = sample_batch(self, targets, feats, batch)
        for own_indices, boxes, kinds, gt_boxes, gt_labels in zip(indices, *batch.rois, strict=True):
            proposals = boxes[own_indices][(own_indices >= 0) & (kinds[own_indices] == PROPOSAL)]
            for crowd in gt_boxes[gt_labels == IGNORE_REGION]:
                clipped = torch.clamp(proposals, crowd[:2].repeat(2), crowd[2:].repeat(2))
                inside_fractions.append((box_area(clipped) / box_area(proposals)).max())
        return indices

    monkeypatch.setattr(OHEMNMSSampler, 'sample_batch', record_selection)
    runner = train(
        narrowed('fast_rcnn_vgg16_ohem_coco'), work_dir=tmp_path, data=SHARED / 'coco', steps=8, device='cpu'
    )
    assert len(inside_fractions) >= 5 and max(inside_fractions) <= 0.7001
    assert 'val/coco/bbox_mAP' in runner.message_hub.log_scalars


def test_the_reference_lists_every_registered_type():
    first_cells = re.findall(r'^\| (.*?) \|', (ROOT / 'docs/reference.md').read_text(), re.MULTILINE)
    assert set(re.findall(r'`([A-Z]\w+)`', ' '.join(first_cells))) == set(components.__all__)
