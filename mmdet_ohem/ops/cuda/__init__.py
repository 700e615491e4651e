"""Triton kernels, which ``ops.registry`` loads on first use, and cuDNN tuning."""
