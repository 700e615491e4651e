"""Drawing captioned boxes on images."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

COLORS = '#0072b2', '#d55e00', '#009e73', '#cc79a7', '#b8860b', '#56a0d3', '#7f3fbf', '#555555'
_DASH_LENGTH = 6


class BoxStyle(NamedTuple):
    """A box to draw. A dashed one has its caption at the bottom, so that it does not hide a solid one's."""

    box: Sequence[float]
    caption: str
    color: str
    is_dashed: bool = False


@cache
def _find_font(characters: frozenset[str]) -> str | None:
    """Return matplotlib's own font or, if that lacks one of ``characters``, an installed font that has them all."""
    installed = sorted({font.fname for font in font_manager.fontManager.ttflist if 'Last' not in font.name})
    for path in (font_manager.findfont('DejaVu Sans'), *installed):
        if all(font_manager.get_font(path).get_char_index(ord(character)) for character in characters):
            return str(path)
    return None


@lru_cache(64)
def _load_font(path: str | None, size: int) -> Any:
    return ImageFont.truetype(path or font_manager.findfont('DejaVu Sans'), size)


def prepare_caption(caption: str, size: int) -> tuple[str, Any]:
    """Return the text to draw and its font. Characters that no installed font has are written as code points."""
    caption = ' '.join(caption.split())
    if (path := _find_font(frozenset(character for character in caption if not character.isascii()))) is None:
        caption = ''.join(c if c.isascii() else f'U+{ord(c):04X} ' for c in caption)
    return caption, _load_font(path, size)


def _draw_dashes(draw: ImageDraw.ImageDraw, corners: np.ndarray, color: str, width: int) -> None:
    points = corners[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
    for start, end in pairwise(points):
        steps = np.linspace(start, end, 2 * max(1, int(np.abs(end - start).max() / _DASH_LENGTH / 2)))
        for dash in steps.reshape(-1, 4).tolist():
            draw.line(dash, color, width)


def draw_boxes(bgr_image: np.ndarray, boxes: Iterable[BoxStyle], long_side: int) -> Image.Image:
    """Resize an image to ``long_side`` and draw ``boxes`` on it, the first on top."""
    height, width = bgr_image.shape[:2]
    zoom = long_side / max(height, width)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    resized = cv2.resize(bgr_image, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
    canvas = Image.fromarray(cv2.cvtColor(resized, cv2.COLOR_BGR2RGB))
    draw, font_size, line_width = ImageDraw.Draw(canvas), max(13, long_side // 55), max(2, long_side // 400)
    for style in reversed(list(boxes)):
        corners = (np.array(style.box) * zoom).clip(-line_width, np.array(size * 2) + line_width)
        x1, y1, x2, y2 = corners.tolist()
        if x2 <= max(x1, 0) or y2 <= max(y1, 0) or x1 >= size[0] or y1 >= size[1]:
            continue
        if style.is_dashed:
            _draw_dashes(draw, corners, style.color, line_width)
        else:
            draw.rectangle((x1, y1, x2, y2), outline=style.color, width=line_width)
        if style.caption:
            text, font = prepare_caption(style.caption, font_size)
            x = max(0, min(x1 + line_width, size[0] - draw.textlength(text, font)))
            y = max(0, min(y2, size[1]) - font_size - 4 if style.is_dashed else y1)
            draw.rectangle(draw.textbbox((x, y), text, font), fill=style.color)
            draw.text((x, y), text, 'white', font)
    return canvas
