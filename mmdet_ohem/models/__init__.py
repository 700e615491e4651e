"""The sampler, and the parts of Fast R-CNN."""

from .assigner import FastRCNNAssigner
from .backbones import ResNetTrunk, VGGMTrunk, VGGTrunk
from .detector import TunedFastRCNN
from .extractor import RoIPoolExtractor
from .head import FCBBoxHead
from .preprocessor import PaddedBatchPreprocessor
from .roi_head import FastRCNNRoIHead
from .sampler import OHEMNMSSampler
from .weights import ImageNetWeights

__all__ = [
    'FCBBoxHead',
    'FastRCNNAssigner',
    'FastRCNNRoIHead',
    'ImageNetWeights',
    'OHEMNMSSampler',
    'PaddedBatchPreprocessor',
    'ResNetTrunk',
    'RoIPoolExtractor',
    'TunedFastRCNN',
    'VGGMTrunk',
    'VGGTrunk',
]
