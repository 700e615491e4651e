import json

import pytest
import torch
from helpers import write_tiny_config
from mmengine.hooks import RuntimeInfoHook

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.apis.training import train
from mmdet_ohem.components import BufferedRuntimeInfoHook
from mmdet_ohem.models import TunedFastRCNN
from mmdet_ohem.utils.errors import NonFiniteLossError

OPTIONS = {'default_hooks.logger.interval': 3, 'val_dataloader.dataset.indices': 1}


def test_the_log_equals_that_of_mmengines_hook(tmp_path, synthetic_data, monkeypatch):
    def train_and_read_log(name):
        options = OPTIONS | {'optim_wrapper.clip_grad': dict(max_norm=0.1)}
        train(
            write_tiny_config(tmp_path),
            work_dir=tmp_path / name,
            data=synthetic_data,
            steps=7,
            cfg_options=options,
            device='cpu',
        )
        rows = map(json.loads, next(tmp_path.glob(f'{name}/*/vis_data/scalars.json')).read_text().splitlines())
        keys = 'step', 'loss', 'loss_cls', 'loss_bbox', 'acc', 'grad_norm'
        return [[row[key] for key in keys] for row in rows if 'loss' in row]

    buffered = train_and_read_log('buffered')
    for method in ('before_train', 'after_train_iter'):
        monkeypatch.setattr(BufferedRuntimeInfoHook, method, getattr(RuntimeInfoHook, method))
    assert [row[0] for row in buffered] == [3, 6] and buffered == train_and_read_log('immediate')


@pytest.mark.stacks
def test_a_non_finite_loss_names_its_image_before_a_checkpoint_is_written(tmp_path, synthetic_data, monkeypatch):
    image_paths, compute_loss = [], TunedFastRCNN.loss

    def corrupt_third_step(self, images, batch):
        image_paths.append(batch.metainfo[1]['img_path'])
        if len(image_paths) == 3:
            images[1] = torch.inf
        return compute_loss(self, images, batch)

    monkeypatch.setattr(TunedFastRCNN, 'loss', corrupt_third_step)
    options = {'default_hooks.checkpoint': dict(interval=2, max_keep_ckpts=1), 'custom_hooks.0.interval': 50}
    with pytest.raises(NonFiniteLossError) as error:
        train(write_tiny_config(tmp_path), work_dir=tmp_path / 'run', data=synthetic_data, steps=9, cfg_options=options)
    assert len(image_paths) == 4 and image_paths[2] in str(error.value)
    assert [path.name for path in tmp_path.glob('run/*.pth')] == ['iter_2.pth']
    assert [point['step'] for point in read_log(tmp_path / 'run')['curve']] == [2]
