import hashlib
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import run, serve_directory, write_tiny_config, write_voc
from mmengine.config import Config
from torchvision.datasets.voc import DATASET_YEAR_DICT

from mmdet_ohem.apis.config import load_config
from mmdet_ohem.apis.data_config import use_data, use_test_data
from mmdet_ohem.apis.testing import fit_to_checkpoint
from mmdet_ohem.cli import main
from mmdet_ohem.compat.checkpoints import read_checkpoint


def cli(*arguments):
    return main(list(map(str, arguments)))


def test_help_imports_nothing_heavy():
    done = run(sys.executable, '-X', 'importtime', Path(sys.executable).with_name('mmdet-ohem'), '--help')
    assert 'benchmark' in done.stdout and 'numpy' not in done.stderr and 'torch' not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize('command', ['train x', 'benchmark x'])
def test_the_console_script_imports_mmdet_by_itself(command):
    done = run(Path(sys.executable).with_name('mmdet-ohem'), *command.split(), check=False)
    assert done.stderr.splitlines()[-1].startswith("error: no config named 'x'")


def test_a_missing_stack_names_the_extra():
    script = 'import sys; sys.modules["mmdet"] = None; from mmdet_ohem.cli import main; main(["train", "x"])'
    assert '[mmdet]' in run(sys.executable, '-c', script).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ('command', 'message'),
    [
        ('train fast_rcnn_vgg16_ohem_voc', 'mmdet-ohem data download voc2007'),
        ('test fast_rcnn_vgg16_ohem_voc x.pth', 'mmdet-ohem data download voc2007'),
        ('train nonsense', 'mmdet-ohem configs'),
        ('train fast_rcnn_r18_ohem_voc --data nowhere', 'does not exist'),
        ('data check .', 'no VOC, COCO, YOLO'),
        ('detect fast_rcnn_r18_ohem_voc x.pth a.jpg', 'no such checkpoint'),
        ('detect fast_rcnn_r18_ohem_voc . a.jpg', 'no checkpoints in .'),
        ('test fast_rcnn_r18_ohem_voc .', 'no checkpoints in .'),
        ('train fast_rcnn_r18_ohem_voc --device cuda:99', 'this machine has cpu'),
        ('detect fast_rcnn_r18_ohem_voc x.pth a.jpg --device gpu', 'this machine has cpu'),
        ('report .', 'no log of a training run'),
    ],
)
def test_mistakes_give_one_line(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli(*command.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_data_check(tmp_path, capsys):
    write_voc(tmp_path / 'a.jpg', objects=[('a', (1, 1, 500, 9)), ('b', (1, 1, 9, 9), '<difficult>1</difficult>')])
    assert cli('data', 'check', tmp_path, '--json') == 0
    actual = json.loads(capsys.readouterr().out)
    assert (actual['images'], actual['boxes'], actual['classes']) == (1, 2, ['a', 'b'])
    assert actual['per_class']['b'] == dict(boxes=0, ignored=1) and actual['problems'][0]['level'] == 'warning'
    (tmp_path / 'b.xml').write_text('<')
    assert cli('data', 'check', tmp_path) == 1
    assert 'b.xml' in capsys.readouterr().out


def test_download_from_a_local_server(tmp_path, monkeypatch, capsys):
    served = tmp_path / 'served'
    served.mkdir()
    for key in ('2007', '2007-test'):
        write_voc(tmp_path / key / f'VOC2007/{key}.jpg')
        file = served / DATASET_YEAR_DICT[key]['filename']
        with tarfile.open(file, 'w') as archive:
            archive.add(tmp_path / key, 'VOCdevkit')
        monkeypatch.setitem(DATASET_YEAR_DICT[key], 'md5', hashlib.md5(file.read_bytes()).hexdigest())
    with serve_directory(served) as url:
        command = 'data', 'download', 'voc2007', '--dir', tmp_path / 'data', '--mirror', url
        whole = file.read_bytes()
        file.write_bytes(whole[:-1])
        assert cli(*command) == 1 and not (tmp_path / 'data/VOCdevkit/VOC2007').exists()
        file.write_bytes(whole)
        assert cli(*command) == 0
    assert len(list(tmp_path.glob('data/VOCdevkit/VOC2007/*.jpg'))) == 2


@pytest.mark.parametrize(
    ('directories', 'expected'),
    [
        (['train', 'valid', 'test'], [('train', None), ('val', None), ('test', None)]),
        (['train', 'test'], [('train', None), ('test', None), ('test', None)]),
        (['train'], [('train', 'train'), ('train', 'val'), ('train', 'val')]),
        (['monday', 'tuesday'], [(None, 'train'), (None, 'val'), (None, 'val')]),
    ],
)
def test_splits_and_classes_come_from_the_data(tmp_path, directories, expected):
    for directory in directories:
        write_voc(tmp_path / directory / 'a.jpg', objects=[(directory, (1, 1, 9, 9))])
    cfg = load_config('fast_rcnn_r18_ohem_voc')
    use_data(cfg, tmp_path)
    use_data(cfg, tmp_path)  # as when --resume repeats --data on the saved config
    datasets = [cfg[f'{name}_dataloader'].dataset for name in ('train', 'val', 'test')]
    assert [(dataset.split, dataset.part) for dataset in datasets] == expected
    assert all(dataset.metainfo.classes == directories for dataset in datasets)
    assert cfg.model.roi_head.bbox_head.num_classes == len(directories)


def test_testing_uses_the_held_out_part_only_of_the_data_trained_on(tmp_path):
    for number in range(5):
        for directory in ('own', 'other'):
            write_voc(tmp_path / directory / f'{number}.jpg')
    config = write_tiny_config(tmp_path)
    assert cli('train', config, '--data', tmp_path / 'own', '--steps', 1, '--work-dir', tmp_path / 'run') == 0
    trained_on = read_checkpoint(tmp_path / 'run/iter_1.pth')
    trained_on = fit_to_checkpoint(load_config(config), trained_on)
    write_voc(tmp_path / 'own/added.jpg')
    (tmp_path / 'own').rename(tmp_path / 'moved')
    assert 'held-out' in use_test_data(load_config(config), tmp_path / 'moved', None, trained_on)
    assert 'held-out' not in use_test_data(load_config(config), tmp_path / 'other', None, trained_on)


def test_the_test_command_takes_classes_from_the_checkpoint(trained, synthetic_data, tmp_path, capsys):
    saved = (trained / 'tiny.py').read_text()
    flags = (
        '--out',
        tmp_path / 'p.pkl',
        '--results',
        tmp_path / 'r',
        '--show-dir',
        'shown',
        '--multi-scale',
        '--iterative',
    )
    assert (
        cli(
            'test',
            trained.parent / 'tiny.py',
            trained / 'iter_120.pth',
            '--data',
            synthetic_data,
            '--work-dir',
            trained,
            *flags,
        )
        == 0
    )
    assert (tmp_path / 'p.pkl').exists() and (tmp_path / 'r_disc.txt').read_text().startswith('test_')
    assert len(list(trained.glob('test/*/shown/*.jpg'))) == 7 and (trained / 'tiny.py').read_text() == saved
    assert (
        cli('test', 'fast_rcnn_r18_voc', trained / 'iter_120.pth', '--data', synthetic_data, '--work-dir', tmp_path)
        == 1
    )
    assert 'does not fit' in capsys.readouterr().err


def test_detect_survives_a_bad_image_and_equal_names(trained, synthetic_data, tmp_path, capsys):
    for directory in ('a', 'b'):
        (tmp_path / 'in' / directory).mkdir(parents=True)
        shutil.copy(synthetic_data / 'JPEGImages/test_0000.jpg', tmp_path / 'in' / directory / 'x.jpg')
    (tmp_path / 'in/a/bad.jpg').write_text('no image')
    files = trained.parent / 'tiny.py', trained / 'iter_120.pth', tmp_path / 'in'
    assert cli('detect', *files, '--out', tmp_path / 'out', '--score-thr', 0.05) == 1
    bad, one, other = json.loads((tmp_path / 'out/detections.json').read_text())
    assert 'bad.jpg' in bad['error'] and 'bad.jpg' in capsys.readouterr().err
    assert one['detections'] == other['detections'] and one['detections'][0]['class'] in ('disc', 'square')
    assert len(list(tmp_path.glob('out/pictures/*.jpg'))) == 2


def test_a_directory_stands_for_its_last_checkpoint(trained, synthetic_data, tmp_path):
    run = shutil.copytree(trained, tmp_path / 'moved')
    (run / 'iter_900.pth').write_text('left by an earlier, longer run')
    assert cli('test', run / 'tiny.py', run, '--data', synthetic_data, '--work-dir', tmp_path / 'test') == 0
    assert f'Loaded {run / "iter_120.pth"}' in next(tmp_path.glob('test/*/*.log')).read_text()


def test_mean_loss_has_a_line_a_checkpoint(trained, capsys):
    assert cli('mean-loss', trained / 'tiny.py', trained) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if ' loss_bbox ' in line]
    assert [Path(row[0]).name for row in rows] == ['iter_60.pth', 'iter_120.pth']
    assert all(0 < float(row[2]) == pytest.approx(float(row[4]) + float(row[6]), abs=2e-4) for row in rows)


def test_recall_rises_with_the_number_of_boxes(synthetic_data, capsys):
    assert cli('proposals', 'recall', synthetic_data, '--split', 'test', '--budgets', 1, 300) == 0
    few, many = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:])
    assert few < 0.1 and many == 1


def test_a_copied_config_stands_alone_and_replaces_nothing(tmp_path):
    command = 'configs', 'fast_rcnn_r18_ohem_voc', '--copy', tmp_path / 'mine.py'
    assert (cli(*command), cli(*command)) == (0, 1)
    assert Config.fromfile(tmp_path / 'mine.py').model == load_config('fast_rcnn_r18_ohem_voc').model


@pytest.mark.slow
def test_benchmark_runs_every_variant(tmp_path, synthetic_data, capsys):
    options = (
        'model.roi_head.bbox_head.fc_channels=[1024,1024]',
        'model.roi_head.bbox_head.roi_feat_size=5',
        'model.roi_head.bbox_roi_extractor.output_size=5',
    )
    flags = (
        '--data',
        synthetic_data,
        '--rounds',
        1,
        '--images',
        2,
        '--proposals',
        300,
        '--suites',
        'step',
        'runner',
        'test',
        'search',
        'sampler',
    )
    assert cli('benchmark', write_tiny_config(tmp_path), *flags, '--cfg-options', *options) == 0
    names = {line.split('|')[1].strip() for line in capsys.readouterr().out.splitlines() if line.startswith('|')}
    assert names >= {'stock-random', 'stock-ohem', 'naive', 'heuristic', 'exact', 'screened', 'ours', 'OHEMSampler'}
    assert 'with loader and logs' in names


@pytest.mark.slow
def test_benchmark_runs_on_the_resnet_config(small_synthetic_data, capsys):
    flags = (
        '--data',
        small_synthetic_data,
        '--weights',
        'scratch',
        '--rounds',
        1,
        '--proposals',
        100,
        '--arms',
        'stock-ohem',
        'exact',
    )
    options = '--cfg-options', 'train_dataloader.dataset.pipeline.2.scale=(96,64)'
    assert cli('benchmark', 'fast_rcnn_r18_ohem_voc', *flags, *options) == 0
    assert 'x stock-ohem' in capsys.readouterr().out
