import random
import shutil
from pathlib import Path

import pytest
from helpers import TINY, read_run_log, snapshot_files, write_tiny_config
from mmengine.config import Config

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.apis.training import train
from mmdet_ohem.components import MiningLogHook
from mmdet_ohem.engine.run_directory import RunDirectory, find_checkpoints, find_latest_checkpoint
from mmdet_ohem.utils.errors import UserError

EVERY_STEP = {'default_hooks.checkpoint': dict(interval=1, max_keep_ckpts=2)}


@pytest.fixture
def start(tmp_path, small_synthetic_data):
    config = write_tiny_config(tmp_path)
    return lambda **flags: train(
        **dict(config=config, work_dir=tmp_path / 'run', data=small_synthetic_data, steps=2) | flags
    )


def observe_steps(monkeypatch, callback):
    """Call ``callback(runner)`` before each step."""
    monkeypatch.setattr(MiningLogHook, 'before_train_iter', lambda self, runner, **_: callback(runner), raising=False)


def interrupt_at(iteration):
    def interrupt(runner):
        if runner.iter == iteration:
            raise KeyboardInterrupt

    return interrupt


@pytest.mark.stacks
def test_a_second_run_moves_the_first_whole_and_leaves_the_users_files(start, tmp_path):
    start(cfg_options=EVERY_STEP)
    first_run = snapshot_files(tmp_path / 'run')
    for name in ('notes.txt', 'test/photo.jpg', 'mine.py'):
        (tmp_path / 'run' / name).parent.mkdir(exist_ok=True)
        (tmp_path / 'run' / name).write_text('mine = 1')
    start(cfg_options=EVERY_STEP)
    assert snapshot_files(tmp_path / 'run/earlier_run_1') == first_run
    assert [(tmp_path / 'run' / name).read_text() for name in ('notes.txt', 'test/photo.jpg', 'mine.py')] == [
        'mine = 1'
    ] * 3
    assert read_run_log(tmp_path / 'run').count('earlier_run_1') == 1


def test_a_second_run_killed_before_its_first_checkpoint_resumes_as_itself(start, tmp_path, monkeypatch):
    start()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        observe_steps(patch, interrupt_at(1))
        start(cfg_options={'model.train_cfg.rcnn.sampler.num': 5})
    runner = start(resume='auto')
    assert len(runner.message_hub.get_scalar('train/loss').data[0]) == 2
    assert 'the 5 hardest' in read_log(tmp_path / 'run')['rule']


def test_an_interrupted_move_is_completed_and_never_resumed(start, tmp_path):
    start(cfg_options=EVERY_STEP)
    first_run = snapshot_files(tmp_path / 'run')
    (tmp_path / 'run/.archiving').mkdir()
    (tmp_path / 'run/iter_2.pth').rename(tmp_path / 'run/.archiving/iter_2.pth')
    assert start(resume='auto').resume_point is None
    assert snapshot_files(tmp_path / 'run/earlier_run_1') == first_run


@pytest.mark.parametrize('has_working_locks', [True, False])
def test_a_directory_has_one_writer(start, tmp_path, monkeypatch, has_working_locks):
    monkeypatch.setattr('mmdet_ohem.engine.run_directory.LOCK_TIMEOUT', 0)
    if not has_working_locks:
        monkeypatch.setattr(RunDirectory, 'acquire', lambda self: None)
    runners = []

    def start_second_run(runner):
        if runner.iter == 1 and not runners:
            runners.append(runner)
            start(steps=1)

    observe_steps(monkeypatch, start_second_run)
    with pytest.raises(UserError, match='another run is training' if has_working_locks else 'another run has started'):
        start(steps=3)
    assert list(find_checkpoints(tmp_path / 'run').values()) == ([] if has_working_locks else [1])


def test_a_users_config_in_the_work_directory_survives(start, tmp_path):
    text = (tmp_path / 'tiny.py').read_text()
    for flags in ({}, dict(resume='auto', steps=3), {}):
        start(work_dir=tmp_path, **flags)
        assert (tmp_path / 'tiny.py').read_text() == text
    assert Config.fromfile(tmp_path / 'earlier_run_1/tiny_resolved.py').train_cfg.max_iters == 3


@pytest.mark.parametrize(
    'options',
    [
        {'model.backbone.type': 'Absent'},
        {'train_dataloader.dataset.num_proposals': -1},
        {'model.roi_head.bbox_head.in_channels': 5},
    ],
    ids=['model', 'data', 'first step'],
)
def test_a_failed_start_changes_nothing(start, tmp_path, options):
    start()
    before = snapshot_files(tmp_path)
    for flags in ({}, dict(resume='auto', steps=3), dict(work_dir=tmp_path / 'new/run')):
        with pytest.raises((KeyError, RuntimeError, UserError)):
            start(cfg_options=options, **flags)
        assert snapshot_files(tmp_path) == before


def test_a_copy_never_reaches_into_its_original(start, tmp_path):
    start(
        cfg_options={
            'default_hooks.checkpoint': dict(interval=1, save_best='auto', rule='less'),
            'train_cfg.val_interval': 1,
        }
    )
    original = snapshot_files(tmp_path / 'run')
    copy = shutil.copytree(tmp_path / 'run', tmp_path / 'copy')
    runner = train(copy / 'tiny.py', resume='auto', steps=3)
    assert Path(runner.message_hub.get_info('best_ckpt')).parent == copy
    assert snapshot_files(tmp_path / 'run') == original
    shutil.copy(tmp_path / 'run/last_checkpoint', copy)
    for path in copy.glob('*.pth'):
        path.unlink()
    assert find_latest_checkpoint(copy) is None


def test_resuming_from_an_earlier_checkpoint_keeps_the_later_ones(start, tmp_path):
    start(steps=3, cfg_options={'default_hooks.checkpoint': dict(interval=1, max_keep_ckpts=-1)})
    first_run = snapshot_files(tmp_path / 'run')
    start(steps=3, resume=tmp_path / 'run/iter_1.pth')
    assert snapshot_files(tmp_path / 'run/earlier_run_1') == first_run
    assert list(find_checkpoints(tmp_path / 'run').values()) == [1, 2, 3]


def test_a_short_run_prints_about_a_screenful(tmp_path, small_synthetic_data, capsys):
    config = write_tiny_config(tmp_path, TINY + 'custom_hooks[0]["interval"] = 20')
    options = {'default_hooks.logger.interval': 20, 'model.init_cfg': None, 'model.backbone.frozen_convs': 2}
    train(
        config,
        work_dir=tmp_path / 'run',
        data=small_synthetic_data,
        steps=60,
        cfg_options=options | {'optim_wrapper.paramwise_cfg': dict(bias_lr_mult=2.0)},
    )
    printed, logged = capsys.readouterr().out, read_run_log(tmp_path / 'run')
    assert len(printed.splitlines()) < 30 and '[60/60]' in printed and 'mAP' in printed
    assert 'requires_grad=False' in logged and 'Config:' in logged and 'requires_grad' not in printed


@pytest.mark.slow
@pytest.mark.parametrize('seed', range(3))
def test_random_histories_lose_no_checkpoint_and_run_the_saved_config(
    tmp_path, small_synthetic_data, monkeypatch, seed
):
    rng, config = (
        random.Random(seed),
        write_tiny_config(tmp_path, TINY + 'val_cfg = val_dataloader = val_evaluator = None'),
    )
    root, observed_count = tmp_path / 'runs', 0
    directory = root / 'original'

    def check_step(runner):
        nonlocal observed_count
        in_force.append(
            (
                runner.iter,
                runner.optim_wrapper.get_lr()['lr'][0],
                runner.train_dataloader.batch_sampler.batches.batch_size,
            )
        )
        observed_count += 1
        if len(in_force) > kill_after:
            raise KeyboardInterrupt

    observe_steps(monkeypatch, check_step)
    for action_index in range(9):
        action = rng.choice(['train', 'resume', 'resume', 'rewind', 'copy']) if action_index else 'train'
        if action == 'copy':
            directory = shutil.copytree(directory, root / f'copy{action_index}') if directory.exists() else directory
            continue
        options = {
            'optim_wrapper.optimizer.lr': rng.choice([1e-3, 3e-3]),
            'train_dataloader.batch_size': rng.choice([2, 4]),
        }
        flags = dict(steps=6 + 2 * action_index, accumulate=rng.choice([None, 1, 2]))
        flags['cfg_options'] = {key: value for key, value in options.items() if rng.random() < 0.6}
        flags['cfg_options']['default_hooks.checkpoint'] = dict(interval=2, max_keep_ckpts=2)
        own_paths = list(find_checkpoints(directory))
        resume = {'train': None, 'resume': 'auto', 'rewind': own_paths[0] if own_paths else 'auto'}[action]
        before = {path: path.read_bytes() for path in root.rglob('*.pth')}
        in_force, kill_after = [], rng.choice([0, 1, 3, 5, 99])
        try:
            is_rotating = (
                train(config, work_dir=directory, data=small_synthetic_data, resume=resume, **flags).resume_point
                is not None
            )
        except KeyboardInterrupt:
            is_rotating = resume is not None
        contents = {path.read_bytes() for path in root.rglob('*.pth')}
        for path in (path for path, content in before.items() if content not in contents):
            newer_steps = [step for step in find_checkpoints(directory).values() if step > int(path.stem[5:])]
            assert is_rotating and path.parent == directory and len(newer_steps) == 2
        if kill_after and in_force:
            saved = Config.fromfile(directory / 'tiny.py')
            for iteration, learning_rate, batch_size in in_force:
                decay = 0.1 if iteration >= saved.param_scheduler[0].milestones[0] else 1
                assert learning_rate == pytest.approx(saved.optim_wrapper.optimizer.lr * decay)
                assert batch_size == saved.train_dataloader.batch_size
            assert saved.train_cfg.max_iters == flags['steps'] * saved.optim_wrapper.get('accumulative_counts', 1)
    assert observed_count > 10
