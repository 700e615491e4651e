"""Synthetic images in which hard negatives matter.

The objects are discs and squares with a pale dot in the middle. Distractors
have the same shapes and colors but no dot, or one off center, and no label.
"""

from pathlib import Path

import cv2
import numpy as np

from ..utils.files import write_text

CLASSES = 'disc', 'square'
_WIDTH, _HEIGHT, _CELL = 192, 144, 48


def draw_image(rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[str, tuple[int, int, int, int]]]]:
    """Return a BGR image, and its objects' classes and inclusive 0-based boxes."""
    image = cv2.resize(rng.integers(20, 90, (3, 4, 3), np.uint8), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    objects = []
    corners = rng.permutation([(x, y) for x in range(0, _WIDTH, _CELL) for y in range(0, _HEIGHT, _CELL)])
    object_count = rng.integers(1, 3)
    for index, corner in enumerate(corners[: object_count + rng.integers(4, 8)]):
        radius = int(rng.integers(13, 21))
        x, y = (corner + rng.integers(radius + 1, _CELL - radius - 1, 2)).tolist()
        name, color = CLASSES[rng.integers(2)], rng.permutation([220, int(rng.integers(60, 200)), 40]).tolist()
        if name == 'disc':
            cv2.circle(image, (x, y), radius, color, -1, cv2.LINE_AA)
        else:
            cv2.rectangle(image, (x - radius, y - radius), (x + radius, y + radius), color, -1)
        if index < object_count:
            objects.append((name, (x - radius, y - radius, x + radius, y + radius)))
        elif rng.random() < 0.5:
            continue
        else:
            angle = rng.uniform(0, 2 * np.pi)
            x, y = round(x + 0.6 * radius * np.cos(angle)), round(y + 0.6 * radius * np.sin(angle))
        cv2.circle(image, (x, y), radius // 4, (235, 235, 235), -1, cv2.LINE_AA)
    return (image + rng.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8), objects


def write_synthetic_dataset(root: Path, trainval: int, test: int, seed: int = 0) -> None:
    """Write a dataset in the VOC layout."""
    rng = np.random.default_rng(seed)
    for directory in ('JPEGImages', 'Annotations'):
        (root / directory).mkdir(parents=True, exist_ok=True)
    for split, count in (('trainval', trainval), ('test', test)):
        names = [f'{split}_{image_index:04}' for image_index in range(count)]
        for name in names:
            image, objects = draw_image(rng)
            (root / 'JPEGImages' / f'{name}.jpg').write_bytes(cv2.imencode('.jpg', image)[1].tobytes())
            xml = f'<size><width>{_WIDTH}</width><height>{_HEIGHT}</height></size>'
            for label, box in objects:
                corners = ''.join(
                    f'<{t}>{v + 1}</{t}>' for t, v in zip(('xmin', 'ymin', 'xmax', 'ymax'), box, strict=True)
                )
                xml += f'<object><name>{label}</name><bndbox>{corners}</bndbox></object>'
            (root / 'Annotations' / f'{name}.xml').write_text(f'<annotation>{xml}</annotation>\n')
        write_text(root / 'ImageSets' / 'Main' / f'{split}.txt', '\n'.join(names) + '\n')
