"""Files that each release wrote must open whole.

A directory under ``released`` holds synthetic images with their proposal store, a run on them, and what that release's
``detect`` found in the test image. Never rewrite one; a release with a new format adds its own.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.analysis.mining_report import write_report
from mmdet_ohem.apis.config import load_config
from mmdet_ohem.apis.detection import detect
from mmdet_ohem.apis.training import train
from mmdet_ohem.compat.checkpoints import read_checkpoint
from mmdet_ohem.proposals.store import ProposalStore

pytestmark = pytest.mark.stacks
RELEASED = Path(__file__).with_name('released')
STORE = 'scenes/ohem_proposals/selective_search_v1'


@pytest.fixture(params=sorted(directory.name for directory in RELEASED.iterdir()))
def release(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / 'release')


def test_the_store_gives_every_box(release):
    store = ProposalStore(release / STORE)
    digests = np.fromfile(release / STORE / 'index.bin', 'S32,<u8,<u8')['f0']
    assert len(store) == len(list(release.glob('scenes/JPEGImages/*')))
    boxes = np.concatenate([store[digest.decode()] for digest in digests])
    assert boxes.astype('<f4').tobytes() == (release / STORE / 'boxes.bin').read_bytes()


def test_the_checkpoint_gives_the_same_detections(release):
    [then] = json.loads((release / 'detections.json').read_text())
    [now] = detect(release / 'run/tiny.py', release / 'run', [release / then['image']], out=release, score_thr=0.2)
    for old, new in zip(then['detections'], now['detections'], strict=True):
        assert new['class'] == old['class']
        assert new['score'] == pytest.approx(old['score'], abs=0.01)
        assert new['bbox'] == pytest.approx(old['bbox'], abs=0.3)


def test_the_run_resumes_with_its_store_and_its_log(release):
    run, index = release / 'run', (release / STORE / 'index.bin').read_bytes()
    curve, update_count = (
        read_log(run)['curve'],
        204 // load_config(run / 'tiny.py').optim_wrapper.get('accumulative_counts', 1),
    )
    train(run / 'tiny.py', work_dir=run, data=release / 'scenes', steps=update_count, resume='auto', device='cpu')
    before, after = (read_checkpoint(str(run / f'iter_{step}.pth')) for step in (200, 204))
    assert after['optimizer']['state'][0]['step'] == update_count
    assert after['meta']['screens'][0][0]['images'] == 2 * update_count
    for name, weight in before['state_dict'].items():
        torch.testing.assert_close(after['state_dict'][name], weight, atol=0.01, rtol=0)
    assert read_log(run)['curve'][: len(curve)] == curve
    assert (release / STORE / 'index.bin').read_bytes() == index


def test_the_log_makes_a_report(release):
    saved = json.loads((release / 'run/mining.json').read_text())
    assert read_log(release / 'run') == saved
    page = write_report([release / 'run'], release / 'report.html').read_text(encoding='utf-8')
    assert f'<td>200</td><td>{100 * saved["evaluations"][-1]["metrics"]["pascal_voc/mAP"]:.1f}</td>' in page and all(
        Path(image).name in page for image in saved['watched']
    )


def test_a_divided_run_keeps_its_division_and_its_batch(tmp_path):
    release = shutil.copytree(RELEASED / '0.2.0', tmp_path / 'release')
    arguments = dict(work_dir=release / 'run', data=release / 'scenes', accumulate=2, resume='auto')
    for steps in (101, 102):
        runner = train(
            release / 'run/tiny.py', steps=steps, cfg_options={'train_dataloader.batch_size': 2}, **arguments
        )
        dataset = runner.val_dataloader.dataset
        assert [Path(dataset.get_data_info(i)['img_path']).name for i in range(len(dataset))] == ['trainval_0000.jpg']
        assert (runner.iter, runner.cfg.train_dataloader.batch_size) == (2 * steps, 1)


def test_a_new_run_moves_the_released_one_whole(release):
    files = {path.name: path.read_bytes() for path in (release / 'run').iterdir()}
    train(release / 'run/tiny.py', data=release / 'scenes', steps=1)
    assert {path.name: path.read_bytes() for path in (release / 'run/earlier_run_1').iterdir()} == files
