import sys

import pytest
from helpers import run

pytestmark = pytest.mark.stacks


@pytest.mark.parametrize('program', ['mmdet-ohem', 'script.py'])
def test_the_import_has_no_side_effect_on_the_process(program):
    script = f"""
import os, sys, warnings
sys.argv[0] = {program!r}
os.environ.pop('THP_MEM_ALLOC_ENABLE', None)
before = dict(os.environ), list(warnings.filters)
import mmdet_ohem
print(before == (dict(os.environ), list(warnings.filters)), 'torch' in sys.modules)
"""
    assert run(sys.executable, '-c', script).stdout.split() == ['True', 'False']


def test_documented_subpackages_are_attributes():
    script = 'import mmdet_ohem; print(mmdet_ohem.proposals.selective_search.__name__)'
    assert run(sys.executable, '-c', script).stdout.split() == ['selective_search']


@pytest.mark.slow
@pytest.mark.parametrize(
    'imports',
    [
        'import mmdet_ohem, mmdet.apis',
        'sys.argv[0] = "mmdet-ohem"; from mmdet_ohem import OHEMNMSSampler',
    ],
)
def test_types_resolve_in_any_import_order(imports):
    lookup = 'from mmdet.registry import *; print(TASK_UTILS.get("OHEMNMSSampler").__name__, RUNNERS.get("OHEMRunner").__name__)'
    output = run(sys.executable, '-c', f'import sys; {imports}; {lookup}').stdout
    assert output.split()[-2:] == ['OHEMNMSSampler', 'OHEMRunner']
