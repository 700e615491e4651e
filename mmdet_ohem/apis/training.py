"""Training."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..compat.device import select_device
from . import config as configs
from .data_config import require_data
from .request import make_request, resolve_config


def train(
    config: str | Path | Config,
    *,
    work_dir: str | Path | None = None,
    data: str | Path | None = None,
    val_data: str | Path | None = None,
    background: str | Path | None = None,
    background_ratio: float | None = None,
    proposals: str | Path | None = None,
    weights: str | Path | None = None,
    weights_style: str | None = None,
    load_from: str | Path | None = None,
    steps: int | None = None,
    accumulate: int | None = None,
    resume: str | Path | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    cfg_options: dict | None = None,
    launcher: str = 'none',
    device: str | None = None,
) -> Any:
    """Train a detector and return its runner. Arguments are the flags of ``mmdet-ohem train``."""
    select_device(device)
    request = make_request(
        cfg_options, data=data, val_data=val_data, proposals=proposals, weights=weights, weights_style=weights_style,
        load_from=load_from, steps=steps, accumulate=accumulate, amp=amp, auto_scale_lr=auto_scale_lr,
        background=background, background_ratio=background_ratio,
    )  # fmt: skip
    cfg, messages = resolve_config(config, request, work_dir, resume)
    configs.prepare_run(cfg, cfg.work_dir, launcher, device)
    require_data(cfg, 'train_dataloader')
    runner = configs.build_runner(cfg)
    for message in messages:
        runner.logger.info(message)
    runner.train()
    return runner
