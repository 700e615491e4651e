import pytest
import torch
from torch.testing import assert_close

from mmdet_ohem.experiments.benchmark.measure import OperatorTrace
from mmdet_ohem.models import ResNetTrunk, VGGMTrunk, VGGTrunk
from mmdet_ohem.ops.cuda.convolution import BucketedConvolutions


@pytest.mark.parametrize('build_backbone', [lambda: VGGTrunk([8, 8, 'pool', 8, 'pool', 8]), VGGMTrunk, ResNetTrunk])
@torch.no_grad()
def test_bucketed_convolutions_give_the_unpadded_result(build_backbone, device):
    backbone, images = build_backbone().to(device).eval(), torch.randn(1, 3, 131, 149, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        [expected] = backbone(images)
        with BucketedConvolutions():
            [actual] = backbone(images)
    assert_close(actual, expected, atol=1e-4 * expected.max().item(), rtol=0)


@torch.no_grad()
def test_image_sizes_of_one_bucket_share_their_convolution_shapes():
    backbone, shapes = VGGTrunk().to('meta'), set()
    for width in range(801, 833, 5):
        with OperatorTrace() as trace, BucketedConvolutions():
            backbone(torch.empty(1, 3, 600, width, device='meta'))
        shapes.add(tuple(outputs[0] for name, outputs in trace.operators if 'convolution' in name))
    assert [len(convolutions) for convolutions in shapes] == [13]
