"""Whole runs in processes of their own. On a machine with GPUs these use NCCL."""

import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import mmdet
import pytest
import torch
from helpers import ROOT, TINY, assert_same_weights, run, weights, write_tiny_config, write_voc

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.apis.testing import test as evaluate
from mmdet_ohem.apis.training import train

pytestmark = pytest.mark.slow
two_ranks = pytest.mark.skipif(torch.cuda.device_count() == 1, reason='needs two GPUs or none')
SCREENED = TINY.replace('num=16', 'num=4, screen=dict(rank=4, warmup=1, audit_every=3)')
SAVE_EACH_RANK = """
import atexit, os, subprocess, time

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class SaveEachRank(Hook):
    def after_train(self, runner):
        torch.save({'state_dict': runner.model.module.state_dict()}, f'{runner.work_dir}/rank{runner.rank}.pt')
        print(f'gloo threads in training: {gloo_threads()}')

def gloo_threads():
    return 'gloo_runloop' in subprocess.getoutput(f'cat /proc/{os.getpid()}/task/*/comm')

@atexit.register  # first, so it runs last
def report_threads():  # one that outlives Python aborts the process, but only now and then
    stay = all(gloo_threads() and not time.sleep(0.1) for _ in range(50))  # an ended thread is listed a moment longer
    print(f'gloo threads at exit: {stay}')
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return str(probe.getsockname()[1])


@two_ranks
def test_two_ranks_train_validate_and_resume(tmp_path):
    for number in range(4):  # with one image a rank and no shuffling, only rank 0 ever has foreground
        write_voc(tmp_path / f'data/train/{number}.jpg', **({'objects': []} if number % 2 else {}))
    write_voc(tmp_path / 'data/val/0.jpg')
    (tmp_path / 'each_rank.py').write_text(SAVE_EACH_RANK)
    extra = """
custom_imports = dict(imports=['mmdet_ohem', 'each_rank'])
custom_hooks.append(dict(type='SaveEachRank'))
train_dataloader = dict(batch_size=1, sampler=dict(shuffle=False))
default_hooks = dict(checkpoint=dict(interval=4))
auto_scale_lr = dict(base_batch_size=1)
"""
    directory, env = tmp_path / 'run', dict(PORT=free_port(), PYTHONPATH=str(tmp_path))
    command = 'bash', 'tools/dist_train.sh', write_tiny_config(tmp_path, SCREENED + extra), 2, '--work-dir', directory
    output = run(*command, '--data', tmp_path / 'data', '--steps', 8, '--auto-scale-lr', env=env).stdout
    assert 'Scaling the original LR by 2' in output and 'pascal_voc/mAP' in output
    assert output.count('gloo threads at exit: False') == 2
    if sys.platform == 'linux' and not torch.cuda.is_available():
        assert 'gloo threads in training: True' in output
    unbroken = weights(directory / 'rank0.pt')
    assert_same_weights(unbroken, weights(directory / 'rank1.pt'))
    assert (
        sum(path.stat().st_size for path in tmp_path.glob('data/ohem_proposals/*/index*.bin')) == 5 * 48
    )  # each image once
    (directory / 'iter_8.pth').unlink()
    assert 'iter: 4' in run(*command, '--resume', env=env).stdout
    assert_same_weights(weights(directory / 'rank0.pt'), weights(directory / 'rank1.pt'))
    assert [point['step'] for point in read_log(directory)['curve']] == [4, 8]
    if not torch.cuda.is_available():
        assert_same_weights(unbroken, weights(directory / 'rank1.pt'))


@two_ranks
@pytest.mark.parametrize('launcher', ['pytorch', 'slurm'])
def test_two_ranks_give_one_processs_map(trained, tmp_path, launcher):
    files = trained / 'tiny.py', trained / 'iter_120.pth'
    alone = evaluate(*files, work_dir=tmp_path)['pascal_voc/mAP']
    if launcher == 'pytorch':
        output = run('bash', 'tools/dist_test.sh', *files, 2, '--work-dir', tmp_path, env=dict(PORT=free_port())).stdout
    else:
        command = sys.executable, 'tools/test.py', *files, '--launcher', 'slurm', '--work-dir', tmp_path
        env = dict(SLURM_NTASKS='2', SLURM_NODELIST='localhost', MASTER_ADDR='127.0.0.1', MASTER_PORT=free_port())
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | env | dict(SLURM_PROCID='1', SLURM_LOCALID='1')):
            output = run(*command, env=env | dict(SLURM_PROCID='0', SLURM_LOCALID='0')).stdout
    assert alone > 0.1 and f'mAP {alone:.4f} (area AP at IoU 0.5, 7 images)' in output


def test_killed_runs_resume(tmp_path, synthetic_data):
    """Every second kill comes during a save. MMDET_OHEM_KILLS sets how many there are."""
    kills, rng, directory = int(os.environ.get('MMDET_OHEM_KILLS', 4)), random.Random(0), tmp_path / 'killed'
    config = write_tiny_config(
        tmp_path, SCREENED + 'default_hooks = dict(checkpoint=dict(interval=2, max_keep_ckpts=1))'
    )
    steps, reached = 20 * kills, 0
    command = [
        sys.executable,
        'tools/train.py',
        config,
        '--work-dir',
        directory,
        '--data',
        synthetic_data,
        '--steps',
        str(steps),
        '--resume',
    ]

    def newest():
        return max((int(path.stem[5:]) for path in directory.glob('iter_*.pth')), default=0)

    for kill in range(kills):
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            saves = (int(line.split()[-2]) for line in process.stdout if 'Saving checkpoint at' in line)
            assert reached <= next(saves) <= reached + 2  # it went on from where it was
            next(saves)
            time.sleep(rng.uniform(0, 0.1))
            while kill % 2 and process.poll() is None and not any(directory.glob('.*.pth.partial')):
                pass
            process.kill()
        assert reached < newest() < steps or reached == newest() > 0
        reached = newest()
    run(*command)
    if not torch.cuda.is_available():
        train(config, work_dir=tmp_path / 'unbroken', data=synthetic_data, steps=steps)
        assert_same_weights(*(weights(tmp_path / name / f'iter_{steps}.pth') for name in ('killed', 'unbroken')))


@pytest.mark.stacks
def test_mmdets_own_train_script_needs_only_custom_imports(tmp_path, synthetic_data):
    config = tmp_path / 'mine.py'
    config.write_text(f"""
_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'
custom_imports = dict(imports=['mmdet_ohem'])
model = dict(
    backbone=dict(depth=18, init_cfg=None), neck=dict(in_channels=[64, 128, 256, 512]),
    train_cfg=dict(rpn_proposal=dict(max_per_img=40), rcnn=dict(sampler=dict(type='OHEMNMSSampler', num=8))))
_base_.train_dataloader.dataset.pipeline[2].scale = (96, 64)
train_dataloader = dict(dataset=dict(type='AutoDetDataset', data_root={str(synthetic_data)!r}, ann_file='', data_prefix=None, indices=4))
train_cfg = dict(max_epochs=1)
val_cfg = val_dataloader = val_evaluator = None
""")
    script = Path(mmdet.__file__).parent / '.mim/tools/train.py'
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get('PYTHONPATH')]))
    output = run(sys.executable, script, config, '--work-dir', tmp_path, env=dict(PYTHONPATH=paths)).stdout
    assert 'OHEMNMSSampler: the 2 hardest' in output and (tmp_path / 'epoch_1.pth').exists()
