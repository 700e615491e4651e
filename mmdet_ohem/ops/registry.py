"""Registration of ``torch.ops.mmdet_ohem`` operators, and the check of each kernel on its first use."""

import logging
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library('mmdet_ohem', 'DEF')


class Operator:
    """An operator with a plain implementation for every device, and optional kernels.

    Args:
        schema: The signature in ``torch.library``'s syntax. The first argument is a tensor.
        plain: The reference implementation.
        infer_shapes: Returns empty outputs, for meta and fake tensors.
        kernels: By device type, a module of this package that has a function with the operator's name.
        make_samples: Given a dtype, yields the CPU arguments on which a kernel must equal ``plain`` exactly.
    """

    def __init__(
        self,
        schema: str,
        plain: Callable,
        infer_shapes: Callable,
        kernels: Mapping[str, str],
        make_samples: Callable[[torch.dtype], Iterable[tuple]],
    ) -> None:
        self.name = schema.partition('(')[0]
        self.plain, self.kernels, self.make_samples = plain, kernels, make_samples
        self.implementations: dict[tuple[torch.device, torch.dtype], Callable] = {}
        _LIBRARY.define(schema)
        _LIBRARY.impl(self.name, self._dispatch, 'CompositeExplicitAutograd')
        _LIBRARY.impl(self.name, infer_shapes, 'Meta')

    def _dispatch(self, first: Tensor, *args: Any) -> Any:
        return self.get_implementation(first.device, first.dtype)(first, *args)

    def get_implementation(self, device: torch.device, dtype: torch.dtype) -> Callable:
        """Return the device's kernel if it passes the check, and otherwise ``plain``."""
        if (device, dtype) not in self.implementations:
            implementation = self.plain
            if device.type in self.kernels:
                try:
                    implementation = self.load_checked_kernel(self.kernels[device.type], device, dtype)
                except Exception as error:  # compilers raise unrelated exception types
                    reason = ' '.join(f'{type(error).__name__}: {error}'.split())[:300]
                    logging.getLogger('mmdet_ohem').warning(
                        f'The {self.name} kernel is disabled for {dtype} on {device}; '
                        f'the slower plain implementation runs instead ({reason})'
                    )
            self.implementations[device, dtype] = implementation
        return self.implementations[device, dtype]

    def load_checked_kernel(self, module_name: str, device: torch.device, dtype: torch.dtype) -> Callable:
        """Import and return a kernel. Raise if it fails to compile or differs from ``plain`` on the samples."""
        kernel = getattr(import_module(module_name, __package__), self.name)
        for args in self.make_samples(dtype):
            actual = kernel(*(arg.to(device) if isinstance(arg, Tensor) else arg for arg in args))
            torch.testing.assert_close(actual, self.plain(*args), rtol=0, atol=0, check_device=False)
        return kernel
