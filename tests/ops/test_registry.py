from unittest.mock import Mock

import pytest
import torch
import torchvision
from helpers import random_boxes
from torch._subclasses import FakeTensorMode

from mmdet_ohem.ops import roi_pool, select, select_greedy
from mmdet_ohem.ops.roi_pool import OPERATOR as POOL_OPERATOR

pytestmark = pytest.mark.stacks


def pool_wrongly(*args):
    pooled, argmax = POOL_OPERATOR.plain(*args)
    return pooled + 1, argmax


@pytest.mark.parametrize('kernel', [pool_wrongly, Mock(side_effect=RuntimeError('no\ncompiler'))])
def test_a_failing_kernel_is_replaced_with_one_log_line(kernel, monkeypatch, caplog):
    monkeypatch.setattr(POOL_OPERATOR, 'implementations', {})
    monkeypatch.setattr('mmdet_ohem.ops.cpu.roi_pool.pool_rois', kernel)
    features = torch.randn(2, 4, 9, 9, requires_grad=True)
    rois = torch.cat([torch.randint(0, 2, (20, 1)), random_boxes(20, 200)], 1)
    rng_state = torch.get_rng_state()
    for _ in range(2):
        outputs = roi_pool(features, rois, 3, 1 / 16), torchvision.ops.roi_pool(features, rois, 3, 1 / 16)
        assert torch.equal(*outputs) and torch.equal(*(torch.autograd.grad(o.sum(), features)[0] for o in outputs))
    [message] = caplog.messages
    assert 'pool_rois kernel is disabled' in message and '\n' not in message
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16, torch.float16])
def test_the_real_kernels_pass_their_check(device, dtype):
    assert POOL_OPERATOR.get_implementation(torch.device(device), dtype) is not POOL_OPERATOR.plain
    is_plain = select.OPERATOR.get_implementation(torch.device(device), torch.float32) is select.OPERATOR.plain
    assert is_plain == (device == 'cpu')


def test_output_shapes_need_no_data():
    with FakeTensorMode():
        assert roi_pool(torch.empty(2, 5, 9, 9), torch.empty(11, 5), 3, 0.5).shape == (11, 5, 3, 3)
        indices = select_greedy(torch.empty(2, 7, 4), torch.empty(2, 7), 64, 0.7)
    assert (indices.shape, indices.dtype) == ((2, 64), torch.long)
