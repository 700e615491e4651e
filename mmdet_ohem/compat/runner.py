"""Public names for the private parts of mmengine's ``Runner`` that a subclass needs."""

from typing import Any

from mmengine.runner import Runner


class ExposedRunner(Runner):
    """mmengine's runner, unchanged in behavior."""

    _timestamp: str

    @property
    def load_from(self) -> str | None:
        """The checkpoint to load or to resume from."""
        return self._load_from

    @property
    def test_loader_cfg(self) -> Any:
        """The test loader's config, which is not built before testing starts."""
        return self._test_dataloader

    def get_created_log_dir(self) -> str | None:
        """Return the log directory or None, also while the constructor is running."""
        return getattr(self, '_log_dir', None)

    def set_timestamp(self, timestamp: str) -> None:
        """Set the name of the log directory, before it is created."""
        self._timestamp = timestamp

    def mark_loaded(self) -> None:
        """Record that a checkpoint is loaded, so that ``load_or_resume`` does nothing."""
        self._has_loaded = True

    def prepare_weight_init(self) -> bool:
        """Return whether the model's weights are to be initialized. Subclasses may override this."""
        return True

    def _init_model_weights(self) -> None:
        if self.prepare_weight_init():
            super()._init_model_weights()


def is_resuming(runner: Any) -> bool:
    """Return whether ``runner`` resumes from its checkpoint."""
    return runner._resume


def has_seed_per_rank(runner: Any) -> bool:
    """Return the ``randomness.diff_rank_seed`` setting."""
    return runner._randomness_cfg.get('diff_rank_seed', False)
