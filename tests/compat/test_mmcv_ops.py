import pkgutil

import pytest
import torch
from helpers import random_boxes
from mmcv import ops
from torch.testing import assert_close

from mmdet_ohem.compat import mmcv_ops

pytestmark = pytest.mark.stacks
needs_compiled = pytest.mark.skipif(not mmcv_ops.has_compiled_ops(), reason='needs compiled mmcv')


@needs_compiled
@pytest.mark.parametrize('offset', [0, 1])
def test_nms_equals_mmcvs(offset):
    boxes, scores = random_boxes(500), torch.rand(500)
    assert torch.equal(mmcv_ops.nms(boxes, scores, 0.4, offset), ops.nms(boxes, scores, 0.4, offset)[1])


@needs_compiled
@pytest.mark.parametrize(('aligned', 'ratio'), [(True, 0), (False, 2)])
def test_roi_align_equals_mmcvs(aligned, ratio):
    features, rois = (
        torch.randn(2, 5, 20, 24, requires_grad=True),
        torch.cat([torch.arange(50)[:, None] % 2, random_boxes(50)], 1),
    )
    expected = ops.roi_align(features, rois, (7, 5), 0.25, ratio, 'avg', aligned)
    settings = dict(
        aligned_height=7, aligned_width=5, spatial_scale=0.25, sampling_ratio=ratio, pool_mode=1, aligned=aligned
    )
    actual, grad, grad_input = torch.empty_like(expected), torch.randn_like(expected), torch.empty_like(features)
    mmcv_ops.roi_align_forward(features.detach(), rois, actual, None, None, **settings)
    mmcv_ops.roi_align_backward(grad, rois, None, None, grad_input, **settings)
    assert_close((actual, grad_input), (expected, torch.autograd.grad(expected, features, grad)[0]), atol=1e-4, rtol=0)


@pytest.mark.skipif(mmcv_ops.has_compiled_ops(), reason='the shim is not in use')
def test_other_ops_say_how_to_get_mmcv():
    with pytest.raises(NotImplementedError, match='conda-forge'):
        ops.soft_nms(random_boxes(3), torch.rand(3))
    with pytest.raises(NotImplementedError, match='conda-forge'):
        ops.roi_align(torch.rand(1, 1, 4, 4), torch.zeros(1, 5), 2, 1.0, 0, 'max')


def test_the_loader_that_mmengine_asks_for_exists_only_with_compiled_mmcv():
    assert pkgutil.find_loader('torch') is torch.__loader__ and pkgutil.find_loader('no_such_module') is None
    assert (pkgutil.find_loader('mmcv._ext') is not None) == mmcv_ops.has_compiled_ops()
