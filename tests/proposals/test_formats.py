import os
import pickle

import numpy as np
import pytest
import torch
from helpers import SHARED, needs_real_data, write_voc
from mmdet.datasets import VOCDataset
from mmdet.evaluation import DumpProposals
from mmengine.structures import InstanceData
from scipy.io import loadmat, savemat

from mmdet_ohem.apis.proposals import export_proposals, generate, import_proposals
from mmdet_ohem.utils.errors import UserError

NAMES = [f'{number:06}' for number in range(24, 0, -1)]  # the split's order is not that of the names
BOXES = [np.array([[5 * i, 10, 5 * i + 12, 40], [0, 0, 159, 95]], np.float32) for i in range(24)]
SCORES = np.array([0.1, 0.9], np.float32)


@pytest.fixture
def voc(tmp_path):
    root = tmp_path / 'VOC2007'
    for name, boxes in zip(NAMES, BOXES, strict=True):
        write_voc(
            root / f'JPEGImages/{name}.jpg',
            root / f'Annotations/{name}.xml',
            objects=[('cat', boxes[0].astype(int) + 1)],
        )
    (root / 'ImageSets/Main').mkdir(parents=True)
    (root / 'ImageSets/Main/train.txt').write_text('\n'.join(NAMES))
    return root


def make_cell_array(arrays):
    result = np.empty((1, len(arrays)), object)
    for index, array in enumerate(arrays):
        result[0, index] = array
    return result


def mat(directory, **variables):
    savemat(directory / 'p.mat', variables)
    return directory / 'p.mat'


def mats(directory, change, suffix=''):
    (directory / 'mats').mkdir()
    for name, boxes in zip(NAMES, BOXES, strict=True):
        savemat(directory / 'mats' / f'{name}{suffix}.mat', {'boxes': change(boxes)})
    return directory / 'mats'


def pickled(directory, data, protocol=2):
    (directory / 'p.pkl').write_bytes(pickle.dumps(data, protocol))
    return directory / 'p.pkl'


def rpn_dump(directory):
    metric = DumpProposals(str(directory), 'rpn.pkl')
    for name, boxes in zip(NAMES, BOXES, strict=True):
        proposals = dict(bboxes=torch.tensor(boxes[::-1].copy()), scores=torch.tensor(SCORES))
        metric.process(None, [dict(img_path=f'x/JPEGImages/{name}.jpg', pred_instances=proposals)])
    metric.compute_metrics(metric.results)
    return directory / 'rpn.pkl'


WORST_FIRST = [boxes[::-1].copy() for boxes in BOXES]
LAYOUTS = {
    'voc selective search': lambda f: mat(f, boxes=make_cell_array([b[:, [1, 0, 3, 2]] + 1 for b in BOXES])),
    'matlab output': lambda f: mat(f, all_boxes=make_cell_array([b.astype(float) + 1 for b in BOXES])),
    'coco selective search': lambda f: mats(f, lambda b: b + 1),
    'mcg': lambda f: mats(f, lambda b: b[:, [1, 0, 3, 2]] + 1),
    'demo': lambda f: mats(f, lambda b: b.astype(np.uint16), '_boxes'),
    'detectron': lambda f: pickled(f, dict(boxes=WORST_FIRST, scores=[SCORES] * 24, indexes=list(map(int, NAMES)))),
    'detectron2': lambda f: pickled(f, dict(boxes=WORST_FIRST, objectness_logits=[SCORES] * 24, ids=NAMES), 5),
    'detectron2 xywh': lambda f: pickled(
        f, dict(boxes=[np.c_[b[:, :2], b[:, 2:] - b[:, :2]] for b in BOXES], ids=NAMES, bbox_mode=1)
    ),
    'mmdet': lambda f: pickled(f, {f'JPEGImages/{n}.jpg': dict(bboxes=b) for n, b in zip(NAMES, BOXES, strict=True)}),
    'mmdet tensors': lambda f: pickled(
        f, {f'{n}.jpg': InstanceData(bboxes=torch.tensor(b)) for n, b in zip(NAMES, BOXES, strict=True)}
    ),
    'mmdet rpn': rpn_dump,
}


def imported(file, data, store, split, **options):
    import_proposals(file, data, store, split, **options)
    annotations, proposals = generate(data, split, store)
    return [proposals[record.digest] for record in annotations.records]


@pytest.mark.parametrize('layout', LAYOUTS)
def test_every_layout_gives_the_same_boxes(layout, voc, tmp_path):
    assert np.array_equal(imported(LAYOUTS[layout](tmp_path), voc, tmp_path / 'store', 'train'), BOXES)


def test_mmdet_reads_the_export(voc, tmp_path):
    import_proposals(LAYOUTS['mmdet'](tmp_path), voc, tmp_path / 'store', 'train')
    export_proposals(voc, tmp_path / 'out.pkl', 'train', tmp_path / 'store')
    upstream = VOCDataset(
        data_root=str(tmp_path),
        ann_file='VOC2007/ImageSets/Main/train.txt',
        data_prefix=dict(sub_data_root='VOC2007'),
        proposal_file='out.pkl',
    )
    assert np.array_equal([upstream.get_data_info(i)['proposals']['bboxes'] for i in range(24)], BOXES)


@pytest.mark.parametrize(
    ('make', 'message'),
    [
        (lambda f: pickled(f, dict(boxes=[b[:, [1, 0, 3, 2]] for b in BOXES], ids=NAMES)), '--order'),
        (lambda f: pickled(f, dict(boxes=BOXES[1:] + BOXES[:1], ids=NAMES)), 'shifted'),
        (lambda f: pickled(f, dict(boxes=BOXES[:1], ids=['stranger'])), 'stranger'),
        (lambda f: mat(f, boxes=make_cell_array(BOXES[:5])), '--split'),
        (lambda f: mat(f, boxes=make_cell_array([np.array([[1, 1, 90, 90]])] * 24)), 'equally well.*--order'),
        (lambda f: pickled(f, dict(boxes=[np.zeros((100_001, 4))], ids=NAMES[:1])), 'limit'),
        (lambda f: pickled(f, dict(boxes=[np.full((1, 4), np.nan)], ids=NAMES[:1])), 'finite'),
    ],
)
def test_wrong_or_ambiguous_files_are_rejected(make, message, voc, tmp_path):
    with pytest.raises(UserError, match=message):
        import_proposals(make(tmp_path), voc, tmp_path / 'store', 'train')
    assert not (tmp_path / 'store').exists()


@pytest.mark.parametrize('inside_a_tensor', [False, True])
def test_a_pickle_runs_no_code(voc, tmp_path, inside_a_tensor):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / 'ran'),)

    class Storage:
        def __reduce__(self):
            return torch.storage._load_from_bytes, (pickle.dumps(Payload()),)

    with pytest.raises(UserError, match='could run code'):
        import_proposals(
            pickled(tmp_path, {'boxes': Storage() if inside_a_tensor else Payload()}), voc, tmp_path / 'store'
        )
    assert not (tmp_path / 'ran').exists()


@needs_real_data
@pytest.mark.parametrize('name', ['000004', '001551'])
def test_published_boxes(name, tmp_path):
    file, data = SHARED / f'proposals/{name}_boxes.mat', tmp_path / 'data'
    data.mkdir()
    for part in (f'JPEGImages/{name}.jpg', f'Annotations/{name}.xml'):
        (data / os.path.basename(part)).symlink_to(SHARED / 'VOCdevkit/VOC2007' / part)
    assert np.array_equal(imported(file, data, tmp_path / 'store', None)[0], loadmat(file)['boxes'])
