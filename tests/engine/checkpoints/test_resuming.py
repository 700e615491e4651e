import shutil

import pytest
import torch
from helpers import TINY, assert_same_weights, read_run_log, weights, write_tiny_config, write_voc
from mmengine.config import Config

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.apis.training import train
from mmdet_ohem.utils.errors import UserError

WARMUP_AND_DECAY = """
param_scheduler = [dict(type='LinearLR', by_epoch=False, start_factor=0.05, end=140),
                   dict(type='LinearLR', by_epoch=False, start_factor=1.0, end_factor=0.02, begin=350, end=700)]
optim_wrapper = dict(paramwise_cfg=dict(bias_lr_mult=2.0))
"""


@pytest.fixture
def start(tmp_path, small_synthetic_data):
    config = write_tiny_config(tmp_path, TINY + WARMUP_AND_DECAY)
    return lambda **flags: train(**dict(config=config, work_dir=tmp_path / 'run', data=small_synthetic_data) | flags)


def get_history(runner, name):
    return runner.message_hub.get_scalar(f'train/{name}').data[0].tolist()


@pytest.mark.stacks
def test_an_extended_run_follows_the_new_schedule_and_learning_rate(start, tmp_path):
    start(steps=5)
    flags = dict(steps=20, cfg_options={'optim_wrapper.optimizer.lr': 0.0005})
    resumed, unbroken = start(resume='auto', **flags), start(work_dir=tmp_path / 'unbroken', **flags)
    for name in ('lr', 'base_lr'):
        assert get_history(resumed, name) == get_history(unbroken, name)[5:]
    assert max(get_history(resumed, 'base_lr')) == pytest.approx(0.0005)
    assert Config.fromfile(tmp_path / 'run/tiny.py').param_scheduler == unbroken.cfg.param_scheduler


def test_repeating_a_command_changes_nothing(start, tmp_path):
    flags = dict(steps=1, accumulate=2, resume='auto', cfg_options={'train_dataloader.batch_size': 4})
    texts = []
    for config in (tmp_path / 'tiny.py', tmp_path / 'tiny.py', tmp_path / 'run/tiny.py'):
        runner = start(config=config, **flags)
        texts.append((tmp_path / 'run/tiny.py').read_text())
    assert len(set(texts)) == 1 and (runner.cfg.train_dataloader.batch_size, runner.iter) == (2, 2)


def test_changing_the_accumulation_keeps_the_number_of_updates(start, tmp_path):
    start(steps=10, cfg_options={'default_hooks.checkpoint.interval': 8})
    (tmp_path / 'run/iter_10.pth').unlink()
    runner = start(resume='auto', accumulate=2)
    assert len(get_history(runner, 'loss')) == 4 and runner.optim_wrapper.state_dict()['state'][0]['step'] == 10
    assert [point['step'] for point in read_log(tmp_path / 'run')['curve']] == [8, 16, 20]


def test_load_from_applies_on_a_first_start_with_resume_and_only_then(start, tmp_path):
    start(steps=1, work_dir=tmp_path / 'source')
    options = {
        'load_from': str(tmp_path / 'source/iter_1.pth'),
        'optim_wrapper.optimizer.lr': 0.0,
        'randomness.seed': 1,
    }
    start(steps=1, resume='auto', cfg_options=options)
    assert_same_weights(weights(tmp_path / 'run/iter_1.pth'), weights(tmp_path / 'source/iter_1.pth'))
    runner = start(steps=2, resume='auto', cfg_options=options)
    assert len(get_history(runner, 'loss')) == 1 and runner.cfg.load_from == options['load_from']


def test_a_saved_config_does_not_remember_that_it_was_resumed(start, tmp_path):
    start(steps=2, work_dir=tmp_path / 'source')
    start(steps=3, resume=tmp_path / 'source/iter_2.pth')
    assert len(get_history(train(tmp_path / 'run/tiny.py'), 'loss')) == 3


def test_an_edited_saved_config_is_in_force(start, tmp_path):
    start(steps=2)
    saved = tmp_path / 'run/tiny.py'
    saved.write_text(saved.read_text().replace('lr=0.002', 'lr=0.004'))
    for steps in (3, 4):
        assert start(steps=steps, resume='auto').cfg.optim_wrapper.optimizer.lr == 0.004


def test_what_cannot_change_is_rejected_by_name(start, tmp_path):
    start(steps=2)
    for flags, name in (
        (dict(cfg_options={'model.train_cfg.rcnn.sampler.num': 4}), 'sampler.num was 16'),
        (
            dict(cfg_options={'optim_wrapper.optimizer.type': 'SGD', 'randomness.seed': 7}),
            'randomness.seed.*optimizer.type',
        ),
        (dict(cfg_options={'optim_wrapper.paramwise_cfg': None}), 'paramwise_cfg'),
        (dict(load_from=tmp_path / 'run/iter_2.pth'), 'load_from'),
        (dict(steps=1), 'max_iters'),
    ):
        with pytest.raises(UserError, match=name):
            start(resume='auto', **flags)


def write_classes(directory, names):
    for index in range(3):
        write_voc(directory / f'{index}.jpg', objects=[(name, (11, 21, 61, 71)) for name in names])
    return directory


def test_resuming_keeps_the_class_order_and_rejects_a_renamed_class(start, tmp_path):
    data = write_classes(tmp_path / 'data', 'ab')
    start(steps=1, data=data, cfg_options={'train_dataloader.dataset.metainfo.classes': ['b', 'a']})
    runner = start(
        steps=2, data=data, resume='auto', cfg_options={'train_dataloader.dataset.metainfo.classes': ['a', 'b']}
    )
    assert (
        runner.train_dataloader.dataset.metainfo['classes']
        == runner.val_dataloader.dataset.metainfo['classes']
        == ('b', 'a')
    )
    with pytest.raises(UserError, match=r'classes differ.*b, c\. .*--load-from'):
        start(steps=3, data=write_classes(tmp_path / 'renamed', 'ac'), resume='auto')


@pytest.mark.stacks
def test_fine_tuning_matches_head_rows_by_class_name(start, tmp_path):
    start(steps=1, data=write_classes(tmp_path / 'old', 'bcd'))
    old = weights(shutil.copy(tmp_path / 'run/iter_1.pth', tmp_path))
    runner = start(
        steps=1,
        data=write_classes(tmp_path / 'new', 'abd'),
        load_from=tmp_path / 'run',
        cfg_options={'optim_wrapper.optimizer.lr': 0.0},
    )
    new = weights(tmp_path / 'run/iter_1.pth')
    for kind in ('weight', 'bias'):
        old_rows, new_rows = (state[f'roi_head.bbox_head.fc_cls.{kind}'] for state in (old, new))
        assert torch.equal(new_rows[1:], old_rows[[0, 2, 3]]) and not torch.equal(new_rows[0], old_rows[0])
        old_rows, new_rows = (state[f'roi_head.bbox_head.fc_reg.{kind}'].unflatten(0, (3, 4)) for state in (old, new))
        assert torch.equal(new_rows[1:], old_rows[[0, 2]])
    assert 'New: a. Dropped: c.' in read_run_log(tmp_path / 'run')
    assert runner.cfg.load_from == str(tmp_path / 'run/earlier_run_1/iter_1.pth')


def test_an_iteration_loop_takes_the_default_sampler(start):
    assert start(steps=5, cfg_options={'train_dataloader.sampler.type': 'DefaultSampler'}).iter == 5
