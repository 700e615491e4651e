"""Process groups without a GPU: mmengine assumes CUDA when it starts one."""

import atexit
import gc
import os
import subprocess

import torch.distributed
from mmengine.device import get_device
from mmengine.dist import init_dist

from ..utils.errors import UserError


def start_cpu_group(launcher: str) -> None:
    """Join the gloo group that torchrun or Slurm has described in the environment."""
    env = os.environ
    if launcher == 'slurm' and 'SLURM_PROCID' in env:
        env.update(RANK=env['SLURM_PROCID'], WORLD_SIZE=env['SLURM_NTASKS'], LOCAL_RANK=env.get('SLURM_LOCALID', '0'))
        env.setdefault('MASTER_PORT', '29500')
        if 'MASTER_ADDR' not in env:
            hosts = subprocess.check_output(['scontrol', 'show', 'hostname', env['SLURM_NODELIST']], text=True)
            env['MASTER_ADDR'] = hosts.split()[0]
    if 'RANK' not in env:
        raise UserError(f'--launcher {launcher} needs torchrun (tools/dist_train.sh) or srun to start the processes')
    torch.distributed.init_process_group('gloo')
    atexit.register(_leave_group)


def join_group(launcher: str, dist_cfg: dict) -> None:
    """Join the process group of a launcher other than 'none', without a runner."""
    if launcher == 'none' or torch.distributed.is_initialized():
        return
    if get_device() == 'cpu':
        start_cpu_group(launcher)
    else:
        init_dist(launcher, **{'backend': 'nccl', **dist_cfg})


def _leave_group() -> None:
    """Stop gloo's threads. One that frees a tensor once Python has begun to shut down aborts the process."""
    gc.collect()  # the threads end with the last reference to the group, and a finished runner's DDP holds one
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
