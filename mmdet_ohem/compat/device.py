"""Choosing the device. mmengine picks one at import and has no setting for it."""

import torch
from mmengine.device import utils as mmengine_device

from ..utils.errors import UserError

_DEFAULT_DEVICE = mmengine_device.get_device()


def select_device(name: str | None) -> None:
    """Make mmengine use 'cpu', 'cuda', 'cuda:N' or 'mps' in this process. None restores its own choice."""
    if name is None:
        mmengine_device.DEVICE = _DEFAULT_DEVICE
        return
    gpus = [f'cuda:{index}' for index in range(torch.cuda.device_count())]
    available = ['cpu', *['cuda'] * bool(gpus), *gpus, *['mps'] * torch.backends.mps.is_available()]
    if name not in available:
        raise UserError(f'--device {name} is not available; this machine has {", ".join(available)}')
    if name in gpus:
        torch.cuda.set_device(name)
    mmengine_device.DEVICE = torch.device(name).type
