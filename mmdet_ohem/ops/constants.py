"""Small tensors from Python numbers, without blocking the host."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def copy_to_device(values: Sequence, device: torch.device) -> Tensor:
    """Return ``values`` as an fp32 tensor. ``torch.tensor(values, device=device)`` would wait for the device."""
    return torch.tensor(values, dtype=torch.float32).to(device, non_blocking=device.type == 'cuda')  # unsafe on MPS


def mask_values(keep: Tensor, values: Tensor, fill_value: float) -> Tensor:
    """Return ``torch.where(keep, values, fill_value)`` for fp32 ``values``, in one kernel launch instead of two."""
    return torch.where(keep, values, get_constant((fill_value,), values.device))


@cache
def get_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return a shared, read-only tensor. It is never freed, so a CUDA graph may refer to it."""
    with torch.inference_mode(False):
        return copy_to_device(values, device)
