import shutil
from collections import Counter

import pytest
from helpers import read_valid, write_tiny_config

from mmdet_ohem.cli import main
from mmdet_ohem.experiments.study import label_audit
from mmdet_ohem.experiments.study.corruption import Ranking, Region, corrupt_labels
from mmdet_ohem.experiments.study.one_class import write_task


def test_corruption_changes_five_percent_per_kind(synthetic_data):
    clean = read_valid(synthetic_data)
    corrupted, errors = corrupt_labels(clean)
    before, after = (
        {(str(r.path), b.label, *b.bbox) for r in data.records for b in r.boxes} for data in (clean, corrupted)
    )
    count = round(len(before) / 20)
    assert set(Counter(error.kind for error in errors).values()) == {count} and count > 1
    for changed, kind in ((before - after, 'missing'), (after - before, 'spurious')):
        assert len(changed) == 3 * count
        assert {(e.image, *e.box) for e in errors if e.kind == kind} <= {(path, *box) for path, _, *box in changed}


def test_a_ranking_by_hand():
    boxes = [[x, 0, x + 10, 10] for x in (0, 20, 40, 60)]
    errors = [Region('a', 'missing', boxes[0]), Region('a', 'missing', boxes[1]), Region('a', 'spurious', boxes[2])]
    # a hit, its repeat, another kind's error, no error, and a hit
    reported = [Region('a', 'missing', boxes[index], 1 - rank / 9) for rank, index in enumerate((0, 0, 2, 3, 1))]
    ranking = Ranking.from_regions(reported, errors)
    assert ranking.evaluate(top=2) == pytest.approx(dict(ap=(1 + 2 / 3 + 3 / 5) / 3, f1=0.75, top_precision=0.5))
    assert ranking.evaluate(['missing'], top=4) == pytest.approx(dict(ap=0.75, f1=2 / 3, top_precision=0.5))


def test_a_one_class_task_separates_the_other_images(tmp_path, synthetic_data):
    write_task(synthetic_data, 'disc', tmp_path, 1)
    records = read_valid(synthetic_data, 'trainval').records
    expected = {record.path for record in records if any(box.name == 'disc' for box in record.boxes)}
    assert {record.path for record in read_valid(tmp_path / 'data', 'train').records} == expected
    assert {path.resolve() for path in tmp_path.glob('background/train/*')} == {r.path for r in records} - expected


@pytest.mark.slow
def test_the_study_audits_with_both_models(tmp_path, synthetic_data, monkeypatch, capsys):
    monkeypatch.setattr(label_audit, 'CONFIG', write_tiny_config(tmp_path))
    data = shutil.copytree(synthetic_data, tmp_path / 'data')
    (data / 'ImageSets/Main/trainval.txt').rename(data / 'ImageSets/Main/train.txt')
    flags = (
        '--data',
        str(data),
        '--steps',
        '2',
        '--work-dir',
        str(tmp_path),
        '--cfg-options',
        'log_level=ERROR',
    )
    assert main(['study', '--audit', *flags]) == 0
    output = capsys.readouterr().out
    assert all(
        f'trained_on {model}  method audit  errors spurious  ap' in output for model in ('clean', 'corrupted_test')
    )
