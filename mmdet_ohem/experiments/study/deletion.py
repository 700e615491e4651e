"""Deleting training boxes on purpose, to count how many of the label error candidates are real."""

from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS

from ...analysis.training_label_errors import LabelErrorCandidate
from ...data.dataset import AutoDetDataset
from ...utils.boxes import compute_pixel_iou


@DATASETS.register_module()
class DeletedBoxesDataset(AutoDetDataset):
    """Loses each box with probability ``deleted_fraction``, the same ones every time, and keeps them in ``deleted``."""

    def __init__(self, deleted_fraction: float, **kwargs: Any) -> None:
        self.deleted_fraction = deleted_fraction
        self.deleted: dict[str, list[list[float]]] = {}
        super().__init__(**kwargs)

    def load_data_list(self) -> list[dict]:
        """Read the data and thin out its boxes. Ignore regions stay."""
        images, rng = super().load_data_list(), np.random.default_rng(0)
        for image in images:
            kept = []
            for instance in image['instances']:
                if not instance['ignore_flag'] and rng.random() < self.deleted_fraction:
                    self.deleted.setdefault(str(Path(image['img_path']).absolute()), []).append(instance['bbox'])
                else:
                    kept.append(instance)
            image['instances'] = kept
        return images


def count_matched_deletions(candidates: list[LabelErrorCandidate], deleted: dict[str, list[list[float]]]) -> int:
    """Count the deleted boxes that a candidate hits at IoU >= 0.5. A candidate finds one box, and a box counts once."""
    matched = set()
    for candidate in candidates:
        if boxes := deleted.get(candidate.image):
            [overlaps] = compute_pixel_iou(np.array([candidate.box]), np.array(boxes))
            if overlaps.max() >= 0.5:
                matched.add((candidate.image, int(overlaps.argmax())))
    return len(matched)
