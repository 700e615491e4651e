import os
import struct
import zlib

import numpy as np
import pytest
from helpers import coco_data, get_boxes, get_messages, read_valid, write_image, write_json, write_voc, xml_text
from PIL import Image, ImageOps

from mmdet_ohem.utils import limits
from mmdet_ohem.utils.errors import UserError
from mmdet_ohem.utils.images import read_image

BRICK = [('brick', [10, 20, 60, 70], False)]


@pytest.mark.parametrize(
    ('image', 'xml', 'given'),
    [
        ('JPEGImages/a.JPG', 'Annotations/a.xml', ''),
        ('shot 1.v2.png', 'shot 1.v2.XML', ''),
        ('photos/A.jpeg', 'labels/a.xml', ''),
        ('photos/a.bmp', 'labels/a.xml', 'labels'),
        ('x.jpg', 'renamed.xml', ''),
        ('a.jpg', 'a.jpg.xml', ''),
    ],
)
def test_voc_layouts(tmp_path, image, xml, given):
    write_voc(tmp_path / image, tmp_path / xml)
    (tmp_path / '._a.xml').write_bytes(b'\0')
    data = read_valid(tmp_path / given)
    assert (data.records[0].path, get_boxes(data)) == (tmp_path / image, BRICK)


def test_equal_names_in_split_directories_stay_apart(tmp_path):
    for directory in ('train', 'valid'):
        write_voc(tmp_path / f'images/{directory}/a.jpg', tmp_path / f'labels/{directory}/a.xml')
    assert [read_valid(tmp_path, split).records[0].path.parent.name for split in ('train', 'val')] == ['train', 'valid']


@pytest.mark.parametrize(
    'spell',
    [
        lambda text: text.encode('utf-8-sig'),
        lambda text: f'<?xml version="1.0" encoding="UTF-16"?>{text}'.encode('utf-16'),
        lambda text: text.replace('>11<', '>\r\n 11.0 <').replace('160', '160.0').encode(),
        lambda text: text.replace('160', '0').replace('96', '').encode(),
        lambda text: text.replace('<annotation>', '<annotation xmlns="urn:x">').replace('object', 'Object').encode(),
        lambda text: text.replace(
            '<bndbox>', '<difficult>Unspecified</difficult><part><name>x</name></part><bndbox>'
        ).encode(),
    ],
)
def test_xml_spellings(tmp_path, spell):
    write_voc(tmp_path / 'a.jpg').write_bytes(spell(xml_text()))
    assert get_boxes(read_valid(tmp_path)) == BRICK


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        (xml_text()[:-20], 'not well-formed'),
        (xml_text([('brick', ('10,5', 1, 50, 50))]), "'10,5'"),
        (xml_text([('brick', ('nan', 1, 50, 50))]), 'not a number'),
        (xml_text([('brick', (0.1, 0.2, 0.5, 0.6))]), 'fractions'),
        (xml_text([('', (1, 1, 5, 5))]), 'no <name>'),
        (xml_text([('brick', (1, 1, 5, 5), '<difficult>maybe</difficult>')]), 'difficult'),
        (xml_text(size=(320, 192)), 'resized'),
        ('<project><image/></project>', 'root element'),
    ],
)
def test_broken_xml_names_file_and_cause(tmp_path, text, cause):
    write_voc(tmp_path / 'a.jpg').write_text(text)
    with pytest.raises(UserError, match=rf'a\.xml.*{cause}'):
        read_valid(tmp_path)


def test_sanitized_boxes_are_counted(tmp_path):
    objects = [(61, 71, 11, 21), (0, 0, 200, 50), (5, 5, 5, 5), (300, 5, 400, 50), (11.5, 11, 14, 14)]
    write_voc(
        tmp_path / 'a.jpg',
        objects=[('b', box) for box in objects] + [('b', (1, 1, 9, 9), '<difficult>true</difficult>')],
    )
    write_voc(tmp_path / 'empty.jpg', objects=[])
    write_image(tmp_path / 'unlabelled.jpg')
    data = read_valid(tmp_path)
    assert [box[1:] for box in get_boxes(data)] == [
        ([10, 20, 60, 70], False),
        ([0, 0, 160, 49], False),
        ([10.5, 10, 13, 13], False),
        ([0, 0, 8, 8], True),
    ]
    assert len(data.records) == 2
    for line in ('1 x inverted', '1 x box past the edge', '2 x box with no area', 'empty.jpg', 'unlabelled.jpg'):
        assert line in get_messages(data)


def test_classes_go_by_name(tmp_path):
    write_voc(
        tmp_path / 'a.jpg', objects=[(name, (1, 1, 9, 9)) for name in ('tile', 'Brick ', 'brick', 'brick', 'tlie')]
    )
    assert read_valid(tmp_path).classes == ['brick', 'tile', 'tlie']
    data = read_valid(tmp_path, classes=['tile', 'brick'])
    assert [box.label for box in data.records[0].boxes] == [0, 1, 1, 1]
    assert "'Brick '" in get_messages(data) and "'tlie'" in get_messages(data)


@pytest.mark.parametrize('text', ['\ufeffb \r\n\r\na\r\n', 'JPEGImages/b.jpg\nA.JPG', 'b\na\nb\n'])
def test_split_list_spellings(tmp_path, text):
    for name in 'abc':
        write_voc(tmp_path / f'JPEGImages/{name}.jpg', tmp_path / f'Annotations/{name}.xml')
    listed = tmp_path / 'ImageSets/Main/train.txt'
    listed.parent.mkdir(parents=True)
    listed.write_bytes(text.encode())
    assert (
        [r.id for r in read_valid(tmp_path, 'train').records]
        == [r.id for r in read_valid(listed).records]
        == ['b', 'a']
    )
    listed.write_text('a\nlost\n')
    with pytest.raises(UserError, match='lost'):
        read_valid(tmp_path, 'train')


@pytest.mark.parametrize('orientation', range(2, 9))
@pytest.mark.parametrize('as_shown', [True, False])
def test_boxes_cover_their_object_under_exif_rotation(tmp_path, orientation, as_shown):
    for name, turn in (('a', orientation), ('witness', 6)):  # the second shows which way the labelling tool worked
        pixels, exif = np.zeros((96, 160, 3), np.uint8), Image.Exif()
        pixels[16:48, 32:112], exif[0x0112] = 255, turn
        Image.fromarray(pixels).save(tmp_path / f'{name}.jpg', exif=exif, quality=100)
        seen = Image.open(tmp_path / f'{name}.jpg')
        seen = ImageOps.exif_transpose(seen) if as_shown else seen
        box = np.add(seen.convert('L').point(lambda v: 255 * (v > 127)).getbbox(), 1)
        (tmp_path / f'{name}.xml').write_text(xml_text([('brick', box)], seen.size))
    record = read_valid(tmp_path).records[0]
    rows, columns = np.nonzero(read_image(record.path)[..., 0] > 127)
    assert record.boxes[0].bbox == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ('mode', 'suffix'), [('L', 'jpg'), ('CMYK', 'jpg'), ('RGBA', 'png'), ('P', 'png'), ('I;16', 'png')]
)
def test_image_modes(tmp_path, mode, suffix):
    gray = Image.new('RGB', (160, 96), (102, 102, 102))
    (Image.new(mode, gray.size, 102 * 257) if mode == 'I;16' else gray.convert(mode)).save(tmp_path / f'a.{suffix}')
    (tmp_path / 'a.xml').write_text(xml_text())
    data = read_valid(tmp_path)
    image = read_image(data.records[0].path)
    assert image.shape == (96, 160, 3) and np.allclose(image, 102, atol=3) and mode in get_messages(data)


def test_an_image_truncated_is_detected_even_after_it_was_checked(tmp_path):
    write_voc(tmp_path / 'a.jpg')
    read_valid(tmp_path)
    os.truncate(tmp_path / 'a.jpg', 900)
    with pytest.raises(UserError, match=r'a\.jpg'):
        read_valid(tmp_path)


@pytest.mark.parametrize(
    ('file', 'name', 'image', 'given'),
    [
        ('annotations.json', 'images\\a.jpg', 'images/a.jpg', 'annotations.json'),
        ('annotations/instances_default.json', 'a.jpg', 'images/default/a.jpg', 'annotations/instances_default.json'),
        ('train/_annotations.coco.json', 'a.jpg', 'train/a.jpg', ''),
        ('result.json', '../../media/upload/1/a.JPG', 'images/a.jpg', ''),
    ],
)
def test_coco_layouts(tmp_path, file, name, image, given):
    write_image(tmp_path / image)
    write_json(tmp_path / file, coco_data([name]))
    write_json(tmp_path / 'notes.json', {'info': 1})
    data = read_valid(tmp_path / given)
    assert (data.records[0].path, get_boxes(data), data.classes) == (tmp_path / image, BRICK, ['brick', 'tile'])


def test_coco_spellings(tmp_path):
    write_image(tmp_path / 'a.jpg')
    data = coco_data(['a.jpg'])
    data['images'][0].update(width=None, height='96')
    data['annotations'][0].update(image_id='1', category_id=10.0, area=0, bbox=['10', 20.0, 50, 50], iscrowd='0')
    data['categories'] = [dict(id=0, name='project')] + [c | {'supercategory': 'project'} for c in data['categories']]
    file = write_json(tmp_path / 'x.json', data)
    file.write_bytes(b'\xef\xbb\xbf' + file.read_bytes())
    assert read_valid(file).classes == ['brick', 'tile']
    actual = read_valid(file, classes=['tile', 'brick'])
    assert (get_boxes(actual), actual.category_ids) == (BRICK, {'tile': 20, 'brick': 10})


@pytest.mark.parametrize(
    ('change', 'cause'),
    [
        (lambda d: d['annotations'][0].update(image_id=9), 'image_id 9'),
        (lambda d: d['annotations'][0].update(category_id=9), 'category_id 9'),
        (lambda d: d['annotations'][0].pop('bbox'), 'bbox'),
        (lambda d: d['images'][0].update(file_name='lost.jpg'), 'lost.jpg'),
        (lambda d: d['images'].append(dict(id=1, file_name='b.jpg')), 'two images'),
        (lambda d: d['categories'][0].update(name=None), 'no name'),
        (lambda d: d.update(images=3), 'lists of objects'),
    ],
)
def test_broken_coco_names_file_and_cause(tmp_path, change, cause):
    write_image(tmp_path / 'a.jpg')
    data = coco_data(['a.jpg'])
    change(data)
    with pytest.raises(UserError, match=rf'x\.json.*{cause}'):
        read_valid(write_json(tmp_path / 'x.json', data))


@pytest.mark.parametrize(
    ('name', 'limit'),
    [('a.xml', limits.MAX_XML_BYTES), ('a.json', limits.MAX_JSON_BYTES), ('a.txt', limits.MAX_LIST_BYTES)],
)
def test_oversized_annotations_are_rejected(tmp_path, name, limit):
    write_image(tmp_path / 'a.jpg')
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, limit + 1)
    with pytest.raises(UserError, match='over the limit'):
        read_valid(tmp_path / name)


@pytest.mark.parametrize('side', [13_300, 60_000])
def test_an_oversized_image_is_rejected_by_its_header(tmp_path, side):
    png = write_image(tmp_path / 'a.png').read_bytes()
    header = b'IHDR' + struct.pack('>II', side, side) + png[24:29]
    (tmp_path / 'a.png').write_bytes(png[:12] + header + struct.pack('>I', zlib.crc32(header)) + png[33:])
    with pytest.raises(UserError, match='over the limit'):
        read_image(tmp_path / 'a.png')
