from mmdet_ohem.utils.outputs import write_output


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob('[!.]*')}


def test_an_output_replaces_only_an_unmodified_output(tmp_path):
    (tmp_path / 'report.html').write_text('mine')
    for content in ('first', 'second'):
        write_output(tmp_path / 'report.html', content)
    assert read_files(tmp_path) == {'report.html': 'second', 'report.backup1.html': 'mine'}
    (tmp_path / 'report.html').write_text('edited')
    write_output(tmp_path / 'report.html', 'third')
    assert read_files(tmp_path) == {
        'report.html': 'third',
        'report.backup1.html': 'mine',
        'report.backup2.html': 'edited',
    }
