"""mmengine's ``CheckpointHook`` deletes the old checkpoint before it writes the new one, in private methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.hooks import CheckpointHook


class _DeferredRemovalBackend:
    """A file backend that records the paths passed to ``remove``."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.pending_deletions: list[str] = []

    def remove(self, path: str) -> None:
        self.pending_deletions.append(path)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)


class DeferredRemovalHook(CheckpointHook):
    """Deletes an old checkpoint only after the new one is complete."""

    file_backend: Any

    def collect_meta(self, runner: Any) -> dict:
        """Return additional entries of a periodic checkpoint's ``meta``. It is called on every rank."""
        return {}

    @contextmanager
    def _defer_removal(self) -> Iterator[None]:
        deferred = self.file_backend = _DeferredRemovalBackend(self.file_backend)
        try:
            yield
        finally:
            self.file_backend = deferred.backend
        for path in deferred.pending_deletions:
            deferred.backend.remove(path)

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict) -> None:
        meta = meta | self.collect_meta(runner)
        with self._defer_removal():
            super()._save_checkpoint_with_step(runner, step, meta)

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        with self._defer_removal():
            super()._save_best_checkpoint(runner, metrics)
