import pytest
import torch
import torchvision
from torch.nn import functional
from torch.testing import assert_close

from mmdet_ohem.ops import find_unique_rois, roi_pool
from mmdet_ohem.ops.cpu import tune_for_cpu
from mmdet_ohem.ops.roi_pool import quantize_rois

pytestmark = pytest.mark.stacks


def awkward_rois(count):
    """Boxes on rounding boundaries, past the edge, inverted and tiny."""
    corners = torch.randint(-6, 50, (count, 4)) * 8.0
    corners[::2] += torch.rand(len(corners[::2]), 4)
    return torch.cat([torch.randint(0, 2, (count, 1)), corners], 1)


@pytest.mark.parametrize('size', [6, 7])
def test_roi_pool_matches_torchvision(device, size):
    features = torch.randn(2, 70, 19, 23, device=device).round().requires_grad_()  # rounded, for ties
    rois = awkward_rois(300).to(device)
    output, expected = roi_pool(features, rois, size, 1 / 16), torchvision.ops.roi_pool(features, rois, size, 1 / 16)
    assert torch.equal(output, expected)
    grad = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(out, features, grad)[0] for out in (output, expected)), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize('floor', [0, -10])
def test_bf16_features_do_not_round_the_boxes(device, floor):
    features = torch.randn(2, 8, 60, 60, device=device).clamp(min=floor).bfloat16()
    rois = torch.tensor([[1, 519.9, 519.9, 903.9, 903.9]], device=device)
    assert torch.equal(
        roi_pool(features, rois, 7, 1 / 16).float(), torchvision.ops.roi_pool(features.float(), rois, 7, 1 / 16)
    )


def test_roi_pool_of_nothing_has_a_zero_gradient():
    features = torch.randn(1, 4, 5, 5, requires_grad=True)
    roi_pool(features, torch.zeros(0, 5), 7, 1).sum().backward()
    assert not features.grad.any()


def test_corners_round_half_away_from_zero():
    rois = torch.tensor([[1, 0.49999997, 0.5, -2.5, 8388607.5]])
    assert quantize_rois(rois, 1).tolist() == [[1, 0, 1, -3, 8388608]]


@pytest.mark.parametrize('with_labels', [False, True])
def test_unique_rois_keep_images_and_labels_apart(with_labels):
    rois = torch.cat([torch.randint(0, 2, (500, 1)), torch.rand(500, 4) * 50 - 10], 1)
    labels = torch.randint(0, 1 + with_labels, (500,))
    rows = torch.cat([quantize_rois(rois, 1 / 16), labels[:, None]], 1)
    unique_indices, inverse_indices = find_unique_rois(rois, 1 / 16, labels if with_labels else None)
    assert torch.equal(rows[unique_indices][inverse_indices], rows)
    assert len(unique_indices) == len(set(map(tuple, rows.tolist()))) < 500


@pytest.mark.parametrize('bf16', [False, True])
@pytest.mark.parametrize(('height', 'width'), [(1, 1), (13, 18), (70, 61), (24, 48), (1, 1001)])
def test_convolution_and_its_gradients_match_the_direct_ones(height, width, bf16):
    conv = torch.nn.Conv2d(64, 40, 3, padding=1)
    tune_for_cpu(conv, bf16)
    assert type(conv) is not torch.nn.Conv2d
    x = torch.randn(2, 64, height, width, dtype=torch.bfloat16 if bf16 else None, requires_grad=True)
    with torch.autocast('cpu', torch.bfloat16, enabled=bf16):
        output = conv(x).mul_(2)  # in-place operations must be allowed
    assert output.dtype == x.dtype
    exact = 2 * functional.conv2d(x.double(), conv.weight.double(), conv.bias.double(), 1, 1).float()
    grad, inputs = torch.randn_like(exact), (x, conv.weight, conv.bias)
    for actual, expected in zip(
        *((out, *torch.autograd.grad(out, inputs, grad)) for out in (output, exact)), strict=True
    ):
        assert_close(
            actual.float(), expected.float(), atol=(2e-2 if bf16 else 1e-4) * expected.abs().max().item(), rtol=0
        )
