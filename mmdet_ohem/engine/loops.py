"""Training loops that resume at once and exactly.

Each step seeds its RNGs from (seed, rank, step), so checkpoints need no RNG
state. Batches already seen are skipped as bare
indices, with no image loaded.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from mmdet.registry import LOOPS
from mmengine.device import get_device
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from torch.utils.data import DataLoader, Dataset

from ..compat.runner import has_seed_per_rank
from ..models.detector import TunedFastRCNN


def _reseed(key: Sequence[int], seeds_device: bool) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - the generator that mmdet's transforms use
    torch.default_generator.manual_seed(seed)
    if seeds_device and get_device() != 'cpu':  # torch.manual_seed takes a stack trace for each absent backend
        (torch.cuda.manual_seed if get_device() == 'cuda' else torch.manual_seed)(seed)


class _SeededDataset(Dataset):
    """Takes (index, seed key) pairs, so that augmentation does not depend on the worker that loads a sample."""

    def __init__(self, dataset: Any) -> None:
        self.wrapped = dataset

    def __getattr__(self, name: str) -> Any:
        if name == 'wrapped' or name.startswith('__'):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __len__(self) -> int:
        return len(self.wrapped)

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, tuple):
            item, key = item
            _reseed(key, seeds_device=False)
        return self.wrapped[item]


class _SeededBatches:
    """Adds a seed key to each index of a batch sampler."""

    def __init__(self, batches: Any) -> None:
        self.batches, self.sampler = batches, getattr(batches, 'sampler', None)
        self.run: tuple[int, ...] = (0, 0)
        self.first_step = self.skip = 0

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[tuple]]:
        skip, self.skip = self.skip, 0
        for step, batch in enumerate(islice(self.batches, skip, None), self.first_step):
            yield [(index, (*self.run, step, position)) for position, index in enumerate(batch, 1)]


def _build_seeded_loader(runner: Any, config: DataLoader | dict) -> DataLoader:
    loader = runner.build_dataloader(config, seed=runner.seed, diff_rank_seed=has_seed_per_rank(runner))
    kept = (
        'num_workers',
        'collate_fn',
        'pin_memory',
        'timeout',
        'worker_init_fn',
        'prefetch_factor',
        'persistent_workers',
    )
    options = {name: getattr(loader, name) for name in kept}
    options['batch_sampler'] = _SeededBatches(loader.batch_sampler)
    options['pin_memory'] &= get_device() == 'cuda'
    detector = getattr(runner.model, 'module', runner.model)
    if isinstance(detector, TunedFastRCNN) and isinstance(config, dict) and 'collate_fn' not in config:
        if settings := detector.find_unsupported_settings():
            runner.logger.info(f'Training image by image, which is slower on a GPU, because of {", ".join(settings)}.')
        else:
            options['collate_fn'] = detector.data_preprocessor.get_collate_function()
    return DataLoader(_SeededDataset(loader.dataset), **options)


def _seek_batches(loop: Any, skip: int) -> None:
    """Point the batches at the loop's step. The seed is read now, for resuming may have changed it."""
    batches, runner = loop.dataloader.batch_sampler, loop.runner
    batches.run, batches.first_step, batches.skip = (runner.seed, runner.rank), loop.iter, skip


@LOOPS.register_module()
class ExactEpochLoop(EpochBasedTrainLoop):
    """mmengine's epoch loop, with seeded steps."""

    def __init__(self, runner: Any, dataloader: DataLoader | dict, **kwargs: Any) -> None:
        super().__init__(runner, _build_seeded_loader(runner, dataloader), **kwargs)

    def run_epoch(self) -> None:
        """Run one epoch."""
        _seek_batches(self, skip=0)
        super().run_epoch()

    def run_iter(self, idx: int, data_batch: Sequence[dict]) -> None:
        """Run one step."""
        _reseed((self.runner.seed, self.runner.rank, self.iter), seeds_device=True)
        super().run_iter(idx, data_batch)


@dataclass
class _ImageShapes:
    """The part of a dataset that samplers read."""

    get_data_info: Callable[[int], dict]
    length: int

    def __len__(self) -> int:
        return self.length


class _DeferredBatches:
    """Starts the loader at the first real request: mmengine asks once for every step already done, to discard it."""

    def __init__(self, loop: Any) -> None:
        self.discard = loop.iter
        self.batches = self._iterate_batches(loop)

    @staticmethod
    def _iterate_batches(loop: Any) -> Iterator:
        sampler = loop.dataloader.batch_sampler.sampler
        if hasattr(sampler, 'dataset'):  # grouping by shape would unpack the annotations of every index skipped
            dataset = sampler.dataset
            shape = cache(lambda i: {key: dataset.get_data_info(i)[key] for key in ('width', 'height')})
            sampler.dataset = _ImageShapes(shape, len(dataset))
        endless = type(sampler).__name__ == 'InfiniteSampler'
        while True:
            epoch, skip = (0, loop.iter) if endless else divmod(loop.iter, len(loop.dataloader))
            if hasattr(sampler, 'set_epoch'):
                sampler.set_epoch(epoch)
            _seek_batches(loop, skip)
            yield from loop.dataloader

    def skip_iter(self, count: int) -> None:
        """Discard batches as the fork of mmengine asks for it."""
        self.discard -= count

    def __next__(self) -> Any:
        self.discard -= 1
        return None if self.discard >= 0 else next(self.batches)


@LOOPS.register_module()
class ExactIterLoop(IterBasedTrainLoop):
    """mmengine's iteration loop, with seeded steps and a quick start."""

    def __init__(self, runner: Any, dataloader: DataLoader | dict, **kwargs: Any) -> None:
        loader = _build_seeded_loader(runner, dataloader)
        # The base class starts iterating at once, before the step to resume from is known.
        super().__init__(runner, DataLoader(loader.dataset), **kwargs)
        self.dataloader = loader

    def run(self) -> Any:
        """Train to the last step."""
        self.dataloader_iterator = _DeferredBatches(self)
        return super().run()

    def run_iter(self, data_batch: Sequence[dict]) -> None:
        """Run one step."""
        _reseed((self.runner.seed, self.runner.rank, self.iter), seeds_device=True)
        super().run_iter(data_batch)
