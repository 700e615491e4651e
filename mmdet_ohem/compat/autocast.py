"""Weight casts under autocast.

Autocast keeps each weight's cast until its region ends. If a ``no_grad`` pass
comes first, torch 2.1 keeps a cast with no graph, and the real pass silently
gives that weight no gradient (pytorch issues 65766 and 112583).
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn


def is_autocast_on(device: torch.device) -> bool:
    """Say whether autocast is on for a device. torch 2.1 has one function a device."""
    try:
        return torch.is_autocast_enabled(device.type)
    except RuntimeError:  # the device has no autocast
        return False
    except TypeError:
        return torch.is_autocast_cpu_enabled() if device.type == 'cpu' else torch.is_autocast_enabled()


def disable_autocast(device: torch.device) -> AbstractContextManager:
    """Return a context without autocast. ``torch.autocast`` itself rejects devices that lack it, even to disable it."""
    return torch.autocast(device.type, enabled=False) if is_autocast_on(device) else nullcontext()


def cast_weights_with_graph(module: nn.Module, device: torch.device) -> None:
    """Fill autocast's cache while gradients are on, so that scoring and training share one cast a step."""
    if is_autocast_on(device):
        for weight in module.parameters():
            if weight.requires_grad and weight.ndim and weight.dtype == torch.float32:
                torch.matmul(weight, weight.new_empty(weight.shape[-1], 0))  # no arithmetic, only the cast


def has_amx() -> bool:
    """Say whether the CPU has a matrix unit for bf16. torch 2.1 has no such checks."""
    return getattr(torch.cpu, '_is_amx_tile_supported', bool)()


def has_native_bf16(device: torch.device) -> bool:
    """Say whether bf16 is done in hardware. Emulated, it is far slower than fp32."""
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != 'cpu':
        return False
    return has_amx() or getattr(torch.cpu, '_is_avx512_bf16_supported', bool)()


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Say whether a model's ``precision`` means bf16 on a device."""
    return precision == 'bf16' or (precision == 'auto' and has_native_bf16(device))
