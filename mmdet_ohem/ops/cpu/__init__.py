"""CPU tuning. ``tune_for_cpu`` is the entry point; numba loads when a tuned layer first runs."""

from .layers import tune_for_cpu

__all__ = ['tune_for_cpu']
