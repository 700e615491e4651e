"""What mmdet knows but does not hand to a sampler.

A sampler gets neither the image's name nor its ignore regions, and is not told
which part of the config builds it. RoI heads call it directly, so there is no
hook either. Reading the callers' variables gets this information without patching
mmdet or asking users for more than the sampler's ``type``.
"""

import sys
from collections.abc import Iterator
from typing import Any

from mmdet.structures import DetDataSample

_DEPTH, _BUILD_DEPTH = 8, 24  # frames up to the RoI head's loss, and up to the detector's constructor


def _walk_frames(depth: int = _DEPTH) -> Iterator[Any]:
    frame: Any = sys._getframe(2)
    for _ in range(depth):
        if frame is None:
            return
        yield frame
        frame = frame.f_back


def find_calling_sample(gt_instances: object) -> Any:
    """Return the ``DetDataSample`` that owns these instances, under any variable name, or None outside an RoI head."""
    for frame in _walk_frames():
        for value in list(frame.f_locals.values()):
            for sample in value if isinstance(value, list | tuple) else (value,):
                if not isinstance(sample, DetDataSample):
                    break
                if sample.get('gt_instances') is gt_instances:
                    return sample
    return None


def find_calling_objects() -> list[object]:
    """Return the objects whose methods are running, innermost first."""
    return [frame.f_locals['self'] for frame in _walk_frames(_BUILD_DEPTH) if 'self' in frame.f_locals]
