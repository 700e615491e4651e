"""Annotation files as tools and people save them, with the right result of each."""

import json

import numpy as np
import pytest
from helpers import SHARED, needs_real_data

from mmdet_ohem.apis.proposals import generate, import_proposals
from mmdet_ohem.data.annotations.discovery import Layout
from mmdet_ohem.data.annotations.reader import read_annotations

CASES = {
    f'{group}/{name}': case
    for group in ('cases', 'reported_cases') * SHARED.is_dir()
    for name, case in json.loads((SHARED / group / 'expected.json').read_text())['cases'].items()
}


@needs_real_data
@pytest.mark.parametrize('name', CASES)
def test_case(name, tmp_path):
    case, directory = CASES[name], (SHARED / name).resolve()
    split, layout = 'train' if case.get('split') else None, Layout(directory)
    data = read_annotations(layout, split, case['classes_given'])
    problems = data.report.problems
    assert all(word in '\n'.join(map(str, problems)) for word in case.get('message_must_name', []))
    failed = any(problem.level == 'error' for problem in problems)
    if failed or case['outcome'] == 'error':
        assert failed and case['outcome'].endswith('error')
        return
    assert data.classes == case['classes']
    for record, image in zip(data.records, case['images'], strict=True):
        assert (record.path, record.width, record.height) == (
            directory / image['file'],
            image['width'],
            image['height'],
        )
        boxes = [
            box for box in record.boxes if not (box.ignore and name.endswith('ignore_label'))
        ]  # as its note allows
        assert [(data.classes[b.label], b.ignore) for b in boxes] == [(b['cls'], b['ignore']) for b in image['boxes']]
        assert np.allclose([b.bbox for b in boxes], [b['bbox'] for b in image['boxes']], atol=1e-3)
    for split_name, files in case.get('splits', {}).items():
        assert [record.path for record in read_annotations(layout, split_name).records] == [
            directory / f for f in files
        ]
    if 'proposal_file' in case:
        import_proposals(directory / case['proposal_file'], directory, tmp_path, split)
        store = generate(directory, split, tmp_path)[1]
        assert [store[r.digest].tolist() for r in data.records] == [image['proposals'] for image in case['images']]
