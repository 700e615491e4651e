import shutil

from helpers import snapshot_files

from mmdet_ohem.cli import main


def test_no_command_overwrites_a_users_file(trained, synthetic_data, tmp_path):
    for name in ('new/a.jpg', 'pictures/a.jpg', 'shown/test_0000.jpg'):
        (tmp_path / name).parent.mkdir()
        shutil.copy(synthetic_data / 'JPEGImages/test_0000.jpg', tmp_path / name)
    names = 'detections.json', 'page.html', 'page_suspects.csv', 'predictions.pkl', 'results_disc.txt', 'proposals.pkl'
    for name in names:
        (tmp_path / name).write_text(f'my {name}')
    photos = {path: path.read_bytes() for path in tmp_path.rglob('*.jpg')}
    model = trained / 'tiny.py', trained
    test_flags = (
        '--out',
        tmp_path / 'predictions.pkl',
        '--results',
        tmp_path / 'results',
        '--show-dir',
        tmp_path / 'shown',
    )
    commands = [
        ('detect', *model, tmp_path / 'new', '--out', tmp_path),
        ('report', trained, '--out', tmp_path / 'page.html'),
        ('proposals', 'export', synthetic_data, '--out', tmp_path / 'proposals.pkl'),
        ('test', *model, '--work-dir', tmp_path / 'logs', *test_flags),
    ]
    assert [main(list(map(str, command))) for command in commands] == [0] * 4
    assert all(path.read_bytes() == content for path, content in photos.items())
    assert sorted(path.read_text() for path in tmp_path.glob('*.backup1.*')) == sorted(f'my {name}' for name in names)
    before = snapshot_files(tmp_path)
    assert [main(list(map(str, command))) for command in commands[:3]] == [0] * 3
    assert snapshot_files(tmp_path) == before and (tmp_path / 'pictures/a-2.jpg').exists()


def test_the_demo_leaves_a_users_data_directory(tmp_path, capsys):
    (tmp_path / 'data/ImageSets/Main').mkdir(parents=True)
    assert main(['demo', '--work-dir', str(tmp_path)]) == 1 and 'did not write' in capsys.readouterr().err
