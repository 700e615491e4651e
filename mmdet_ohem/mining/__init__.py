"""The paper's algorithm, as functions on padded tensors. No shape depends on a tensor's values.

Shapes: N images, R boxes per image, G annotations per image, K selected RoIs per image, C classes.
"""

from .batch import RoIBatch, pad_rois
from .losses import average_losses, compute_roi_losses, select_class_deltas
from .selection import SamplingStrategy, add_random_rois, select_random_rois, select_rois
from .targets import RoITargets, assign_targets, match_rois

__all__ = [
    'RoIBatch',
    'RoITargets',
    'SamplingStrategy',
    'add_random_rois',
    'assign_targets',
    'average_losses',
    'compute_roi_losses',
    'match_rois',
    'pad_rois',
    'select_class_deltas',
    'select_random_rois',
    'select_rois',
]
