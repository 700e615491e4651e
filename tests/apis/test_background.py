import json
import shutil
from collections import Counter

import pytest
from helpers import assert_same_weights, read_run_log, weights, write_image, write_tiny_config, write_upstream_config

from mmdet_ohem.apis import test, train
from mmdet_ohem.data.background_sampler import BackgroundMixSampler
from mmdet_ohem.data.dataset import AutoDetDataset
from mmdet_ohem.utils.errors import UserError


@pytest.fixture(scope='module')
def background(tmp_path_factory):
    directory = tmp_path_factory.mktemp('background')
    for index in range(20):
        write_image(directory / f'camera/{index}.jpg')
    return directory


@pytest.mark.parametrize(('ratio', 'count'), [(1, 4), (0.5, 2), (99, 20)])
def test_the_mix_keeps_its_ratio_and_draws_on_every_image(small_synthetic_data, background, ratio, count):
    sampler = BackgroundMixSampler(
        AutoDetDataset(small_synthetic_data, 'trainval', background=background), ratio, seed=1
    )
    draws = Counter()
    for epoch in range(20 // count):
        sampler.set_epoch(epoch)
        assert len(list(sampler)) == len(sampler) == 4 + count
        draws.update(sampler)
    assert draws == {index: 20 // count if index < 4 else 1 for index in range(24)}


def test_training_holds_out_background_and_resumes_exactly(tmp_path, small_synthetic_data, background):
    config, options = write_tiny_config(tmp_path), {'default_hooks.checkpoint.interval': 3}
    flags = dict(data=small_synthetic_data, background=background, device='cpu')
    runner = train(config, work_dir=tmp_path / 'a', steps=10, cfg_options=options, **flags)
    training, validation = (set(loader.dataset.digests) for loader in (runner.train_dataloader, runner.val_dataloader))
    assert len(training | validation) == len(training) + len(validation) == 25 and len(validation) > 1
    train(config, work_dir=tmp_path / 'b', resume=tmp_path / 'a/iter_6.pth', device='cpu')
    assert_same_weights(weights(tmp_path / 'a/iter_10.pth'), weights(tmp_path / 'b/iter_10.pth'))
    test(config, tmp_path / 'a', work_dir=tmp_path / 'tested', **flags)
    assert f'0 of the {len(validation)} test images were trained on' in read_run_log(tmp_path / 'tested')


def test_an_upstream_config_is_tested_on_background_alone(tmp_path, small_synthetic_data, background):
    config = write_upstream_config(tmp_path)
    train(config, work_dir=tmp_path / 'run', data=small_synthetic_data, steps=1)
    assert test(config, tmp_path / 'run', background=background, work_dir=tmp_path / 'tested') == {}
    summary = json.loads(next(tmp_path.glob('tested/*/operating_points.json')).read_text())
    point = summary['all']['points']['score 0.3']
    assert summary['images'] == 20 and point['false_positives_per_image'] == point['false_positives'] / 20 > 0


def test_bad_background_is_rejected_by_name(tmp_path, small_synthetic_data):
    (tmp_path / 'photos').mkdir()
    flags = dict(work_dir=tmp_path / 'run', data=small_synthetic_data, background=tmp_path / 'photos', steps=1)
    with pytest.raises(UserError, match='not a directory with images'):
        train(write_tiny_config(tmp_path), **flags)
    shutil.copy(small_synthetic_data / 'JPEGImages/test_0000.jpg', tmp_path / 'photos/copy.jpg')
    with pytest.raises(UserError, match=r'have labelled objects.*copy\.jpg'):
        train(write_tiny_config(tmp_path), **flags)
    (tmp_path / 'photos/copy.jpg').write_text('no image')
    with pytest.raises(UserError, match=r'copy\.jpg: not a readable image'):
        train(write_tiny_config(tmp_path), **flags)
