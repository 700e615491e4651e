"""The parts of a self-contained HTML page with no script. All arguments are plain text unless named ``body``."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..utils.drawing import BoxStyle, draw_boxes
from ..utils.errors import UserError
from ..utils.images import read_image

LABEL_COLOR, ERROR_COLOR, FOREGROUND_COLOR = '#0072b2', '#d55e00', '#009e73'
_CROP_SIDE, _CROP_CONTEXT, _MIN_CROP_SIDE = 240, 1.6, 64
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem } h3 { font-size: 1em; margin: 1rem 0 .5rem }
.charts, .crops { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: 1rem }
.crops { grid-template-columns: repeat(auto-fill, minmax(11rem, 1fr)) }
figure { margin: 0 } img { width: 100% } .crops img { aspect-ratio: 1; object-fit: contain; background: #8882 }
figcaption { font-size: .85em } .legend { display: inline-block; margin-right: .8em }
.legend i { display: inline-block; width: 1.4em; margin-right: .3em; vertical-align: middle }
table { border-collapse: collapse; display: block; overflow-x: auto } pre { background: #8882; padding: .8rem; white-space: pre-wrap }
td, th { padding: .2rem 1.2rem .2rem 0; text-align: left; border-bottom: 1px solid #8884 }
"""


@dataclass
class Line:
    """One series of a chart."""

    name: str
    color: str
    points: Sequence[Sequence[float]] | np.ndarray  # (x, y) pairs
    is_dashed: bool = False


def render_page(title: str, body: str) -> str:
    """Return a whole document."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{body}</html>\n'
    )


def render_text(tag: str, text: str) -> str:
    """Return one element."""
    return f'<{tag}>{escape(text)}</{tag}>'


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table."""
    lines = [''.join(render_text('th', cell) for cell in header)]
    lines += [''.join(render_text('td', str(cell)) for cell in row) for row in rows]
    return '<table>' + ''.join(f'<tr>{line}</tr>' for line in lines) + '</table>'


def render_grid(kind: str, bodies: Iterable[str]) -> str:
    """Return a grid of 'charts' or 'crops'."""
    return f'<div class="{kind}">{"".join(bodies)}</div>'


def render_legend(entries: Iterable[tuple[str, str, bool]]) -> str:
    """Return a legend of (name, color, is_dashed) entries."""
    return ' '.join(
        f'<span class="legend"><i style="border-top:3px {"dashed" if is_dashed else "solid"} {color}"></i>{escape(name)}</span>'
        for name, color, is_dashed in dict.fromkeys(entries)
    )


def _embed_image(data: bytes, media_type: str, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/{media_type};base64,{base64.b64encode(data).decode()}">'


def render_chart(title: str, lines: Sequence[Line], x_label: str = 'step', y_label: str = '') -> str:
    """Return a chart of ``lines``, or '' if none has a point. The legend is HTML, so names in any script are legible."""
    if not (lines := [line for line in lines if len(line.points)]):
        return ''
    figure, svg = Figure((3.6, 2.6), layout='constrained'), io.BytesIO()
    axes = figure.subplots()
    for line in lines:
        x, y = np.transpose(line.points)
        axes.plot(x, y, '--' if line.is_dashed else '-', color=line.color, linewidth=1.2, marker='o' * (len(x) < 10))
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlabel=x_label, ylabel=y_label, xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    with rc_context({'svg.hashsalt': 'mmdet_ohem'}):  # with no date and fixed ids, equal input gives equal bytes
        figure.savefig(svg, format='svg', metadata={'Date': None})
    image, legend = (
        _embed_image(svg.getvalue(), 'svg+xml', title),
        render_legend((x.name, x.color, x.is_dashed) for x in lines),
    )
    return f'<figure>{render_text("h3", title)}{image}<figcaption>{legend}</figcaption></figure>'


def render_crop(path: str, caption: str, focus: BoxStyle, labels: Iterable[tuple[Sequence[float], str]]) -> str:
    """Return the surroundings of ``focus`` in an image, with its existing (box, class name) ``labels`` dashed."""
    try:
        image = read_image(Path(path))
    except UserError:
        body = render_text('p', 'The image is no longer at its recorded path.')
    else:
        corners, size = np.reshape(focus.box, (2, 2)), np.array(image.shape[1::-1])
        sides = np.minimum(size, max(_MIN_CROP_SIDE, _CROP_CONTEXT * np.ptp(corners, axis=0).max())).astype(int)
        left, top = (corners.mean(0) - sides / 2).clip(0, size - sides).astype(int)
        boxes = [focus, *(BoxStyle(box, name, LABEL_COLOR, is_dashed=True) for box, name in labels)]
        boxes = [style._replace(box=np.subtract(style.box, [left, top] * 2).tolist()) for style in boxes]
        data = io.BytesIO()
        draw_boxes(image[top : top + sides[1], left : left + sides[0]], boxes, _CROP_SIDE).save(
            data, 'JPEG', quality=80
        )
        body = _embed_image(data.getvalue(), 'jpeg', caption)
    return f'<figure>{body}{render_text("figcaption", f"{Path(path).name}: {caption}")}</figure>'
