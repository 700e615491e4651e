import pytest
import torch
from helpers import forbid_syncs, write_tiny_config
from mmengine.hooks import Hook

from mmdet_ohem.apis import config as configs
from mmdet_ohem.apis.data_config import use_data

pytestmark = pytest.mark.cuda
SGD = dict(type='FusedSGD', lr=0.001, momentum=0.9)


class ForbidSyncs(Hook):
    """Forbids synchronization from the end of step 4 to the end of step 11, which covers the loader and all hooks."""

    priority = 'LOWEST'

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        assert data_batch.images.is_pinned()
        if batch_idx == 3:
            self.context = forbid_syncs()
            self.context.__enter__()
        elif batch_idx == 10:
            self.context.__exit__(None, None, None)


@pytest.mark.parametrize(
    'options',
    [
        {},
        {'optim_wrapper': dict(type='AmpOptimWrapper', loss_scale='dynamic', clip_grad=dict(max_norm=1))},
    ],
)
def test_the_runner_does_not_synchronize_between_logging_intervals(tmp_path, synthetic_data, options):
    options = options | {'train_cfg.max_iters': 12, 'custom_hooks.0.interval': 12, 'train_dataloader.num_workers': 2}
    cfg = configs.load_config(write_tiny_config(tmp_path), options | {'optim_wrapper.optimizer': SGD})
    configs.prepare_run(cfg, tmp_path / 'run', 'none')
    use_data(cfg, synthetic_data)
    runner = configs.build_runner(cfg)
    runner.register_hook(ForbidSyncs())
    try:
        runner.train()
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert len(runner.message_hub.get_scalar('train/loss').data[0]) == 12
