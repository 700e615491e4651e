"""The models and images that the Fast R-CNN suites share."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import DATASETS, MODELS, TRANSFORMS
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device

from ...compat.autocast import uses_bf16
from ...data.collate import PaddedBatch


@TRANSFORMS.register_module()
class FillProposals(BaseTransform):
    """Appends shifted copies of an image's proposals until there are ``count``."""

    def __init__(self, count: int) -> None:
        self.count = count

    def transform(self, results: dict) -> dict:
        """Replace ``proposals``."""
        boxes = np.resize(results['proposals'], (self.count, 4))
        copies = boxes[len(results['proposals']) :]
        copies += np.random.default_rng(0).uniform(-0.2, 0.2, copies.shape) * np.tile(copies[:, 2:] - copies[:, :2], 2)
        return results | {'proposals': boxes}


class Workload:
    """A config's weights and data, with the same number of proposals on every image.

    Args:
        cfg: A Fast R-CNN config with our sampler.
        proposal_count: Boxes per image.
        state: Weights to use instead of the config's initial ones.
    """

    def __init__(self, cfg: Config, proposal_count: int, state: dict | None) -> None:
        self.cfg, self.device = copy.deepcopy(cfg), torch.device(get_device())
        self.bf16 = uses_bf16(cfg.model.precision, self.device)
        self.cfg.optim_wrapper.optimizer.lr = 1e-9  # every variant keeps the same weights, and none diverges
        for loader in (self.cfg.train_dataloader, self.cfg.test_dataloader):
            first, *rest = loader.dataset.pipeline
            pipeline = [first, dict(type='FillProposals', count=proposal_count), *rest]
            loader.dataset.update(num_proposals=proposal_count, pipeline=pipeline)
        if state is None:
            model = MODELS.build(cfg.model)
            model.init_weights()
            state = model.state_dict()
        self.state = state

    def build_model(self, sampler: dict | None = None, **assigner: float) -> Any:
        """Build our detector, with another sampler if one is given."""
        cfg = copy.deepcopy(self.cfg.model)
        cfg.train_cfg.rcnn.sampler = sampler or cfg.train_cfg.rcnn.sampler
        cfg.train_cfg.rcnn.assigner.update(assigner)
        model = MODELS.build(cfg)
        model.load_state_dict(self.state)
        return model.to(self.device)

    def build_dataset(self, loader: str, image_count: int) -> Any:
        """Build a loader's dataset of at most ``image_count`` images."""
        return DATASETS.build({**self.cfg[loader].dataset, 'indices': image_count})

    def preload_batches(self, items: Sequence[dict], batch_size: int, collate: Callable = pseudo_collate) -> list:
        """Collate loaded images, and pin what torch's loader would pin."""
        batches = [collate(items[start : start + batch_size]) for start in range(0, len(items), batch_size)]
        if self.device.type != 'cuda':
            return batches
        return [
            batch.pin_memory()
            if isinstance(batch, PaddedBatch)
            else batch | {'inputs': [image.pin_memory() for image in batch['inputs']]}
            for batch in batches
        ]
