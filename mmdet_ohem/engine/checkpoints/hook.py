"""Checkpoint rotation that never leaves a run without one."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object

from ...compat.checkpoint_hook import DeferredRemovalHook
from ...compat.runner import is_resuming
from ...models.sampler import find_ohem_samplers


@HOOKS.register_module()
class SafeCheckpointHook(DeferredRemovalHook):
    """mmengine's hook, with deferred deletion of old checkpoints. It also saves the screening state."""

    def collect_meta(self, runner: Any) -> dict:
        """Flush the buffered logs, and gather each rank's screening state."""
        runner.call_hook('flush_buffers')  # a non-finite loss raises here, before it can replace a good checkpoint
        states = [sampler.screen.checkpoint() for sampler in find_ohem_samplers(runner.model) if sampler.screen]
        return {'screens': all_gather_object(states)} if states else {}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        """On resuming, give each rank's screens their state back."""
        by_rank = checkpoint.get('meta', {}).get('screens')
        if by_rank and is_resuming(runner):
            screens = [sampler.screen for sampler in find_ohem_samplers(runner.model) if sampler.screen]
            for screen, state in zip(screens, by_rank[runner.rank % len(by_rank)], strict=False):
                screen.restore(state)
