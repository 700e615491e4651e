import csv
import re
import shutil

import pytest
from helpers import render_in_browser, write_image, write_json, write_tiny_config

from mmdet_ohem.analysis.mining_log import create_empty_log
from mmdet_ohem.analysis.mining_report import write_report
from mmdet_ohem.apis import train
from mmdet_ohem.utils.errors import UserError

HOSTILE = '=<script>document.title="ran"</script>'


@pytest.fixture
def page(tmp_path):
    """A report on a format 1 log, whose names are all markup."""
    image = str(write_image(tmp_path / '"><img src=x>.jpg'))
    visit = dict(step=1, boxes=[dict(box=[1, 2, 30, 40], label=0, loss=1.5)])
    candidate = dict(box=[1, 2, 30, 40], label=1, guess=0, score=0.9, visits=1, step=2)
    log = dict(
        format=1, rule='rule', classes=[HOSTILE],
        curve=[dict(step=2, loss=1.0, loss_all=0.1, loss_picked=1.0, classes={'0': 3})],
        evaluations=[dict(step=2, metrics={'pascal_voc/mAP': 0.25, f'pascal_voc/AP/{HOSTILE}': 0.25})],
        watched={image: dict(early=visit, late=visit)}, suspects={image: [candidate], 'gone.jpg': [candidate]},
    )  # fmt: skip
    write_json(tmp_path / '<b>run/mining.json', log)
    return write_report([tmp_path / '<b>run'], tmp_path / 'report.html')


def test_names_stay_text(page):
    html = page.read_text()
    assert not any(markup in html for markup in ('<script', '<img src=x', '<b>run'))
    assert html.count('src="data:image/jpeg') == 2 and 'no longer at' in html and '<td>25.0</td>' in html
    rows = list(csv.DictReader(page.with_name('report_suspects.csv').read_text('utf-8-sig').splitlines()))
    assert [(row['predicted'], row['x2']) for row in rows] == [(f"'{HOSTILE}", '30')] * 2


@pytest.mark.slow
def test_in_a_browser(page):
    title, widths = render_in_browser(page)
    assert title == 'Mining report' and len(widths) == 5 and min(widths) > 0


def test_background_and_foreground_are_apart_with_images_seen_twice_first(tmp_path):
    rois = [
        dict(box=[1, 2, 30, 40], label=label, loss=loss, guess=0, score=0.7) for label, loss in ((0, 1.5), (1, 1.25))
    ]
    visit = dict(step=1, boxes=rois, objects=[dict(box=[5, 5, 40, 40], label=0)])
    tracked = {str(write_image(tmp_path / f'{index}.jpg')): dict(early=visit) for index in range(20)}
    tracked[str(tmp_path / '19.jpg')]['late'] = visit | dict(step=900)
    write_json(tmp_path / 'mining.json', create_empty_log() | dict(classes=['a'], watched=tracked))
    sections = write_report([tmp_path], tmp_path / 'r.html').read_text().split('Hard foreground')
    for section, loss in zip(sections, ('1.25', '1.50'), strict=True):
        captions = re.findall(r'<figcaption>(\d+).jpg: scored 0.70 as a, loss (\S+) at step (\d+)', section)
        assert captions == [('19', loss, '900'), *((str(index), loss, '1') for index in range(11))]


def test_a_run_without_the_hook_and_other_images_are_reported(tmp_path, trained, small_synthetic_data):
    config = write_tiny_config(tmp_path, 'custom_hooks = []\ndefault_hooks = dict(logger=dict(interval=1))')
    train(config, work_dir=tmp_path / 'plain', data=small_synthetic_data, steps=3)
    page = write_report([trained, tmp_path / 'plain'], tmp_path / 'r.html').read_text()
    assert re.search(r'plain</td><td>3</td><td>\d+\.\d</td>', page) and 'scored on different images' in page
    again = shutil.copytree(trained, tmp_path / 'again')
    assert 'different images' not in write_report([trained, again], tmp_path / 'r.html').read_text()


def test_a_newer_format_is_rejected(tmp_path):
    write_json(tmp_path / 'mining.json', dict(format=2))
    with pytest.raises(UserError, match='format 2'):
        write_report([tmp_path], tmp_path / 'report.html')
