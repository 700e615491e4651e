"""RoIPool on one feature map."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from ..ops import roi_pool


@MODELS.register_module()
class RoIPoolExtractor(nn.Module):
    """Caffe's RoIPool. Unlike the upstream extractor it keeps boxes in fp32, and it runs on the CPU."""

    num_inputs = 1

    def __init__(self, output_size: int = 7, stride: int = 16) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, 1 / stride

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        """Return (R, C, S, S) features for (R, 5) RoIs."""
        return roi_pool(feats[0], rois, self.output_size, self.spatial_scale)
