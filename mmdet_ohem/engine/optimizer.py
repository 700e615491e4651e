"""Optimizers in as few kernel launches as they can take."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from mmdet.registry import OPTIMIZERS
from torch import Tensor
from torch.optim.sgd import sgd

from ..compat.optimizers import FASTEST_KERNEL
from ..utils.errors import UserError

_SETTINGS = 'lr', 'momentum', 'weight_decay', 'dampening', 'nesterov', 'maximize', *FASTEST_KERNEL


def _match_strides(parameter: Tensor, tensor: Tensor) -> Tensor:
    return tensor if tensor.stride() == parameter.stride() else torch.empty_like(parameter).copy_(tensor)


def _view_flat(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.numel(),), (1,))


class _Fused(torch.optim.Optimizer):
    """mmengine makes one group for each parameter; those with equal settings are joined again."""

    def __init__(self, params: Iterable[Any], lr: float, **options: Any) -> None:
        groups: dict[tuple, dict] = {}
        for group in params:
            group = group if isinstance(group, dict) else {'params': [group]}
            settings = {key: value for key, value in group.items() if key != 'params'}
            if trained := [parameter for parameter in group['params'] if parameter.requires_grad]:
                groups.setdefault(tuple(sorted(settings.items())), {**settings, 'params': []})['params'] += trained
        super().__init__(list(groups.values()), **{'lr': lr, **FASTEST_KERNEL, **options})

    def load_state_dict(self, state_dict: dict) -> None:
        """Load the state. A fused kernel walks through memory, and other hardware may have laid it out otherwise."""
        super().load_state_dict(state_dict)
        for weight, state in self.state.items():
            state.update({k: _match_strides(weight, v) for k, v in state.items() if v is not None and v.ndim > 1})


@OPTIMIZERS.register_module()
class FusedAdamW(_Fused, torch.optim.AdamW):
    """Fused AdamW."""


@OPTIMIZERS.register_module()
class FusedSGD(_Fused, torch.optim.SGD):
    """Fused SGD."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights, through flat views: the CPU's kernel would copy each gradient that is not contiguous."""
        with torch.enable_grad():
            loss = closure() if closure else None
        scaling = {key: getattr(self, key) for key in ('grad_scale', 'found_inf') if hasattr(self, key)}  # under AMP
        for group in self.param_groups:
            weights = [weight for weight in group['params'] if weight.grad is not None]
            momenta: list[Any] = [None] * len(weights)
            for index, weight in enumerate(weights if group['momentum'] else ()):
                if 'momentum_buffer' not in self.state[weight]:
                    if group['dampening']:  # torch spares the first step from it, and a buffer of zeros would not
                        raise UserError("FusedSGD has no dampening; set optim_wrapper.optimizer.type='SGD'")
                    self.state[weight]['momentum_buffer'] = torch.zeros_like(weight)
                momenta[index] = _view_flat(self.state[weight]['momentum_buffer'])
            grads = [_view_flat(_match_strides(weight, weight.grad)) for weight in weights]
            settings = {key: group[key] for key in _SETTINGS}
            sgd([_view_flat(weight) for weight in weights], grads, momenta, **settings, **scaling)
        return loss
