"""YOLO, LabelMe and CVAT."""

import base64
import io
import os

import numpy as np
import pytest
from helpers import get_boxes, get_messages, read_valid, write_image, write_json
from PIL import Image

from mmdet_ohem.apis.data import check_data
from mmdet_ohem.utils import limits
from mmdet_ohem.utils.errors import UserError

BRICK = [('brick', [10, 24, 60, 72], False)]
ROW = '0 0.21875 0.5 0.3125 0.5'


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_image(root / name) if content is None else (root / name).write_bytes(content.encode())
    return root


def write_yolo(root, row=ROW, description='names: [brick, no]'):
    return write_files(root, {'images/a.jpg': None, 'labels/a.txt': row, 'data.yaml': description})


@pytest.mark.parametrize(
    'row',
    [ROW, f'\ufeff{ROW} \r\n\r\n', ROW.replace(' ', '\t'), f'0.0{ROW[1:]}', '0 0.0625 0.25 0.375 0.25 0.375 0.75'],
)
@pytest.mark.parametrize('given', ['', 'data.yaml', 'labels'])
def test_yolo_spellings(tmp_path, row, given):
    data = read_valid(write_yolo(tmp_path, row) / given)
    assert (get_boxes(data), data.classes) == (BRICK, ['brick', 'no'])
    assert data.records[0].boxes[0].mask == ([[10, 24, 60, 24, 60, 72]] if len(row.split()) == 7 else None)


@pytest.mark.parametrize(
    ('row', 'cause'),
    [('2 .5 .5 .1 .1', 'class id 2'), ('0.5 .5 .5 .1 .1', 'class id 0.5'), ('0 0,5 0,5 0,1 0,1', "'0,5'"),
     ('0 35 48 50 48', 'fractions'), (f'{ROW} 0.9', 'got 5 values')],
)  # fmt: skip
def test_a_broken_yolo_row_names_its_file_and_line(tmp_path, row, cause):
    with pytest.raises(UserError, match=rf'a\.txt, line 2.*{cause}'):
        read_valid(write_yolo(tmp_path, f'{ROW}\n{row}'))


def test_yolo_splits_come_from_the_description(tmp_path):
    files = {f'images/{name}/{name}.jpg': None for name in 'abc'} | {f'labels/{name}/{name}.txt': ROW for name in 'ab'}
    files |= {'labels/c/c.txt': '', 'held.txt': '/home/x/images/b/b.jpg\n'}
    files['set.yml'] = (
        "path: ../datasets/walls\ntrain: [images/a, 'C:\\w\\images\\c']\nval: held.txt\nnames: {0: brick}"
    )
    write_files(tmp_path, files)
    assert [[(r.id, len(r.boxes)) for r in read_valid(tmp_path, s).records] for s in ('train', 'val')] == [
        [('a', 1), ('c', 0)],
        [('b', 1)],
    ]


def test_each_directory_has_its_own_classes_txt(tmp_path):
    for name, classes in (('a', 'brick\ntile\n'), ('b', 'tile\r\nbrick')):
        write_files(tmp_path / name, {'x.jpg': None, 'x.txt': ROW, 'classes.txt': classes, 'notes.txt': 'some notes'})
    assert [record.boxes[0].name for record in read_valid(tmp_path).records] == ['brick', 'tile']


def test_keypoints_are_no_polygon_and_yaml_runs_no_code(tmp_path):
    description = f'names: [brick]\nkpt_shape: [1, 2]\nx: !!python/object/apply:os.mkdir [{tmp_path}/ran]'
    assert get_boxes(read_valid(write_yolo(tmp_path, f'{ROW} 0.9 0.9', description))) == BRICK
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    ('name', 'limit'), [('labels/a.txt', limits.MAX_LABEL_BYTES), ('data.yaml', limits.MAX_YAML_BYTES)]
)
def test_oversized_yolo_files_are_rejected(tmp_path, name, limit):
    os.truncate(write_yolo(tmp_path) / name, limit + 1)
    with pytest.raises(UserError, match='over the limit'):
        read_valid(tmp_path)


def encode_bitmap(height, width):
    data = io.BytesIO()
    Image.fromarray(np.ones((height, width), bool)).save(data, 'PNG')
    return base64.b64encode(data.getvalue()).decode()


@pytest.mark.parametrize(
    ('shapes', 'has_mask'),
    [
        ([dict(shape_type='Rectangle ', points=[[60, 72], [10, 24]])], False),
        ([dict(points=[[10, 24], [60, 30], [20, 72]])], True),
        (
            [
                dict(points=[[10, 24], [20, 24], [20, 30]], group_id=0),
                dict(points=[[50, 60], [60, 72], [50, 72]], group_id=0),
            ],
            True,
        ),
        ([dict(shape_type='mask', points=[[10, 24], [59, 71]], mask=encode_bitmap(48, 50))], True),
    ],
)
def test_labelme_shapes(tmp_path, shapes, has_mask):
    write_image(tmp_path / 'a.jpg')
    shapes = [shape | {'label': 'brick'} for shape in [*shapes, dict(shape_type='point', points=[[1, 1]])]]
    write_json(tmp_path / 'a.json', dict(shapes=shapes, imagePath='..\\old\\name.jpg', imageWidth=160, imageHeight=96))
    data = read_valid(tmp_path)
    assert (
        get_boxes(data) == BRICK and bool(data.records[0].boxes[0].mask) == has_mask and 'point' in get_messages(data)
    )


def write_cvat(root, shape):
    images = ''.join(
        f'<image name="a.jpg" subset="{s}" width="160" height="96">{shape}</image>\n' for s in ('Train', 'Validation')
    )
    return write_files(
        root,
        {
            'annotations.xml': f'<annotations>{images}</annotations>',
            'images/Train/a.jpg': None,
            'images/Validation/a.jpg': None,
        },
    )


@pytest.mark.parametrize(
    'shape',
    [
        '<box label="brick" xtl="10" ytl="24" xbr="60" ybr="72"/><tag label="day"/>',
        '<box label="brick" xtl="11" ytl="23" xbr="59" ybr="73" rotation="270"/>',
        '<polygon label="brick" points="10,24;60,30;20,72"/>',
        '<ellipse label="brick" cx="35" cy="48" rx="25" ry="24"/>',
        '<mask label="brick" rle="50, 2400" left="10" top="23" width="50" height="49"/>',
    ],
)
def test_cvat_shapes_and_subsets(tmp_path, shape):
    data = read_valid(write_cvat(tmp_path, shape), 'val')
    assert (get_boxes(data), [record.path.parent.name for record in data.records]) == (BRICK, ['Validation'])


@pytest.mark.parametrize(
    ('files', 'cause'),
    [
        ({'labels.csv': 'a.jpg,1,2,3,4'}, 'labels.csv is CSV'),
        ({'annotations.xml': '<annotations><track/></annotations>'}, 'CVAT for video'),
        (
            {'annotations.xml': '<annotations>\n<image name="a.jpg"><box label="x"/></image></annotations>'},
            'line 2: xtl',
        ),
        ({'a.json': '{"shapes": [{"label": "x", "points": [[1]]}]}'}, 'a.json: shape 1'),
        ({'a.json': '{"shapes": [{"label": "x", "shape_type": "box"}]}'}, "shape_type 'box'"),
        ({'a.txt': ROW, 'classes.txt': 'a\n\nb'}, 'classes.txt: name or line 2'),
    ],
)
def test_unsupported_or_broken_files_are_named_in_the_summary(tmp_path, files, cause):
    [first, *_] = check_data(write_files(tmp_path, files | {'a.jpg': None}))['problems']
    assert first['level'] == 'error' and cause in first['message']
