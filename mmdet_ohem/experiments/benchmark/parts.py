"""The sampler alone, and selective search alone."""

import copy
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.structures import InstanceData

from ...proposals import selective_search
from ...utils.builtin_configs import config_path
from ...utils.errors import UserError
from ...utils.images import read_image
from ...utils.parallel import get_core_count, map_threads
from .measure import add_speedups, count_syncs, interleave, measure_seconds, summarize_times

# OpenCV's contrib wheel cannot share an environment with mmcv, so it runs in another interpreter.
_OPENCV = """
import sys, time, cv2
cv2.setNumThreads(1)
image = cv2.imread(sys.argv[1])
start = time.perf_counter()
search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
search.setBaseImage(image)
search.switchToSelectiveSearchFast()
search.process()
print(time.perf_counter() - start)
"""


def time_sampler(image: Path, rounds: int) -> list[dict]:
    """Time one call of each sampler in upstream Faster R-CNN R50-FPN: 1,000 proposals, 512 selected, random features."""
    cfg, device = Config.fromfile(config_path('faster_rcnn_r50_fpn_ohem_coco')).model, get_device()
    rcnn = cfg.train_cfg.rcnn
    rcnn.sampler = dict(type='RandomSampler', num=512, pos_fraction=0.25)
    roi_head = MODELS.build({**cfg.roi_head, 'train_cfg': rcnn}).to(device)
    feats = [torch.randn(1, 256, 800 // stride, 1216 // stride, device=device) for stride in (4, 8, 16, 32)]
    boxes = torch.from_numpy(selective_search(cv2.resize(read_image(image), (1216, 800)), 1000)).to(device)
    gt_instances = InstanceData(bboxes=boxes[:70:10], labels=torch.arange(len(boxes[:70:10]), device=device))
    proposals = InstanceData(priors=boxes)
    assigned = roi_head.bbox_assigner.assign(proposals, gt_instances)

    call_count = 1 if device == 'cpu' else 20  # per round
    samplers = {
        name: TASK_UTILS.build({**rcnn.sampler, 'type': name}, default_args=dict(context=roi_head))
        for name in ('OHEMSampler', 'OHEMNMSSampler')
    }

    def call_sampler(name: str, count: int = call_count) -> None:
        for _ in range(count):
            samplers[name].sample(copy.copy(assigned), proposals, gt_instances, feats=feats)

    variants = {name: partial(call_sampler, name) for name in samplers}
    interleave(variants, 1)
    rows = [
        {'sampler': name, **summarize_times(times, call_count), **count_syncs(partial(call_sampler, name, 1))}
        for name, times in interleave(variants, rounds).items()
    ]
    return add_speedups(rows, 'OHEMSampler')


def time_search(files: Sequence[Path], opencv_python: str | None) -> list[dict]:
    """Time selective search per image: OpenCV's and this package's on one core, and the latter on all."""
    images = [read_image(file) for file in files]
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    selective_search(images[0])
    times: dict[str, list[float]] = {'opencv': [], 'ours, 1 core': []}
    for file, image in zip(files, images, strict=True):
        times['ours, 1 core'].append(measure_seconds(partial(selective_search, image)))
        if opencv_python:
            peer = subprocess.run([opencv_python, '-c', _OPENCV, file], capture_output=True, text=True)
            if peer.returncode:
                raise UserError(f'{opencv_python} cannot run selective search; it needs opencv-contrib-python-headless')
            times['opencv'].append(float(peer.stdout))
    many = images * get_core_count()
    together = [
        measure_seconds(lambda: list(map_threads(selective_search, many, 'Timing'))) / len(many) for _ in range(3)
    ]
    times[f'ours, {get_core_count()} threads'] = together
    cv2.setNumThreads(threads)
    return add_speedups(
        [{'selective search': name, **summarize_times(proposals)} for name, proposals in times.items() if proposals],
        'opencv',
    )
