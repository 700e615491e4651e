"""Compares the Triton kernels with their oracles. ``test_triton_kernels.py`` calls it on a GPU, and runs it as a
script under Triton's interpreter, which must be enabled before Triton is imported."""

import itertools

import torch
import torchvision

from mmdet_ohem.ops import select
from mmdet_ohem.ops.cuda import roi_pool as pool_kernels
from mmdet_ohem.ops.cuda import select as select_kernels
from mmdet_ohem.ops.roi_pool import OPERATOR as POOL_OPERATOR


def check_pooling(device, roi_count):
    POOL_OPERATOR.load_checked_kernel('.cuda.roi_pool', torch.device(device), torch.float32)
    for channel_count, size, dtype in ((5, 7, torch.float32), (520, 2, torch.float16), (16, 1, torch.float32)):
        features = torch.randn(2, channel_count, 13, 17).mul(4).round()  # rounded, for ties
        corners = torch.randint(-4, 38, (roi_count, 2, 2)).sort(1).values.flatten(1) * 8.0
        corners[::2] += torch.rand(len(corners[::2]), 4)
        rois = torch.cat([torch.randint(0, 2, (roi_count, 1)), corners], 1)
        pooled, argmax = pool_kernels.pool_rois(features.to(device, dtype), rois.to(device), size, 1 / 16, True)
        expected = torchvision.ops.roi_pool(features, rois, size, 1 / 16)
        assert torch.equal(pooled.cpu().float().permute(0, 3, 1, 2), expected)
        assert torch.equal(argmax.cpu(), POOL_OPERATOR.plain(features, rois, size, 1 / 16, True)[1])


def check_selection(device, box_count):
    select.OPERATOR.load_checked_kernel('.cuda.select', torch.device(device), torch.float32)
    for num, iou_thr, with_options in itertools.product((3, box_count), (0.7, select.NO_SUPPRESSION), (False, True)):
        # Scaling a coarse grid gives many IoUs that are 0.7 up to rounding.
        corners = torch.randint(0, 2, (2, box_count, 2))
        boxes = (
            torch.cat([corners, corners + torch.randint(0, 11, corners.shape)], 2)
            * torch.tensor([1, 1.6])[:, None, None]
        )
        scores = torch.randint(0, 9, (2, box_count)).float()
        scores[scores == 0], scores[0, 5] = -torch.inf, torch.nan
        labels = torch.randint(0, 3, scores.shape)
        args = boxes, scores, num, iou_thr, *((labels, labels == 0, 2) if with_options else (None, None, 0))
        actual = select_kernels.select_boxes(*(a.to(device) if isinstance(a, torch.Tensor) else a for a in args))
        assert torch.equal(actual.cpu(), select.OPERATOR.plain(*args))


if __name__ == '__main__':
    torch.manual_seed(0)
    select_kernels.BLOCK = 16  # so that a small input spans several blocks
    check_pooling('cpu', 3)
    check_selection('cpu', 36)
    print('equal')
