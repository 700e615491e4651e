"""Every type that a config can name. mmdet's registries import this module on their first lookup."""

from .analysis.mining_hook import MiningLogHook
from .data.background_sampler import BackgroundMixSampler
from .data.dataset import AutoDetDataset
from .data.transforms import EnsureProposals, ProjectProposals
from .engine.checkpoints.hook import SafeCheckpointHook
from .engine.loops import ExactEpochLoop, ExactIterLoop
from .engine.optimizer import FusedAdamW, FusedSGD
from .engine.runner import OHEMRunner
from .engine.runtime_info_hook import BufferedRuntimeInfoHook
from .evaluation.metrics import VOCAP, CocoAP
from .models import (
    FastRCNNAssigner,
    FastRCNNRoIHead,
    FCBBoxHead,
    ImageNetWeights,
    OHEMNMSSampler,
    PaddedBatchPreprocessor,
    ResNetTrunk,
    RoIPoolExtractor,
    TunedFastRCNN,
    VGGMTrunk,
    VGGTrunk,
)

__all__ = [
    'VOCAP',
    'AutoDetDataset',
    'BackgroundMixSampler',
    'BufferedRuntimeInfoHook',
    'CocoAP',
    'EnsureProposals',
    'ExactEpochLoop',
    'ExactIterLoop',
    'FCBBoxHead',
    'FastRCNNAssigner',
    'FastRCNNRoIHead',
    'FusedAdamW',
    'FusedSGD',
    'ImageNetWeights',
    'MiningLogHook',
    'OHEMNMSSampler',
    'OHEMRunner',
    'PaddedBatchPreprocessor',
    'ProjectProposals',
    'ResNetTrunk',
    'RoIPoolExtractor',
    'SafeCheckpointHook',
    'TunedFastRCNN',
    'VGGMTrunk',
    'VGGTrunk',
]
