"""Buffers the logged losses on the device. mmengine's hook reads each of them on the host in every step."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from torch import Tensor

from ..data.collate import PaddedBatch
from ..models.roi_head import HARDEST_IMAGE_KEY
from ..utils.errors import NonFiniteLossError

_MAX_BUFFERED_STEPS = 1000


@HOOKS.register_module()
class BufferedRuntimeInfoHook(RuntimeInfoHook):
    """Flushes when the logger is due, before validation and before a checkpoint, and then checks for non-finite losses."""

    def __init__(self) -> None:
        self._steps: list[tuple[dict, list[dict]]] = []  # each step's scalars and its images' metainfo
        self._grad_norms: dict[str, Tensor] = {}

    def before_train(self, runner: Any) -> None:
        """Intercept the gradient norm, which mmengine would read on the host right after clipping."""
        super().before_train(runner)
        wrapper = runner.optim_wrapper
        if getattr(wrapper, 'clip_grad_kwargs', None):
            wrapper.clip_func = partial(self._clip_gradients, wrapper.clip_func, wrapper.grad_name)

    def _clip_gradients(self, clip: Callable, name: str, *args: Any, **kwargs: Any) -> None:
        if (norm := clip(*args, **kwargs)) is not None:
            self._grad_norms[name] = norm

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        """Buffer the step's scalars."""
        scalars, self._grad_norms = self._grad_norms | dict(outputs or {}), {}
        scalars = {key: value.detach() if isinstance(value, Tensor) else value for key, value in scalars.items()}
        self._steps.append((scalars, data_batch.metainfo if isinstance(data_batch, PaddedBatch) else []))
        intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
        if (
            any(self.every_n_inner_iters(batch_idx, interval) for interval in intervals)
            or self.end_of_epoch(runner.train_dataloader, batch_idx)
            or self.is_last_train_iter(runner)
            or len(self._steps) >= _MAX_BUFFERED_STEPS
        ):
            self.flush_buffers(runner)

    def before_val(self, runner: Any) -> None:
        """Flush, so that a diverged model is not evaluated."""
        self.flush_buffers(runner)
        super().before_val(runner)

    def after_train(self, runner: Any) -> None:
        """Flush the steps of a run that stopped early."""
        self.flush_buffers(runner)
        super().after_train(runner)

    def flush_buffers(self, runner: Any) -> None:
        """Send the scalars to the message hub. If any rank had a non-finite loss, all ranks raise."""
        if not self._steps:
            return
        steps, self._steps = self._steps, []
        tensors = [value for scalars, _ in steps for value in scalars.values() if isinstance(value, Tensor)]
        values = iter(
            torch.stack([tensor.to(tensors[0].device, torch.float32).reshape(()) for tensor in tensors]).tolist()
            if tensors
            else []
        )
        failures = []
        for step_index, (scalars, metainfo) in enumerate(steps):
            scalars = {key: next(values) if isinstance(value, Tensor) else value for key, value in scalars.items()}
            image_index = scalars.pop(HARDEST_IMAGE_KEY, None)
            if image_index is not None and not math.isfinite(scalars['loss']):
                failures.append((step_index, metainfo[int(image_index)].get('img_path', 'an image')))
            for key, value in scalars.items():
                runner.message_hub.update_scalar(f'train/{key}', value)
        if failures := [failure for own in all_gather_object(failures[:1]) for failure in own]:
            raise NonFiniteLossError(min(failures)[1])
