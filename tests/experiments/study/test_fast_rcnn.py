import csv
from dataclasses import replace
from unittest.mock import Mock

import pytest
from helpers import write_tiny_config

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.analysis.training_label_errors import LabelErrorCandidate
from mmdet_ohem.apis.config import load_config
from mmdet_ohem.cli import main
from mmdet_ohem.experiments.study.deletion import DeletedBoxesDataset, count_matched_deletions
from mmdet_ohem.experiments.study.fast_rcnn import Study
from mmdet_ohem.experiments.study.table import record
from mmdet_ohem.experiments.study.variants import VARIANTS
from mmdet_ohem.utils.errors import UserError


def test_the_main_variants_differ_only_in_sampling():
    names = 'heuristic', 'stock', 'ohem', 'best'
    configs = [load_config(VARIANTS[name].config, VARIANTS[name].options).to_dict() for name in names]
    assert len({str(config['model'].pop('train_cfg')) for config in configs}) == 4
    assert all(config == configs[0] for config in configs)


@pytest.mark.slow
def test_a_study_records_each_run_once(tmp_path, synthetic_data, monkeypatch, capsys):
    tiny = str(write_tiny_config(tmp_path))
    for name in ('ohem', 'ohem_m_b', 'deleted_boxes'):
        monkeypatch.setitem(VARIANTS, name, replace(VARIANTS[name], config=tiny))
    command = ['study', '--arms', 'ohem', 'ohem_m_b', 'deleted_boxes', '--steps', '4', '--data', str(synthetic_data)]
    command += ['--work-dir', str(tmp_path / 'study'), '--cfg-options', 'log_level=ERROR']
    assert main(command) == 0
    table = (tmp_path / 'study/voc07.csv').read_text()
    rows = [(row['arm'].removesuffix('_4_steps'), row['seed']) for row in csv.DictReader(table.splitlines())]
    assert rows == [('ohem', '0'), ('ohem_m_b', '0'), ('deleted_boxes', '0'), ('ohem', '1')]
    assert len(list(tmp_path.glob('study/*/iter_4.pth'))) == 3 and ' deleted ' in capsys.readouterr().out
    assert 'pascal_voc/mAP' in read_log(tmp_path / 'study/ohem_4_steps_seed0')['evaluations'][-1]['metrics']

    for name in ('train', 'build_test_runner'):
        monkeypatch.delattr(f'mmdet_ohem.apis.resumable_run.{name}')
    assert main(command) == 0 and (tmp_path / 'study/voc07.csv').read_text() == table
    assert main([*command, 'optim_wrapper.optimizer.lr=1']) == 1 and 'other settings' in capsys.readouterr().err


@pytest.mark.slow
def test_a_stop_after_training_keeps_the_row_and_its_minutes(tmp_path, synthetic_data, monkeypatch):
    monkeypatch.setitem(VARIANTS, 'ohem', replace(VARIANTS['ohem'], config=str(write_tiny_config(tmp_path))))
    study = Study(tmp_path / 'study', synthetic_data, steps=4, cfg_options={'log_level': 'ERROR'})
    with monkeypatch.context() as stopped, pytest.raises(KeyboardInterrupt):
        stopped.setattr(
            'mmdet_ohem.experiments.study.fast_rcnn.compute_mean_losses', Mock(side_effect=KeyboardInterrupt)
        )
        list(study.run(['ohem'], [0], None))
    table = (tmp_path / 'study/voc07.csv').read_text()

    for name in ('train', 'build_test_runner'):
        monkeypatch.delattr(f'mmdet_ohem.apis.resumable_run.{name}')
    [metrics] = study.run(['ohem'], [0], None)
    assert metrics['mean_loss'] > 0 and (tmp_path / 'study/voc07.csv').read_text() == table


def test_recording_keeps_other_rows_and_other_files(tmp_path):
    for row in (('a', 0, 1, 2), ('b', 0, 3, 4), ('a', 0, 5.678, 6)):
        record(tmp_path / 't.csv', *row)
    assert (tmp_path / 't.csv').read_text() == 'arm,seed,mAP,minutes\na,0,5.68,6.0\nb,0,3.00,4.0\n'
    (tmp_path / 't.csv').write_text('notes')
    with pytest.raises(UserError, match='not a table'):
        record(tmp_path / 't.csv', 'a', 0, 1, 2)
    assert (tmp_path / 't.csv').read_text() == 'notes'


def test_deleted_and_kept_boxes_make_up_the_labels(synthetic_data):
    whole, thinned = (DeletedBoxesDataset(fraction, data_root=synthetic_data) for fraction in (0, 0.5))
    assert thinned.deleted and not whole.deleted
    for before, after in ((whole.get_data_info(i), thinned.get_data_info(i)) for i in range(len(whole))):
        boxes = [instance['bbox'] for instance in after['instances']] + thinned.deleted.get(after['img_path'], [])
        assert sorted(boxes) == sorted(instance['bbox'] for instance in before['instances'])


def test_a_deleted_box_counts_once_and_only_when_hit():
    locations = [('a', [0, 0, 10, 10]), ('a', [0, 0, 10, 9]), ('a', [20, 20, 24, 30]), ('b', [20, 20, 40, 40])]
    candidates = [LabelErrorCandidate(image, box, '', 'cat', 0.9, 1, 1) for image, box in locations]
    assert count_matched_deletions(candidates, {'a': [[0, 0, 10, 10], [20, 20, 40, 40]]}) == 1
