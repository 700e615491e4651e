"""Detecting objects in new images."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from PIL import Image, ImageColor

from ..data.annotations.file_index import FileIndex
from ..utils.drawing import COLORS, BoxStyle, draw_boxes
from ..utils.errors import UserError
from ..utils.outputs import OutputDirectory, write_output
from .predictor import Predictor

_VISUALIZATION_SIDES = 640, 1600


def _list_images(inputs: Sequence[str | Path], outputs: OutputDirectory) -> dict[Path, str]:
    """Map each image to its visualization's name. No two share one, and none replaces an input or a user's file."""
    files: list[Path] = []
    directory = outputs.path.resolve()
    for given in map(Path, inputs):
        images = [given]
        if given.is_dir():
            images = [
                p
                for p in FileIndex(given).images
                if not (p.parent.resolve() == directory and outputs.is_output(p.name))
            ]
        if not images:
            raise UserError(f'no images under {given}')
        files += images
    used_names = {file.name.casefold() for file in files if file.resolve().parent == directory}
    names = {}
    for file in dict.fromkeys(files):
        name, copy_index = f'{file.stem}.jpg', 1
        while name.casefold() in used_names or ((directory / name).exists() and not outputs.is_output(name)):
            copy_index += 1
            name = f'{file.stem}-{copy_index}.jpg'
        used_names.add(name.casefold())
        names[file] = name
    return names


def _draw_detections(image: np.ndarray, instances: Any, detections: list[dict]) -> Image.Image:
    colors = [COLORS[label % len(COLORS)] for label in instances.labels.tolist()]
    if 'masks' in instances:
        image = image.copy()
        for mask, color in zip(instances.masks.cpu().numpy(), colors, strict=True):
            image[mask] = 0.6 * image[mask] + 0.4 * np.array(ImageColor.getrgb(color)[::-1])
    boxes = [
        BoxStyle(d['bbox'], f'{d["class"]} {d["score"]:.2f}', color)
        for d, color in zip(detections, colors, strict=True)
    ]
    return draw_boxes(image, boxes, sorted((*_VISUALIZATION_SIDES, max(image.shape[:2])))[1])


def detect(
    config: str | Path | Config,
    checkpoint: str | Path,
    images: str | Path | Sequence[str | Path],
    *,
    out: str | Path = 'work_dirs/detect',
    pictures: bool = True,
    **options: Any,
) -> list[dict]:
    """Detect in files and directories, and write ``detections.json`` and, with ``pictures``, visualizations to ``out``.

    ``options`` are those of ``Predictor``. Returns an entry per image: ``image``, and either ``width``, ``height``
    and ``detections``, or ``error``.
    """
    directory = OutputDirectory(Path(out, 'pictures'))
    files = _list_images([images] if isinstance(images, str | os.PathLike) else images, directory)
    predictor, results = Predictor(config, checkpoint, **options), list[dict]()
    try:
        for file, outcome in zip(files, predictor.predict_instances(list(files)), strict=True):
            if isinstance(outcome, UserError):
                results.append(dict(image=str(file), error=str(outcome)))
                continue
            image, instances = outcome
            detections = predictor.describe_instances(instances)
            results.append(dict(image=str(file), width=image.shape[1], height=image.shape[0], detections=detections))
            if pictures:
                with directory.write(files[file]) as temporary_path:
                    _draw_detections(image, instances, detections).save(temporary_path, 'JPEG', quality=90)
                results[-1]['picture'] = str(directory.path / files[file])
    finally:  # an interruption keeps the results so far
        if results:
            write_output(Path(out, 'detections.json'), json.dumps(results, indent=1))
    return results
