import sys

import pytest
from helpers import run


@pytest.mark.slow
def test_numba_loads_on_first_use_and_needs_no_cache():
    script = """
import sys, numpy, torch, mmdet_ohem.proposals
assert 'numba' not in sys.modules and 'mmdet_ohem.ops.cuda.select' not in sys.modules
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []  # what numba finds when no directory is writable
from mmdet_ohem.ops.roi_pool import OPERATOR
import mmdet_ohem.proposals.grouping, mmdet_ohem.proposals.segment, mmdet_ohem.proposals.duplicates
print(OPERATOR.get_implementation(torch.device('cpu'), torch.float32).__module__)
"""
    assert run(sys.executable, '-c', script).stdout.strip() == 'mmdet_ohem.ops.cpu.roi_pool'
