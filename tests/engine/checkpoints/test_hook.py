import errno
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, assert_same_weights, weights, write_tiny_config
from mmengine.runner import Runner

from mmdet_ohem.apis import config as configs
from mmdet_ohem.apis.data_config import use_data
from mmdet_ohem.apis.training import train
from mmdet_ohem.compat.checkpoints import read_checkpoint
from mmdet_ohem.data.dataset import AutoDetDataset
from mmdet_ohem.utils.errors import UserError

pytestmark = pytest.mark.stacks
OPTIONS = {
    'default_hooks.checkpoint': dict(interval=5, max_keep_ckpts=-1),
    'model.roi_head.bbox_head.dropout': 0.5,
    'model.train_cfg.rcnn.sampler': dict(num=4, screen=dict(rank=4, warmup=1, audit_every=3)),
    'optim_wrapper.optimizer': dict(_delete_=True, type='FusedSGD', lr=0.01, momentum=0.9),
    'randomness.seed': None,
    'val_dataloader.dataset.indices': 1,
}
BY_EPOCH = """
train_cfg = dict(_delete_=True, type='EpochBasedTrainLoop', max_epochs=3)
train_dataloader = dict(sampler=dict(type='DefaultSampler'), dataset=dict(indices=6))
"""


@pytest.mark.parametrize('by_epoch', [False, True])
def test_resuming_is_exact_and_loads_no_old_batch(tmp_path, synthetic_data, monkeypatch, by_epoch):
    config = write_tiny_config(tmp_path, TINY + BY_EPOCH * by_epoch)
    options = OPTIONS | ({'default_hooks.checkpoint': dict(by_epoch=True, interval=1)} if by_epoch else {})
    middle, last = ('epoch_1.pth', 'epoch_3.pth') if by_epoch else ('iter_15.pth', 'iter_20.pth')
    steps = None if by_epoch else 20
    train(config, work_dir=tmp_path / 'a', data=synthetic_data, steps=steps, cfg_options=options, device='cpu')
    shutil.copytree(tmp_path / 'a', tmp_path / 'b')
    (tmp_path / 'b' / last).unlink()
    loads, prepare = [], AutoDetDataset.prepare_data
    monkeypatch.setattr(
        AutoDetDataset, 'prepare_data', lambda self, i: loads.append(self.test_mode) or prepare(self, i)
    )
    train(
        config, work_dir=tmp_path / 'b', resume=tmp_path / 'b' / middle, device='cpu'
    )  # CUDA's sums have no fixed order
    assert loads.count(False) == (12 if by_epoch else 10)
    assert_same_weights(weights(tmp_path / 'a' / last), weights(tmp_path / 'b' / last))


@pytest.mark.slow
def test_resuming_with_loader_workers_is_exact(tmp_path, small_synthetic_data, monkeypatch):
    monkeypatch.setattr('mmdet_ohem.apis.config.get_core_count', lambda: 8)
    config, options = write_tiny_config(tmp_path), {'default_hooks.checkpoint.interval': 3}
    train(config, work_dir=tmp_path / 'a', data=small_synthetic_data, steps=8, cfg_options=options, device='cpu')
    runner = train(
        config, work_dir=tmp_path / 'b', resume=tmp_path / 'a/iter_3.pth', device='cpu',
        cfg_options={'train_dataloader.num_workers': 2},
    )  # fmt: skip
    assert runner.train_dataloader.num_workers == 2
    assert_same_weights(weights(tmp_path / 'a/iter_8.pth'), weights(tmp_path / 'b/iter_8.pth'))


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, synthetic_data, monkeypatch):
    def put(self, data, path):
        Path(path).write_bytes(data[:100] if 'iter_4' in str(path) else data)
        if 'iter_4' in str(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr('mmengine.fileio.LocalBackend.put', put)
    arguments = dict(
        work_dir=tmp_path / 'run', cfg_options={'default_hooks.checkpoint': dict(interval=2, max_keep_ckpts=1)}
    )
    with pytest.raises(UserError, match='No space left'):
        train(write_tiny_config(tmp_path), data=synthetic_data, steps=6, **arguments)
    assert [path.name for path in (tmp_path / 'run').glob('*.pth*')] == ['iter_2.pth']
    monkeypatch.undo()
    (tmp_path / 'run/last_checkpoint').write_text('')  # as a kill can leave it
    train(tmp_path / 'tiny.py', resume='auto', **arguments)
    assert [path.name for path in (tmp_path / 'run').glob('*.pth*')] == ['iter_6.pth']


def test_an_upstream_runners_checkpoint_resumes(tmp_path, synthetic_data):
    cfg = configs.load_config(write_tiny_config(tmp_path), {'train_cfg.max_iters': 2, 'visualizer.name': tmp_path.name})
    configs.prepare_run(cfg, tmp_path / 'run', 'none')
    use_data(cfg, synthetic_data)
    upstream = Runner.from_cfg(cfg)
    upstream.train()
    saved = read_checkpoint(tmp_path / 'run/iter_2.pth')['state_dict']
    assert_same_weights(saved, {name: value.cpu() for name, value in upstream.model.state_dict().items()})
    resumed = train(tmp_path / 'tiny.py', work_dir=tmp_path / 'run', data=synthetic_data, steps=3, resume='auto')
    assert len(resumed.message_hub.get_scalar('train/loss').data[0]) == 1


def test_the_format_from_before_torch_1_6_opens(tmp_path):
    state = dict(weight=torch.nn.Parameter(torch.randn(3, 2)), count=torch.tensor(7))
    torch.save(state, tmp_path / 'x.pth', _use_new_zipfile_serialization=False)
    assert_same_weights(read_checkpoint(tmp_path / 'x.pth', lazily=True), state)


@pytest.mark.parametrize('zipped', [True, False])
def test_a_checkpoint_runs_no_code(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / 'ran'),)

    torch.save({'state_dict': Payload()}, tmp_path / 'x.pth', _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match='could run code'):
        read_checkpoint(tmp_path / 'x.pth')
    assert not (tmp_path / 'ran').exists()


def test_accumulation_equals_the_whole_batch(tmp_path, synthetic_data):
    options = {
        'optim_wrapper.optimizer': OPTIONS['optim_wrapper.optimizer'],
        'model.precision': 'fp32',
        'model.train_cfg.rcnn.sampler.iou_thr': None,
        'train_dataloader.dataset.pipeline.3.prob': 0.0,
    }
    config, runs = write_tiny_config(tmp_path), []
    for parts in (None, 2):
        runner = train(
            config, work_dir=tmp_path / str(parts), data=synthetic_data, steps=5, accumulate=parts, cfg_options=options
        )
        runs.append(runner.model.state_dict())
    torch.testing.assert_close(*runs, atol=1e-4, rtol=0)
