import csv
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import narrow, read_valid, render_in_browser, run, snapshot_files, write_image
from mmdet.registry import MODELS
from mmengine.hub import get_config
from PIL import Image
from pycocotools.coco import COCO
from torchvision.ops import box_iou

from mmdet_ohem.apis import Predictor, audit
from mmdet_ohem.apis.config import set_num_classes
from mmdet_ohem.apis.mean_loss import compute_mean_losses
from mmdet_ohem.cli import main
from mmdet_ohem.utils.errors import UserError


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding='utf-8').splitlines()))


def read_top_box(directory):
    return [float(read_rows(directory / 'label_errors.csv')[0][key]) for key in ('x1', 'y1', 'x2', 'y2')]


@pytest.fixture
def photo(synthetic_data, trained):
    """The image with the model's most confident detection, and that detection."""
    paths = sorted(synthetic_data.glob('JPEGImages/trainval_000*'))
    pairs = zip(paths, Predictor(trained / 'tiny.py', trained, score_thr=0.01)(paths), strict=True)
    path, detections = max(pairs, key=lambda pair: pair[1][0]['score'])
    return path, detections[0]


def write_unlabelled_coco(directory, names, classes=('square', 'disc')):
    data = dict(images=[dict(id=i, file_name=name) for i, name in enumerate(names)], annotations=[])
    (directory / 'labels.json').write_text(
        json.dumps(data | {'categories': [dict(id=i, name=c) for i, c in enumerate(classes, 1)]})
    )


def test_boxes_are_in_the_upright_originals_pixels(tmp_path, trained, photo):
    (tmp_path / 'data').mkdir()
    exif, image = Image.Exif(), Image.open(photo[0]).resize((576, 432))
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / 'data/a.jpg', exif=exif, quality=98)
    write_unlabelled_coco(tmp_path / 'data', ['a.jpg'])
    result = audit(trained / 'tiny.py', trained, data=tmp_path / 'data', out=tmp_path / 'out', min_score=0.01)
    boxes = [error.box for _, error in result.rank_errors()[:4]]
    assert box_iou(torch.tensor(boxes), 3 * torch.tensor([photo[1]['bbox']])).max() > 0.6
    assert read_top_box(tmp_path / 'out') == pytest.approx(boxes[0], abs=0.06)


def test_outputs_keep_the_labels_and_names_stay_text(tmp_path, trained, synthetic_data):
    data, hostile = tmp_path / 'data', '=<script>x'
    data.mkdir()
    for index, stem in enumerate((hostile, 'b')):
        shutil.copy(synthetic_data / f'JPEGImages/test_000{index}.jpg', data / f'{stem}.jpg')
        xml = (synthetic_data / f'Annotations/test_000{index}.xml').read_text()
        box = '<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>191</xmax><ymax>141</ymax></bndbox>'
        extra = ''.join(
            f'<object><name>{name}</name>{box}</object>' for name in ('&lt;b&gt;other' if index else 'disc',)
        )
        (data / f'{stem}.xml').write_text(xml.replace('</annotation>', f'{extra}</annotation>'))
    write_image(data / 'unlabelled.jpg')
    before = {path: content for path, content in snapshot_files(data).items()}
    assert (
        main(['audit', str(trained / 'tiny.py'), str(trained), '--data', str(data), '--out', str(tmp_path / 'out')])
        == 0
    )
    assert before.items() <= snapshot_files(data).items()
    errors = read_rows(tmp_path / 'out/label_errors.csv')
    assert list(errors[0]) == ['image', 'kind', 'score', 'x1', 'y1', 'x2', 'y2', 'label', 'predicted_label']
    assert (f"'{hostile}.jpg", 'spurious', '190.0', 'disc') in [
        (e['image'], e['kind'], e['x2'], e['label']) for e in errors
    ]
    assert [row['labelled'] for row in read_rows(tmp_path / 'out/hard_images.csv')] == ['1', '1', '0']
    original, review = read_valid(data), read_valid(tmp_path / 'out/review.json')
    labels = [[(b.name, b.bbox) for b in r.boxes if not b.name.startswith('suggestion')] for r in review.records]
    assert labels == [[(b.name, b.bbox) for b in record.boxes] for record in original.records]
    assert len(COCO(tmp_path / 'out/review.json').anns) == sum(map(len, labels)) + len(errors)
    assert '<script' not in (tmp_path / 'out/report.html').read_text()
    title, widths = render_in_browser(tmp_path / 'out/report.html')
    assert title == 'Label audit' and widths == [240] * len(errors)


def test_unlabelled_images_are_ranked_and_foreign_classes_are_rejected(tmp_path, trained, photo):
    (tmp_path / 'data').mkdir()
    shutil.copy(photo[0], tmp_path / 'data/objects.jpg')
    Image.new('RGB', (192, 144), (50, 50, 50)).save(tmp_path / 'data/blank.jpg')
    arguments = dict(config=trained / 'tiny.py', checkpoint=trained, data=tmp_path / 'data', out=tmp_path / 'out')
    result = audit(**arguments)
    assert [row[0] for row in result.rank_images()] == ['objects.jpg', 'blank.jpg'] and not result.rank_errors()
    write_unlabelled_coco(tmp_path / 'data', ['objects.jpg'], ['cat'])
    with pytest.raises(UserError, match="none of the data's classes"):
        audit(**arguments)


@pytest.mark.parametrize(
    'name', ['faster_rcnn/faster-rcnn', pytest.param('cascade_rcnn/cascade-rcnn', marks=pytest.mark.stacks), 'htc/htc']
)
def test_an_upstream_checkpoint_gives_its_own_detections(tmp_path, small_synthetic_data, name):
    cfg = get_config(f'mmdet::{name}_r50_fpn_1x_coco.py')
    set_num_classes(cfg, 2)
    cfg.model.backbone.update(depth=18, base_channels=4, stem_channels=4, init_cfg=None)
    cfg.model.neck.in_channels, cfg.model.test_cfg.rpn.max_per_img = [4, 8, 16, 32], 10
    narrow(cfg.model.neck, cfg.model.rpn_head, cfg.model.roi_head)
    cfg.test_dataloader.dataset.pipeline[1].scale = (128, 96)
    meta = dict(dataset_meta=dict(classes=['disc', 'square']))
    torch.save(dict(state_dict=MODELS.build(cfg.model).state_dict(), meta=meta), tmp_path / 'upstream.pth')
    results = {}
    audit(
        cfg, tmp_path / 'upstream.pth', data=small_synthetic_data, split='test', out=tmp_path, device='cpu',
        on_image=lambda record, result: results.update({record.path: result.scores}),
    )  # fmt: skip
    [(path, actual)] = results.items()
    expected = Predictor(cfg, tmp_path / 'upstream.pth', score_thr=0, device='cpu')(path)[0]
    assert actual.scores[0] == pytest.approx(expected['score'], abs=5e-3)
    assert np.abs(actual.boxes - expected['bbox']).max(1).min() < 0.1
    cfg.train_dataloader.dataset = dict(type='AutoDetDataset', data_root=str(small_synthetic_data))
    [(_, losses)] = compute_mean_losses(cfg, [tmp_path / 'upstream.pth'], images=1, device='cpu')
    assert losses['loss_cls'] == pytest.approx(np.log(3), abs=0.5)


@pytest.mark.slow
def test_two_processes_give_the_same_files(tmp_path, trained, synthetic_data):
    audit(
        trained / 'tiny.py',
        trained,
        data=synthetic_data,
        split='test',
        out=tmp_path / 'one',
        min_score=0.01,
        device='cpu',
    )
    launcher = (
        sys.executable,
        '-m',
        'torch.distributed.run',
        '--standalone',
        '--local-addr=127.0.0.1',
        '--nproc_per_node=2',
    )
    flags = (
        '--data',
        synthetic_data,
        '--split',
        'test',
        '--out',
        tmp_path / 'two',
        '--launcher',
        'pytorch',
        '--device',
        'cpu',
    )
    run(*launcher, '-m', 'mmdet_ohem', 'audit', trained / 'tiny.py', trained, '--min-score', 0.01, *flags)
    for name in ('label_errors.csv', 'hard_images.csv'):
        one, two = ([row['image'] for row in read_rows(tmp_path / count / name)] for count in ('one', 'two'))
        assert one == two and one
