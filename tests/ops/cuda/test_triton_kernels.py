import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from helpers import ROOT, run

triton = pytest.importorskip('triton')
CHECKS = Path(__file__).with_name('check_triton_kernels.py')


@pytest.mark.slow
def test_kernels_equal_their_oracles_in_the_interpreter():
    assert run(sys.executable, CHECKS, env=dict(TRITON_INTERPRET='1', PYTHONPATH=str(ROOT))).stdout.endswith('equal\n')


@pytest.mark.cuda
def test_kernels_equal_their_oracles_on_a_gpu():
    checks = runpy.run_path(str(CHECKS))
    checks['check_pooling']('cuda', 500)
    checks['check_selection']('cuda', 2500)


@pytest.mark.slow
@pytest.mark.parametrize('capability', [75, 80, 90])
def test_kernels_compile_with_the_arguments_of_real_calls(capability, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from mmdet_ohem.ops.cuda import roi_pool, select

    driver = Mock(get_current_device=lambda: capability, get_current_target=lambda: GPUTarget('cuda', capability, 32))
    monkeypatch.setattr(triton.runtime.driver, '_active', driver)
    compiled = []
    for kernel in (roi_pool.pool_kernel, select.select_kernel):

        def compile_only(*args, run=kernel.run, **kwargs):
            compiled.append(run(*args, **kwargs | {'warmup': True}))

        monkeypatch.setattr(kernel, 'run', compile_only)
    for dtype, with_argmax in ((torch.float32, True), (torch.float16, False), (torch.bfloat16, True)):
        roi_pool.pool_rois(torch.zeros(1, 512, 4, 4, dtype=dtype), torch.zeros(1, 5), 7, 1 / 16, with_argmax)
    labels = torch.zeros(1, 9, dtype=torch.long)
    for options in ((None, None, 0), (labels, labels == 0, 1)):
        select.select_boxes(torch.zeros(1, 9, 4), torch.zeros(1, 9), 1, 0.7, *options)
    assert len(compiled) == 5 and compiled[3] is compiled[4]
    assert all(f'.target sm_{capability}' in kernel.asm['ptx'] and kernel.asm['cubin'] for kernel in compiled)
    assert 'fma.' not in compiled[3].asm['ptx']  # it would round the IoU differently from the plain implementation
