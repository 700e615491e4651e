import numpy as np
import pytest
from helpers import SHARED, needs_real_data, snapshot_files, write_voc
from mmdet.datasets import CocoDataset, XMLDataset

from mmdet_ohem.apis.config import LOADERS, load_config
from mmdet_ohem.apis.data import export_data
from mmdet_ohem.apis.data_config import use_data
from mmdet_ohem.cli import main
from mmdet_ohem.data.dataset import AutoDetDataset


def load_splits(path):
    """Return what each loader would get: each image's class names and boxes, by its digest."""
    cfg, splits = load_config('_base_/demo.py'), []
    use_data(cfg, path)
    for loader in LOADERS:
        keys = 'data_root', 'split', 'part', 'metainfo', 'exclude'
        dataset = AutoDetDataset(**{key: value for key, value in cfg[loader].dataset.items() if key in keys})
        classes, infos = dataset.metainfo['classes'], map(dataset.get_data_info, range(len(dataset)))
        splits.append({
            info['digest']: [(classes[i['bbox_label']], np.round(i['bbox'], 2).tolist()) for i in info['instances']]
            for info in infos
        })  # fmt: skip
    return splits


@pytest.mark.parametrize('format', ['coco', 'yolo', 'voc'])
@pytest.mark.parametrize(
    'directories',
    [['train', 'valid', 'test', 'extra'], ['monday', 'tuesday', 'friday'], pytest.param('BCCD', marks=needs_real_data)],
)
def test_a_round_trip_keeps_boxes_and_splits(tmp_path, format, directories):
    source = SHARED / 'BCCD' if directories == 'BCCD' else tmp_path / 'source'
    for index, directory in enumerate(directories if directories != 'BCCD' else ()):
        write_voc(
            source / directory / 'a.jpg', objects=[('no', (11.5, 21, 61 + index, 71)), ('a: &lt;é', (1, 1, 161, 97))]
        )
        write_voc(source / directory / 'classes.png', objects=[('no', (1, 1, 9, 9))] * index)
    export_data(source, format, tmp_path / 'out')
    assert load_splits(tmp_path / 'out') == load_splits(source)


def test_upstream_datasets_read_the_export(tmp_path, synthetic_data):
    own = AutoDetDataset(synthetic_data, 'test')
    shared = dict(metainfo=dict(classes=own.metainfo['classes']), test_mode=True)
    for format in ('coco', 'voc'):
        export_data(synthetic_data, format, tmp_path / format)
    coco = CocoDataset(
        'annotations/test.json', data_root=str(tmp_path / 'coco'), data_prefix=dict(img='images'), **shared
    )
    voc = XMLDataset(
        data_root=str(tmp_path / 'voc'),
        ann_file='ImageSets/Main/test.txt',
        data_prefix=dict(sub_data_root=''),
        **shared,
    )
    boxes = [
        [[i['bbox'] for i in d.get_data_info(index)['instances']] for index in range(len(d))] for d in (own, coco, voc)
    ]
    assert boxes[0] == boxes[1] == boxes[2]


def test_export_writes_only_into_a_new_directory(tmp_path, capsys):
    write_voc(tmp_path / 'data/a.jpg')
    before = snapshot_files(tmp_path)
    for out in (tmp_path, tmp_path / 'data/out'):
        assert main(['data', 'export', str(tmp_path / 'data'), '--format', 'voc', '--out', str(out)]) == 1
    assert snapshot_files(tmp_path) == before and capsys.readouterr().err.count('another --out') == 2
