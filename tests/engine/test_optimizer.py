import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from mmdet_ohem.engine.optimizer import FusedAdamW, FusedSGD
from mmdet_ohem.utils.errors import UserError

pytestmark = pytest.mark.stacks


def weights_in_three_layouts(device):
    torch.manual_seed(0)
    conv = torch.randn(6, 5, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    return [torch.nn.Parameter(w) for w in (conv, torch.randn(7, 4, device=device).T, torch.randn(3, device=device))]


def descend(optimizer, weights):
    for _ in range(3):
        optimizer.zero_grad()
        sum(weight.sin().sum() for weight in weights).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ('fused', 'plain', 'options'),
    [
        (FusedSGD, torch.optim.SGD, {}),
        (FusedSGD, torch.optim.SGD, dict(momentum=0.9)),
        (FusedAdamW, torch.optim.AdamW, {}),
    ],
)
def test_steps_equal_the_plain_optimisers_in_any_layout(device, fused, plain, options):
    actual, expected = weights_in_three_layouts(device), weights_in_three_layouts(device)
    descend(fused(actual, lr=0.1, weight_decay=0.01, **options), actual)
    descend(plain(expected, lr=0.1, weight_decay=0.01, foreach=False, **options), expected)
    assert_close(actual, expected)


def test_dampening_is_rejected():
    weights = weights_in_three_layouts('cpu')
    with pytest.raises(UserError, match='no dampening'):
        descend(FusedSGD(weights, lr=0.1, momentum=0.9, dampening=0.5), weights)


@pytest.mark.parametrize('build', [partial(FusedSGD, momentum=0.9), FusedAdamW])
def test_state_saved_in_another_layout_resumes(device, build):
    saved = weights_in_three_layouts(device)
    first = build(saved, lr=0.1)
    descend(first, saved)
    resumed = [torch.nn.Parameter(weight.detach().clone(memory_format=torch.contiguous_format)) for weight in saved]
    second = build(resumed, lr=0.1)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    descend(first, saved)
    descend(second, resumed)
    assert_close(resumed, saved)
