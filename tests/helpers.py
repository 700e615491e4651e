"""Small data and models that the tests make for themselves."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image

import mmdet_ohem
from mmdet_ohem.data.annotations.discovery import Layout
from mmdet_ohem.data.annotations.reader import read_annotations

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get('MMDET_OHEM_CHECK_DATA', '/nonexistent'))
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason='MMDET_OHEM_CHECK_DATA names no directory')

TINY = """
model = dict(train_cfg=dict(rcnn=dict(
    assigner=dict(bg_lo=0.0), sampler=dict(_delete_=True, type='OHEMNMSSampler', num=16))))
custom_hooks = [dict(type='MiningLogHook', interval=4)]
"""


def write_tiny_config(directory, text=TINY):
    path = directory / 'tiny.py'
    path.write_text(f'_base_ = [{mmdet_ohem.config_path("_base_/demo.py")!r}]\n{text}')
    return path


def read_run_log(work_dir):
    """Return the text of a run's latest log file."""
    return max(Path(work_dir).glob('*_*/*.log'), key=lambda path: path.name).read_text()


def snapshot_files(directory):
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob('*')}


def write_upstream_config(directory, base='faster_rcnn_r50_fpn_ohem_coco'):
    """Write a built-in drop-in config with a ResNet-18 on tiny images."""
    path = directory / 'upstream.py'
    path.write_text(f"""
_base_ = [{mmdet_ohem.config_path(base)!r}]
model = dict(
    backbone=dict(depth=18, init_cfg=None), neck=dict(in_channels=[64, 128, 256, 512], out_channels=8),
    rpn_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=8), bbox_head=dict(in_channels=8, fc_out_channels=16)),
    train_cfg=dict(rpn_proposal=dict(max_per_img=20), rcnn=dict(sampler=dict(num=8))),
    test_cfg=dict(rpn=dict(max_per_img=5), rcnn=dict(score_thr=0.0)))
if 'mask_head' in _base_.model.roi_head:
    _base_.model.roi_head.mask_roi_extractor.out_channels = 8
    _base_.model.roi_head.mask_head.update(in_channels=8, conv_out_channels=8)
_base_.train_dataloader.dataset.pipeline[2].scale = (96, 64)
_base_.val_dataloader.dataset.pipeline[1].scale = _base_.test_dataloader.dataset.pipeline[1].scale = (96, 64)
default_hooks = dict(checkpoint=dict(save_optimizer=False))
""")
    return path


def narrow(*nodes):
    """Thin out the layers of upstream configs."""
    widths = dict(in_channels=16, out_channels=16, conv_out_channels=16, fc_out_channels=32, feat_channels=16)
    for node in nodes:
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, dict | list):
                narrow(value)
            elif key in widths and value in (256, 1024):
                node[key] = widths[key]


def run(*command, env=None, check=True):
    env = {**os.environ, 'PYTHON': sys.executable, **(env or {})}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, cwd=ROOT, timeout=600)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def weights(path):
    return torch.load(path, 'cpu', weights_only=torch.__version__ >= '2.6')['state_dict']


def assert_same_weights(one, other):
    assert one.keys() == other.keys()
    assert [name for name in one if not torch.equal(one[name], other[name])] == []


def random_boxes(count, size=100, generator=None):
    corners = torch.rand(count, 2, generator=generator) * size * 0.7
    return torch.cat([corners, corners + 4 + torch.rand(count, 2, generator=generator) * size * 0.25], 1)


def make_item(size=(96, 128), object_count=3, proposal_count=200, region_count=0, name='photos/cat.jpg'):
    """Return a random output of ``PackDetInputs``. A fifth of its proposals are near objects."""
    gt_instances = InstanceData(bboxes=random_boxes(object_count, min(size)), labels=torch.arange(object_count) % 3)
    proposals = random_boxes(proposal_count, min(size))
    if object_count:
        near = proposals[::5]
        near[:] = gt_instances.bboxes[torch.arange(len(near)) % object_count] + torch.rand(len(near), 4) * 3
    sample = DetDataSample(
        metainfo=dict(img_path=name, img_shape=size, scale_factor=(1.0, 1.0)),
        gt_instances=gt_instances,
        ignored_instances=InstanceData(bboxes=random_boxes(region_count, 2 * min(size)) / 1.5),
        proposals=InstanceData(bboxes=proposals),
    )
    return dict(inputs=torch.randint(0, 256, (3, *size), dtype=torch.uint8), data_samples=sample)


@contextmanager
def forbid_syncs():
    torch.cuda.set_sync_debug_mode('error')
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode('default')


def write_image(path, size=(160, 96), **options):
    """Write noise that differs with the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.as_posix().encode()[-24:]))
    Image.fromarray(rng.integers(0, 255, (6, 10, 3), np.uint8)).resize(size, Image.NEAREST).save(path, **options)
    return path


def xml_text(objects=(('brick', (11, 21, 61, 71)),), size=(160, 96), filename='x.jpg'):
    body = f'<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>'
    for name, box, *extra in objects:
        corners = ''.join(f'<{t}>{v}</{t}>' for t, v in zip(('xmin', 'ymin', 'xmax', 'ymax'), box, strict=True))
        body += f'<object><name>{name}</name>{"".join(extra)}<bndbox>{corners}</bndbox></object>'
    return f'<annotation>{body}</annotation>'


def write_voc(image, xml=None, size=(160, 96), **kwargs):
    write_image(image, size)
    xml = xml or image.with_suffix('.xml')
    xml.parent.mkdir(parents=True, exist_ok=True)
    xml.write_text(xml_text(size=size, **kwargs), encoding='utf-8')
    return xml


def coco_data(files, names=('brick', 'tile')):
    return dict(
        images=[dict(id=i, file_name=file, width=160, height=96) for i, file in enumerate(files, 1)],
        categories=[dict(id=10 * i, name=name) for i, name in enumerate(names, 1)],
        annotations=[dict(id=i, image_id=i, category_id=10, bbox=[10, 20, 50, 50]) for i in range(1, len(files) + 1)],
    )


def write_json(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))
    return path


@contextmanager
def serve_directory(directory):
    """Yield the URL of a local server."""
    with ThreadingHTTPServer(('127.0.0.1', 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f'http://127.0.0.1:{server.server_port}'
        finally:
            server.shutdown()


def render_in_browser(page):
    """Return the page's title and the width of each image, as chromium has them after loading."""
    if not shutil.which('chromium'):
        pytest.skip('needs chromium')
    probe = '<script>onload = () => document.title += "|" + [...document.images].map(i => i.naturalWidth)</script>'
    (copy := page.with_name('probed.html')).write_text(page.read_text() + probe)
    flags = '--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync'
    flags = [*flags.split(), *['--no-sandbox'] * (os.geteuid() == 0), f'--user-data-dir={page.parent}/profile']
    title, widths = re.search(
        r'<title>(.*)\|(.*)</title>', run('chromium', *flags, '--dump-dom', copy.as_uri()).stdout
    ).groups()
    return title, list(map(int, widths.split(',')))


def read_valid(path, split=None, classes=None):
    data = read_annotations(Layout(path), split, classes)
    data.report.raise_errors()
    return data


def get_boxes(data, index=0):
    return [(data.classes[box.label], box.bbox, box.ignore) for box in data.records[index].boxes]


def get_messages(data):
    return '\n'.join(map(str, data.report.problems))
