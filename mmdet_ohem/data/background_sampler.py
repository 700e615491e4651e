"""Mixing background images into the labelled ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from ..utils.errors import UserError


@DATA_SAMPLERS.register_module()
class BackgroundMixSampler(Sampler):
    """Each epoch has every labelled image, and at most ``ratio`` background images per labelled one.

    The epochs take consecutive parts of one permutation of the background images, so all are drawn equally often.
    """

    def __init__(self, dataset: Any, ratio: float = 1.0, seed: int | None = None) -> None:
        if not ratio > 0:
            raise UserError(f'BackgroundMixSampler: ratio must be positive, got {ratio}')
        self.dataset, self.epoch = dataset, 0
        self.seed = sync_random_seed() if seed is None else seed
        self.rank, self.world_size = get_dist_info()
        is_background = np.array([dataset.get_data_info(i).get('is_background', False) for i in range(len(dataset))])
        self.labelled_indices = np.flatnonzero(~is_background)
        self.background_indices = np.random.default_rng(self.seed).permutation(np.flatnonzero(is_background))
        self.background_count = min(len(self.background_indices), max(1, round(ratio * len(self.labelled_indices))))

    def __len__(self) -> int:
        return -(-(len(self.labelled_indices) + self.background_count) // self.world_size)

    def __iter__(self) -> Iterator[int]:
        positions = np.arange(self.background_count) + self.epoch * self.background_count
        indices = np.concatenate([self.labelled_indices, self.background_indices.take(positions, mode='wrap')])
        order = np.random.default_rng([self.seed, self.epoch]).permutation(indices)
        return iter(np.resize(order, len(self) * self.world_size)[self.rank :: self.world_size].tolist())

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch that the next iteration yields."""
        self.epoch = epoch
