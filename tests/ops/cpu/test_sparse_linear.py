import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from mmdet_ohem.ops import roi_pool
from mmdet_ohem.ops.cpu import tune_for_cpu
from mmdet_ohem.ops.cpu.sparse_linear import sparse_linear

pytestmark = pytest.mark.stacks
both_precisions = pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])


def parameters(inputs, outputs, dtype):
    weight = torch.randn(inputs, outputs).T if dtype == torch.float32 else torch.randn(outputs, inputs)
    return weight / inputs**0.5, torch.randn(outputs)


def pooled_from_a_small_map(count, dtype):
    """Over half are not zero, so only their repeats make these features worth the kernel."""
    corners = torch.rand(count, 2, 2).mul(80).sort(1).values.flatten(1)
    rois = functional.pad(corners, (1, 0))
    return roi_pool(torch.randn(1, 256, 6, 6).relu().to(dtype), rois, 3, 1 / 16).permute(0, 2, 3, 1).flatten(1)


def assert_is_product(out, x, weight, bias):
    exact = functional.linear(x.double(), weight.to(x.dtype).double(), bias.to(x.dtype).double())
    assert out.dtype == x.dtype
    assert_close(out.double(), exact, atol=2e-5, rtol=2**-8 if x.dtype == torch.bfloat16 else 0)


@both_precisions
@pytest.mark.parametrize('density', [0, 0.1])
def test_scattered_inputs_of_either_sign(dtype, density):
    x = (torch.randn(301, 768) * (torch.rand(301, 768) < density)).to(dtype)
    x[:, 8:][x[:, 8:] == 0] = 0  # the first columns keep their -0
    weight, bias = parameters(768, 256, dtype)
    assert_is_product(sparse_linear(x, weight, bias), x, weight, bias)


@both_precisions
def test_overlapping_rois_share_their_sums(dtype):
    x = pooled_from_a_small_map(1000, dtype)
    assert (x != 0).float().mean() > 0.6
    weight, bias = parameters(x.shape[1], 128, dtype)
    assert_is_product(sparse_linear(x, weight, bias), x, weight, bias)


@both_precisions
@pytest.mark.parametrize(
    ('rows', 'inputs', 'outputs', 'density'),
    [(300, 256, 128, 0.9), (5, 256, 128, 0.1), (0, 256, 128, 0.1), (300, 250, 128, 0.1), (300, 256, 70, 0.1)],
)
def test_what_it_cannot_speed_up_is_declined(dtype, rows, inputs, outputs, density):
    x = (torch.randn(rows, inputs) * (torch.rand(rows, inputs) < density)).abs().to(dtype)
    assert sparse_linear(x, *parameters(inputs, outputs, dtype)) is None


@both_precisions
@pytest.mark.parametrize('rows', [3, 400])
def test_the_layer_gives_one_result_with_a_graph_and_without(dtype, rows):
    x = pooled_from_a_small_map(rows, dtype)
    layer = torch.nn.Linear(x.shape[1], 512)
    tune_for_cpu(layer, dtype == torch.bfloat16)
    assert type(layer) is not torch.nn.Linear
    with torch.autocast('cpu', torch.bfloat16, enabled=dtype == torch.bfloat16):
        trained = layer(x)
        with torch.no_grad():
            scored = layer(x)
    assert trained.requires_grad
    assert_close(scored, trained, atol=1e-4, rtol=2**-7 if dtype == torch.bfloat16 else 0)
