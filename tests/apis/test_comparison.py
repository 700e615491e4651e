import json

import pytest
from helpers import assert_same_weights, render_in_browser, weights, write_tiny_config, write_upstream_config
from mmengine.config import Config

from mmdet_ohem.apis import compare
from mmdet_ohem.apis.comparison import _format_config_lines, _set_sampler
from mmdet_ohem.apis.config import load_config
from mmdet_ohem.apis.resumable_run import ResumableRun
from mmdet_ohem.cli import main
from mmdet_ohem.utils.errors import UserError

QUIET = {'log_level': 'ERROR'}


@pytest.mark.parametrize(
    'base', ['faster_rcnn/faster-rcnn_r50_fpn_1x_coco', 'cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco']
)
def test_the_printed_lines_give_the_config_that_was_trained(tmp_path, base):
    (tmp_path / 'own.py').write_text(f"_base_ = 'mmdet::{base}.py'\n")
    cfg = load_config(tmp_path / 'own.py')
    cfg.custom_imports = dict(imports=['mmdet_ohem'])
    _set_sampler(cfg, 'ohem')
    (tmp_path / 'kept.py').write_text(_format_config_lines(cfg))
    assert Config.fromfile(tmp_path / 'kept.py').model == cfg.model != load_config(tmp_path / 'own.py').model


def test_compare_differs_only_in_the_sampler_and_resumes(tmp_path, small_synthetic_data, monkeypatch):
    arguments = dict(
        work_dir=tmp_path / 'out', data=small_synthetic_data, steps=2, seeds=2, cfg_options=QUIET, device='cpu'
    )
    config, messages = write_upstream_config(tmp_path), []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ResumableRun, 'test', lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        compare(config, **arguments)
    first = weights(tmp_path / 'out/baseline_seed0/iter_2.pth')
    result = compare(config, **arguments)
    assert_same_weights(first, weights(tmp_path / 'out/baseline_seed0/iter_2.pth'))
    saved = [Config.fromfile(tmp_path / f'out/{name}_seed1/upstream.py').to_dict() for name in ('baseline', 'ohem')]
    assert [cfg['model']['train_cfg']['rcnn']['sampler'].pop('type') for cfg in saved] == [
        'RandomSampler',
        'OHEMNMSSampler',
    ]
    assert saved[0] | {'work_dir': ''} == saved[1] | {'work_dir': ''}
    assert json.loads((tmp_path / 'out/comparison.json').read_text())['verdict'] == result.verdict
    assert compare(config, **arguments | dict(seeds=1, log=messages.append)).verdict.startswith('One seed cannot')
    assert not any(message.startswith(f'Training {tmp_path}') for message in messages)
    with pytest.raises(UserError, match='other settings'):
        compare(config, **arguments | dict(steps=3))


def test_a_one_stage_config_is_rejected(tmp_path):
    with pytest.raises(UserError, match='two-stage'):
        compare(write_tiny_config(tmp_path, 'model = dict(train_cfg=None)'), work_dir=tmp_path)


@pytest.mark.slow
def test_the_demo_compares_detects_and_reports(tmp_path, capsys):
    assert main(['demo', '--work-dir', str(tmp_path), '--steps', '40']) == 0
    assert 'One seed cannot tell' in capsys.readouterr().out and len(list(tmp_path.glob('pictures/*.jpg'))) == 8
    assert 'Hard background' in (tmp_path / 'report.html').read_text()
    title, widths = render_in_browser(tmp_path / 'compare_40_steps/report.html')
    assert title == 'Does mining help?' and len(widths) > 12 and min(widths) > 0
