import os

import mmengine.config.config
import pytest
import torch
from helpers import TINY, write_tiny_config
from mmengine.registry import init_default_scope

from mmdet_ohem.compat.device import select_device
from mmdet_ohem.experiments.synthetic import write_synthetic_dataset

if 'PYTEST_XDIST_WORKER' in os.environ:  # the workers and their children share the cores
    torch.set_num_threads(1)
    os.environ['OMP_NUM_THREADS'] = '1'


@pytest.fixture(scope='session', autouse=True)
def private_cache(tmp_path_factory):
    os.environ['MMDET_OHEM_CACHE'] = str(tmp_path_factory.mktemp('cache'))


@pytest.fixture(autouse=True)
def scope():
    init_default_scope('mmdet')
    select_device(None)
    torch.manual_seed(0)


@pytest.fixture(params=['cpu', pytest.param('cuda', marks=pytest.mark.cuda)])
def device(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker('cuda') and not torch.cuda.is_available():
        pytest.skip('needs a GPU')


@pytest.fixture(scope='session')
def synthetic_data(tmp_path_factory):
    root = tmp_path_factory.mktemp('synthetic')
    write_synthetic_dataset(root, trainval=24, test=7)
    return root


@pytest.fixture(scope='session')
def small_synthetic_data(tmp_path_factory):
    root = tmp_path_factory.mktemp('small_synthetic')
    write_synthetic_dataset(root, trainval=4, test=1)
    return root


@pytest.fixture(autouse=True, scope='session')
def skip_environment_report():
    """mmengine's report runs the compiler, and takes longer than a tiny run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('mmengine.runner.runner.collect_env', dict)
        yield


@pytest.fixture(scope='session')
def trained(tmp_path_factory, synthetic_data, private_cache):
    """The directory of a short run that has learned something."""
    from mmdet_ohem.apis.training import train

    directory = tmp_path_factory.mktemp('trained')
    config = write_tiny_config(directory, TINY)
    train(
        config,
        work_dir=directory / 'run',
        data=synthetic_data,
        steps=120,
        cfg_options={'default_hooks.checkpoint.interval': 60},
    )
    return directory / 'run'


@pytest.fixture(autouse=True, scope='session')
def cache_config_formatting():
    """A runner formats the same config with yapf four times, which takes most of a tiny run."""
    results, format_code = {}, getattr(mmengine.config.config, 'FormatCode', None)

    def format_once(text, **options):
        if text not in results:
            results[text] = format_code(text, **options)
        return results[text]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mmengine.config.config, 'FormatCode', format_once, raising=False)
        yield
