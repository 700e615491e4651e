"""The fully connected head of Fast R-CNN."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ..compat.autocast import disable_autocast


@MODELS.register_module()
class FCBBoxHead(BBoxHead):
    """fc6 and fc7 with ReLU and dropout, then the classifier and the regressor.

    The first layer reads pooled features in row, column, channel order, which is how they lie in memory.
    ``norm`` standardizes each RoI's pooled features and hidden units, with no weights or statistics to keep; a head
    that starts from nothing then learns several times sooner. Other arguments are those of mmdet's ``BBoxHead``.
    """

    def __init__(
        self,
        in_channels: int = 512,
        roi_feat_size: int = 7,
        fc_channels: Sequence[int] = (4096, 4096),
        dropout: float = 0.5,
        norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels=fc_channels[-1], roi_feat_size=1, **kwargs)
        self.in_channels, self.roi_feat_size, self.dropout = in_channels, (roi_feat_size, roi_feat_size), dropout
        self.norm = norm
        self.fcs = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([in_channels * roi_feat_size**2, *fc_channels]))

    def _standardize(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[1:]) if self.norm else x

    def features(self, pooled: Tensor) -> Tensor:
        """Return the last hidden layer for (R, C, S, S) features."""
        x = self._standardize(pooled.permute(0, 2, 3, 1).flatten(1))
        for fc in self.fcs:
            x = functional.dropout(self._standardize(fc(x)).relu_(), self.dropout, self.training)
        return x

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits and box deltas, in fp32: bf16's three digits would tie many losses and scores."""
        x = self.features(pooled).float()
        with disable_autocast(x.device):
            return self.fc_cls(x), self.fc_reg(x)
