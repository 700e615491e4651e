"""The whole job on synthetic data."""

from collections.abc import Callable
from pathlib import Path

from ..analysis.mining_report import write_report
from ..apis.comparison import ComparisonResult, compare
from ..apis.detection import detect
from ..utils.errors import UserError
from .synthetic import write_synthetic_dataset


def run_demo(
    work_dir: Path,
    steps: int | None = None,
    seeds: int = 1,
    device: str | None = None,
    log: Callable[[str], None] = print,
) -> ComparisonResult:
    """Compare random sampling with mining on a tiny Fast R-CNN, detect in new images, and write the mining report."""
    data = work_dir / 'data'
    if data.exists() and any(data.iterdir()) and not (data / 'JPEGImages/trainval_0000.jpg').exists():
        raise UserError(f'{data} holds files that the demo did not write; pass another --work-dir')
    log(f'Drawing synthetic images into {data}')
    write_synthetic_dataset(data, trainval=200, test=60)
    result = compare(
        '_base_/demo.py', work_dir=work_dir / (f'compare_{steps}_steps' if steps else 'compare'), data=data, steps=steps,
        seeds=seeds, recalls=(0.8, 0.95), cfg_options={'log_level': 'ERROR'}, device=device, log=log,
    )  # fmt: skip
    baseline, mining = (runs[0] for runs in result.runs.values())
    detect(mining.cfg, mining.directory, sorted(data.glob('JPEGImages/test_*'))[:8], out=work_dir, device=device)
    log(f'Detections: {work_dir / "pictures"}')
    log(f'Mining report: {write_report([baseline.directory, mining.directory], work_dir / "report.html")}')
    return result
