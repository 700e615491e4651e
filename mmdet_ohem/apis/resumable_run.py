"""A run that is trained and tested at most once, however often it is started. ``compare`` and ``study`` use it."""

import copy
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..analysis.mining_log import read_log, write_log
from ..data.wrappers import compute_dataset_fingerprint
from ..engine.run_directory import MINING_LOG_NAME, find_checkpoints, find_latest_checkpoint
from ..evaluation.matching import Matches
from ..utils.errors import UserError
from ..utils.files import write_text
from .testing import build_test_runner
from .training import train


@dataclass
class ResumableRun:
    """The run of ``cfg`` in ``directory``, which also holds each completed stage's result."""

    directory: Path
    cfg: Config
    device: str | None = None

    def claim_directory(self, inputs: str = '') -> None:
        """Record the settings and ``inputs``, a description of the data. Reject a directory that has others."""
        path, text = self.directory / 'settings.txt', f'{inputs}\n{self.cfg.pretty_text}'
        has_progress = find_latest_checkpoint(self.directory) is not None
        if has_progress and not (path.exists() and path.read_text(encoding='utf-8') == text):
            raise UserError(f'{self.directory} was run with other settings or data; pass another --work-dir')
        write_text(path, text)

    def compute_once(self, name: str, compute: Callable[[], dict]) -> dict:
        """Return the result of the stage ``name``, which is computed only if it is not saved."""
        path = self.directory / f'{name}.json'
        if not path.exists():
            write_text(path, json.dumps(compute()))
        return json.loads(path.read_bytes())

    def train(self, describe: Callable[[Any], dict] = lambda runner: {}) -> dict:
        """Train or resume. Returns ``minutes`` and the entries that ``describe`` makes of the runner."""

        def run_training() -> dict:
            start_step, start_time = max(find_checkpoints(self.directory).values(), default=0), time.monotonic()
            runner = train(self.cfg, work_dir=self.directory, resume='auto' if start_step else None, device=self.device)
            step = runner.epoch if 'max_epochs' in self.cfg.train_cfg else runner.iter
            return dict(minutes=(time.monotonic() - start_time) / 60 * step / max(step - start_step, 1)) | describe(
                runner
            )

        return self.compute_once('trained', run_training)

    def test(self, name: str = 'tested', cfg: Config | None = None, **options: Any) -> dict:
        """Test the last checkpoint. Returns the metrics and ``test_minutes``. A test without ``options`` is logged."""

        def run_test() -> dict:
            start_time = time.monotonic()
            runner = build_test_runner(
                copy.deepcopy(cfg or self.cfg),
                self.directory,
                work_dir=self.directory / 'test',
                device=self.device,
                **options,
            )
            metrics = {key: float(value) for key, value in runner.test().items() if not isinstance(value, str)}
            runner.matches.save(self.directory / f'{name}.npz')
            if not any(options.values()) and (self.directory / MINING_LOG_NAME).exists():
                log, fingerprint = read_log(self.directory), compute_dataset_fingerprint(runner.test_dataloader.dataset)
                evaluation = dict(step=log['curve'][-1]['step'], metrics=metrics, fingerprint=fingerprint)
                write_log(self.directory, log | {'evaluations': [evaluation]})
            return metrics | {'test_minutes': (time.monotonic() - start_time) / 60}

        return self.compute_once(name, run_test)

    def is_tested(self, name: str = 'tested') -> bool:
        """Return whether that test is complete."""
        return (self.directory / f'{name}.json').exists()

    def load_matches(self, name: str = 'tested') -> Matches:
        """Return the matched detections of a completed test."""
        return Matches.load(self.directory / f'{name}.npz')
