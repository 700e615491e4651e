"""Files that load without an error, but wrongly, if they are taken literally."""

import pytest
from helpers import coco_data, get_boxes, get_messages, read_valid, write_image, write_json, write_voc, xml_text
from PIL import Image

from mmdet_ohem.apis.config import load_config
from mmdet_ohem.apis.data import check_data
from mmdet_ohem.apis.data_config import use_data, use_test_data
from mmdet_ohem.data.annotations import file_index
from mmdet_ohem.data.dataset import AutoDetDataset
from mmdet_ohem.utils.errors import UserError
from mmdet_ohem.utils.images import read_image

BRICK = [('brick', [10, 20, 60, 70], False)]


@pytest.mark.parametrize('pattern', ['{clip}/{name}', '{kind}/{clip}/{name}', '{clip}/{kind}/{name}'])
@pytest.mark.parametrize('missing', [['a'], ['a', 'b']])
def test_a_missing_voc_image_takes_none_from_another_directory(tmp_path, pattern, missing):
    for clip, name in ((clip, name) for clip in ('one', 'two') for name in 'ab'):
        image, xml = (tmp_path / f'{pattern.format(clip=clip, name=name, kind=kind)}.{kind}' for kind in ('jpg', 'xml'))
        write_voc(image, xml)
        if clip == 'two' and name in missing:
            image.unlink()
    with pytest.raises(UserError, match=r'two.*a\.xml: no image.*another directory'):
        read_valid(tmp_path)


@pytest.mark.parametrize('names', [['train/b.jpg', 'train/a.jpg'], ['b.jpg', 'a.jpg']])
def test_a_missing_coco_image_takes_none_from_another_directory(tmp_path, names):
    for name in ('train/b.jpg', 'val/a.jpg', 'val/b.jpg'):
        write_image(tmp_path / name)
    with pytest.raises(UserError, match=r'no image named.*a\.jpg'):
        read_valid(write_json(tmp_path / 'train.json', coco_data(names)))


def test_a_stray_copy_beside_the_annotations_hides_no_image(tmp_path):
    names = [write_image(tmp_path / f'images/{name}.jpg').name for name in 'abc']
    write_image(tmp_path / 'a.jpg')
    assert len(read_valid(write_json(tmp_path / 'x.json', coco_data(names))).records) == 3


def test_the_search_among_equal_names_is_linear(tmp_path, monkeypatch):
    for clip in range(40):
        write_voc(tmp_path / f'images/{clip}/a.jpg', tmp_path / f'labels/{clip}/a.xml')
    calls, score = [], file_index._Query.score_directory
    monkeypatch.setattr(file_index._Query, 'score_directory', lambda *args: calls.append(1) or score(*args))
    records = read_valid(tmp_path).records
    assert all(record.path.parent.name == record.source.parent.name for record in records)
    assert len({record.id for record in records}) == 40 and len(calls) < 40 * 20


def test_label_studios_boxes_stay_on_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / 'a.jpg', exif=exif)
    data = read_valid(
        write_json(tmp_path / 'result.json', coco_data(['a.jpg']) | {'info': {'contributor': 'Label Studio'}})
    )
    assert (get_boxes(data), data.records[0].width) == (BRICK, 96)


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(iscrowd=1), 'iscrowd'),
        (dict(bbox=[10, 20, 60, 70], area=2500), 'x1, y1, x2, y2'),
        (dict(attributes={'rotation': 90}), 'rotated'),
    ],
)
def test_coco_variants_of_labelling_tools(tmp_path, change, message):
    data = coco_data([write_image(tmp_path / 'a.jpg').name])
    data['annotations'][0].update(change)
    actual = read_valid(write_json(tmp_path / 'x.json', data))
    assert get_boxes(actual) == BRICK and message in get_messages(actual)


def test_cvats_masks_are_objects_and_real_crowds_are_not(tmp_path):
    data = coco_data([write_image(tmp_path / f'{name}.jpg').name for name in 'abc'])
    data['annotations'][1].update(iscrowd=1, segmentation=dict(counts=[1]), attributes=dict(occluded=False))
    data['annotations'][2].update(iscrowd=1, segmentation=dict(counts=[1]))
    assert [r.boxes[0].ignore for r in read_valid(write_json(tmp_path / 'x.json', data)).records] == [
        False,
        False,
        True,
    ]


def test_corners_without_areas_are_rejected(tmp_path):
    data = coco_data([write_image(tmp_path / f'{name}.jpg').name for name in 'ab'])
    for annotation in data['annotations']:
        annotation['bbox'] = [90, 10, 140, 55]
    with pytest.raises(UserError, match=r'x\.json.*all fit as x1, y1, x2, y2'):
        read_valid(write_json(tmp_path / 'x.json', data))


@pytest.mark.parametrize('name', ['_background_', '__background__'])
def test_background_is_no_class(tmp_path, name):
    write_voc(tmp_path / 'a.jpg', objects=[(name, (1, 1, 160, 96)), ('brick', (11, 21, 61, 71))])
    data = read_valid(tmp_path)
    assert (data.classes, get_boxes(data)) == (['brick'], BRICK) and name in get_messages(data)


def test_a_class_that_is_only_in_validation_is_named(tmp_path):
    write_voc(tmp_path / 'train/a.jpg')
    write_voc(tmp_path / 'val/b.jpg', objects=[('tile', (1, 1, 9, 9))])
    assert check_data(tmp_path)['problems'][0]['message'].endswith('no training object: tile')
    assert use_data(load_config('_base_/demo.py'), tmp_path)[-1].endswith('no training object: tile')


def test_a_servers_split_gets_no_labels_from_stray_files(tmp_path):
    for name in 'abc':
        write_image(tmp_path / f'JPEGImages/{name}.jpg')
    write_voc(tmp_path / 'JPEGImages/a.jpg', tmp_path / 'Annotations/a.xml')
    (tmp_path / 'ImageSets/Main').mkdir(parents=True)
    (tmp_path / 'ImageSets/Main/test.txt').write_text('a\nb\nc\n')
    cfg = load_config('_base_/demo.py')
    use_test_data(cfg, tmp_path, None, {'classes': ['brick']})
    dataset = AutoDetDataset(tmp_path, 'test', labelled=cfg.test_dataloader.dataset.labelled, test_mode=True)
    assert [dataset.get_data_info(index)['instances'] for index in range(3)] == [[]] * 3


@pytest.mark.parametrize('suffix', ['avif', 'gif', 'jp2'])
def test_other_image_types_and_a_declared_encoding(tmp_path, suffix):
    xml = write_voc(tmp_path / f'a.{suffix}')
    text = xml_text([('砖', (11, 21, 61, 71))])
    xml.write_bytes(f'<?xml version="1.0" encoding="GB2312"?>{text}'.encode('gb2312'))
    data = read_valid(tmp_path)
    assert data.classes == ['砖'] and read_image(data.records[0].path).shape == (96, 160, 3)


def test_xml_loads_no_external_entity(tmp_path):
    (tmp_path / 'private.dat').write_text('secret')
    doctype = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{tmp_path.as_uri()}/private.dat">]>'
    write_voc(tmp_path / 'a.jpg').write_text(doctype + xml_text([('&x;', (1, 1, 9, 9))]))
    with pytest.raises(UserError, match=r'a\.xml: not well-formed'):
        read_valid(tmp_path)
