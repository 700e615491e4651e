"""mmengine's runner, built from this package's components."""

import uuid
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from mmdet.registry import VISUALIZERS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import broadcast_object_list, is_distributed
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from ..compat.configs import convert_lazy_config, get_type_name
from ..compat.distributed import start_cpu_group
from ..compat.runner import ExposedRunner
from ..data.wrappers import validate_wrappers
from ..models.tuning import tune_layers
from ..utils.memory import reuse_freed_memory
from .console import hide_details_from_console

_EXACT_LOOPS = {'IterBasedTrainLoop': 'ExactIterLoop', 'EpochBasedTrainLoop': 'ExactEpochLoop'}
_HOOK_REPLACEMENTS = {'CheckpointHook': 'SafeCheckpointHook', 'RuntimeInfoHook': 'BufferedRuntimeInfoHook'}
_TIMESTAMP_FORMAT = '%Y%m%d_%H%M%S'


class BaseRunner(ExposedRunner):
    """Adds seeded loops, buffered logging, DDP on the CPU, and a log directory, logger and visualizer of its own."""

    @classmethod
    def from_cfg(cls, cfg: Any) -> 'BaseRunner':
        """Build the runner from a config in either syntax."""
        return super().from_cfg(convert_lazy_config(cfg) if isinstance(cfg, Config) else cfg)

    @property
    def detector(self) -> Any:
        """The model, without its DDP wrapper."""
        return getattr(self.model, 'module', self.model)

    def setup_env(self, env_cfg: dict) -> None:
        """Set up the process, on gloo if there is no GPU, with a log directory that no other run has."""
        if get_device() == 'cpu':
            reuse_freed_memory()
            if self.distributed and not is_distributed():
                start_cpu_group(self.launcher)
        super().setup_env(env_cfg)
        start_time = datetime.strptime(self.timestamp, _TIMESTAMP_FORMAT)
        while not self.rank:
            try:
                Path(self.work_dir, start_time.strftime(_TIMESTAMP_FORMAT)).mkdir()
                break
            except FileExistsError:
                start_time += timedelta(seconds=1)
        broadcast_object_list(timestamps := [start_time.strftime(_TIMESTAMP_FORMAT)])
        self.set_timestamp(timestamps[0])

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """Build a logger of this run's own, which prints only progress and results."""
        logger = super().build_logger(*args, **{'name': f'{self.experiment_name}_{uuid.uuid4().hex[:8]}', **kwargs})
        hide_details_from_console(logger)
        return logger

    def build_message_hub(self, message_hub: dict | None = None) -> Any:
        """Build a hub of this run's own. Two runs that start in one second would share the checkpoint history."""
        return super().build_message_hub(message_hub or dict(name=self.logger.instance_name))

    def build_visualizer(self, visualizer: Any = None) -> Any:
        """Build a visualizer of this run's own. mmengine would reuse an earlier run's, and log into its directory."""
        if isinstance(visualizer, dict) and 'name' in visualizer:
            kind = VISUALIZERS.get(visualizer.get('type', 'Visualizer'))
            if kind is not None and kind.check_instance_created(visualizer['name']):
                visualizer = {**visualizer, 'name': f'{visualizer["name"]}_{uuid.uuid4().hex[:8]}'}
        return super().build_visualizer(visualizer)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        """Move the model to its device and wrap it for DDP."""
        tune_layers(model)  # for a built-in backbone in an upstream detector
        if self.distributed and get_device() == 'cpu' and model_wrapper_cfg is None:
            unused = self.cfg.get('find_unused_parameters', False)
            return MMDistributedDataParallel(
                revert_sync_batchnorm(model), broadcast_buffers=False, find_unused_parameters=unused
            )
        return super().wrap_model(model_wrapper_cfg, model)

    @staticmethod
    def build_dataloader(*args: Any, **kwargs: Any) -> Any:
        """Build a loader, and check its datasets together."""
        loader = Runner.build_dataloader(*args, **kwargs)
        validate_wrappers(loader.dataset)
        return loader

    def build_train_loop(self, loop: Any) -> Any:
        """Build the loop, with the seeded ones instead of mmengine's two."""
        if isinstance(loop, dict):
            loop = dict(loop)
            if 'type' not in loop:
                loop['type'] = 'EpochBasedTrainLoop' if loop.pop('by_epoch') else 'IterBasedTrainLoop'
            loop['type'] = _EXACT_LOOPS.get(get_type_name(loop), loop['type'])
        return super().build_train_loop(loop)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        """Register a hook, with replacements for mmengine's checkpoint and runtime information hooks."""
        if get_type_name(hook) in _HOOK_REPLACEMENTS:
            hook = {**hook, 'type': _HOOK_REPLACEMENTS[get_type_name(hook)]}
        super().register_hook(hook, priority)
