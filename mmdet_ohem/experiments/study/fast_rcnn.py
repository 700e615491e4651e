"""Running the study. Each run keeps its metrics in its directory, so a study that was stopped goes on where it was."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...analysis.mining_log import read_log
from ...analysis.training_label_errors import rank_candidates
from ...apis.config import LOADERS, load_config
from ...apis.data_config import use_data
from ...apis.mean_loss import compute_mean_losses
from ...apis.resumable_run import ResumableRun
from ...apis.schedule import set_steps
from ...engine.run_directory import find_checkpoints
from .deletion import count_matched_deletions
from .settings import StudySettings
from .table import read_rows, record
from .variants import VARIANTS, Variant

_TOP_CANDIDATE_COUNT = 100
_MEAN_LOSS_IMAGES = 200


def _count_deleted_boxes(runner: Any) -> dict:
    top = rank_candidates(read_log(runner.work_dir))[:_TOP_CANDIDATE_COUNT]
    return dict(suspects=len(top), deleted=count_matched_deletions(top, runner.train_dataloader.dataset.deleted))


class Study(StudySettings):
    """The comparison of sampling strategies in Fast R-CNN."""

    def run(self, variants: Sequence[str] | None, seeds: Sequence[int] | None, out: Path | None) -> Iterator[dict]:
        """Yield each run's metrics, and record them in ``out``. Every variant has its first seed before any a second."""
        out = out or self.work_dir / 'voc07.csv'
        read_rows(out)  # a wrong file is rejected now, not after hours
        variants = variants or [name for name, variant in VARIANTS.items() if variant.is_default]
        runs = [(name, seed) for name in variants for seed in seeds or VARIANTS[name].seeds]
        for name, seed in sorted(runs, key=lambda run: run[1]):
            yield self._run_variant(name, seed, out)

    def _get_run_name(self, variant: str) -> str:
        return variant + (f'_{self.steps}_steps' if self.steps else '') + ('_val' if self.val else '')

    def _build_config(self, variant: Variant, seed: int) -> Config:
        options = {**variant.options, 'randomness.seed': seed, **(self.cfg_options or {})}
        cfg = load_config(variant.config, options)
        if self.val:
            for loader, split in zip(LOADERS, ('train', 'val', 'val'), strict=True):
                cfg[loader].dataset.split = f'VOC2007/{split}'
        if self.data:
            use_data(cfg, self.data)
        if self.steps:
            set_steps(cfg, self.steps)
        if variant.deleted_fraction:
            cfg.train_dataloader.dataset.update(type='DeletedBoxesDataset', deleted_fraction=variant.deleted_fraction)
        cfg.val_dataloader = cfg.val_cfg = cfg.val_evaluator = None
        return cfg

    def _run_variant(self, name: str, seed: int, out: Path) -> dict:
        variant = VARIANTS[name]
        trained_name = variant.weights_of or name
        directory = self.work_dir / f'{self._get_run_name(trained_name)}_seed{seed}'
        run = ResumableRun(directory, self._build_config(VARIANTS[trained_name], seed), self.device)
        run.claim_directory()
        trained = run.train(_count_deleted_boxes) if variant.deleted_fraction else run.train()
        label, cfg = (
            self._get_run_name(name) + (f'_{self.images}_images' if self.images else ''),
            self._build_config(variant, seed),
        )
        if image_count := self.images or variant.images:
            cfg.test_dataloader.dataset.indices = image_count
        tested = run.test(label, cfg, multi_scale=variant.multi_scale, iterative=variant.iterative)
        percent = 100 * tested['pascal_voc/mAP']
        record(out, label, seed, percent, trained['minutes'])

        def measure_mean_loss() -> dict:
            checkpoint = list(find_checkpoints(directory))[-1]
            [(_, losses)] = compute_mean_losses(run.cfg, [checkpoint], _MEAN_LOSS_IMAGES, device=self.device)
            return dict(mean_loss=losses['loss'])

        metrics = dict(arm=label, seed=seed, mAP=percent, test_minutes=tested['test_minutes'], **trained)
        return metrics | run.compute_once('mean_loss', measure_mean_loss)  # last, because the row does not need it
