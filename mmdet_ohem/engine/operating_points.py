"""Logging and saving the operating points of a test, or of a run's last validation."""

import json
from pathlib import Path
from typing import Any

from mmengine.runner import TestLoop

from ..data.annotations.splits import count_packed
from ..data.wrappers import collect_digests, find_own_datasets
from ..evaluation.matching import Matches
from ..evaluation.metrics import MatchCollector
from ..evaluation.operating_points import compute_operating_points, format_operating_points
from ..utils.files import write_text
from .checkpoints.thresholds import describe_test_settings, save_operating_points


def record_operating_points(runner: Any, loop: Any, checkpoint: Path | None, trained_digests: str | None) -> None:
    """Make the next run of ``loop`` log its operating points, save them, and set ``runner.matches``."""
    dataset = loop.dataloader.dataset
    own, digests = find_own_datasets(dataset), collect_digests(dataset)

    def save_points(matches: Matches) -> None:
        runner.matches = matches
        summary = compute_operating_points(matches) | dict(
            data=str(getattr(own[0] if own else dataset, 'data_root', '') or Path(matches.image_paths[0]).parent),
            trained_images=count_packed(digests, trained_digests or ''),
            is_test_split=any((part.split or '').rpartition('/')[2].startswith('test') for part in own),
            test_settings=describe_test_settings(getattr(runner.detector, 'test_cfg', None)),
        )
        path = Path(runner.log_dir, 'operating_points.json')
        write_text(path, json.dumps(summary))
        table = f'\n{format_operating_points(summary)}' if isinstance(loop, TestLoop) else ''
        runner.logger.info(f'Operating points at IoU 0.5: {path}{table}')
        if checkpoint:
            runner.logger.info(save_operating_points(checkpoint, summary))

    if hasattr(loop.evaluator, 'metrics') and hasattr(dataset, 'get_data_info'):
        metrics = [metric for metric in loop.evaluator.metrics if not isinstance(metric, MatchCollector)]
        loop.evaluator.metrics = [*metrics, MatchCollector(dataset, save_points)]
