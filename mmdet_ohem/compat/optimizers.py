"""SGD and AdamW have had fused kernels for both CPU and CUDA only since torch 2.4."""

import torch
from mmengine.utils import digit_version

FASTEST_KERNEL = {'fused': True} if digit_version(torch.__version__) >= digit_version('2.4.0') else {'foreach': True}
