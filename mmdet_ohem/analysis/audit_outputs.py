"""The files that an audit writes."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..data.annotations.export import build_coco
from ..data.annotations.records import Annotations, Record
from ..utils.drawing import BoxStyle
from ..utils.outputs import write_output
from ..utils.tables import format_csv
from . import html
from .label_errors import KINDS, LabelError

_CROPS_PER_KIND, _HARD_IMAGE_COUNT = 60, 20
_TITLES = dict(
    missing='Missing labels', wrong_class='Wrong classes', bad_location='Badly located boxes', spurious='Spurious boxes'
)
_HARD_COLUMNS = 'image', 'labelled', 'mined_loss', 'false_positives', 'misses', 'uncertainty'


@dataclass
class ImageAudit:
    """One image's result. False positives and misses are counted at score 0.5."""

    errors: list[LabelError]
    mined_loss: float
    false_positives: int
    misses: int
    uncertainty: float  # the summed entropy of its detections: the loss that the model expects once it is labelled


@dataclass
class AuditResult:
    """An audited dataset. ``images`` is in the order of ``data.records``."""

    data: Annotations
    images: list[ImageAudit]

    def get_name(self, record: Record) -> str:
        """Return an image's path within the dataset."""
        is_inside = record.path.is_relative_to(self.data.root)
        return Path(os.path.relpath(record.path, self.data.root) if is_inside else record.path).as_posix()

    def get_class(self, label: int | None) -> str:
        """Return a label's name, or '' for None."""
        return '' if label is None else self.data.classes[label]

    def rank_errors(self) -> list[tuple[Record, LabelError]]:
        """Return all errors, the most likely first."""
        pairs = [
            (record, error)
            for record, image in zip(self.data.records, self.images, strict=True)
            for error in image.errors
        ]
        return sorted(pairs, key=lambda pair: -pair[1].score)

    def rank_images(self) -> list[tuple]:
        """Return the rows of ``hard_images.csv``: labelled images by mined loss, then the others by uncertainty."""
        labelled, unlabelled = [], []
        for record, image in zip(self.data.records, self.images, strict=True):
            name, uncertainty = self.get_name(record), round(image.uncertainty, 4)
            if record.source == record.path:
                unlabelled.append((name, 0, '', '', '', uncertainty))
            else:
                labelled.append((name, 1, round(image.mined_loss, 4), image.false_positives, image.misses, uncertainty))
        return [*sorted(labelled, key=lambda row: -row[2]), *sorted(unlabelled, key=lambda row: -row[5])]


def describe_fix(kind: str, predicted: str) -> str:
    """Return the suggested fix in a few words."""
    return dict(
        missing=f'add {predicted}',
        wrong_class=f'relabel as {predicted}',
        bad_location=f'move {predicted} here',
        spurious='delete',
    )[kind]


def _build_review(result: AuditResult) -> dict:
    """Return the labels as COCO, with each suggestion in a category of its own so that no tool takes it for a label."""
    data = result.data
    records = [record for record in data.records if record.source != record.path]
    labelled = Annotations(data.root, records, data.classes, data.report, data.category_ids)
    coco = build_coco(labelled, records, {record.path: result.get_name(record) for record in records})
    image_ids, category_ids = {}, dict[str, int]()
    for record, image in zip(records, coco['images'], strict=True):
        image['path'], image_ids[record.path] = str(record.path), image['id']
    first_id = max(category['id'] for category in coco['categories']) + 1
    for record, error in result.rank_errors():
        name = f'suggestion: {describe_fix(error.kind, result.get_class(error.predicted_label))}'
        x1, y1, x2, y2 = error.suggested_box or error.box
        coco['annotations'].append(dict(
            id=len(coco['annotations']) + 1, image_id=image_ids[record.path],
            category_id=category_ids.setdefault(name, first_id + len(category_ids)),
            bbox=[round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)], area=round((x2 - x1) * (y2 - y1), 1), iscrowd=0,
            segmentation=[], attributes=dict(suggestion=error.kind, confidence=round(error.score, 4)),
        ))  # fmt: skip
    coco['categories'] += [dict(id=key, name=name, supercategory='suggestion') for name, key in category_ids.items()]
    return coco


def _render_kind(result: AuditResult, kind: str, pairs: list[tuple[Record, LabelError]]) -> Iterator[str]:
    shown = f', of which the {_CROPS_PER_KIND} most likely are shown' * (len(pairs) > _CROPS_PER_KIND)
    yield html.render_text('h2', f'{_TITLES[kind]}: {len(pairs)}{shown}')
    crops = defaultdict(list)
    for record, error in pairs[:_CROPS_PER_KIND]:
        label, predicted = result.get_class(error.label), result.get_class(error.predicted_label)
        focus = BoxStyle(error.suggested_box or error.box, describe_fix(kind, predicted), html.ERROR_COLOR)
        caption = f'{f"labelled {label}" if label else "not labelled"}; {focus.caption} ({error.score:.2f})'
        labels = [(box.bbox, box.name + ' (ignored)' * box.ignore) for box in record.boxes]
        crops[label or predicted].append(html.render_crop(str(record.path), caption, focus, labels))
    for name, group in crops.items():
        yield html.render_text('h3', name) + html.render_grid('crops', group)


def _render_page(result: AuditResult) -> str:
    pairs = result.rank_errors()
    counts = Counter(error.kind for _, error in pairs)
    legend = html.render_legend([('existing label', html.LABEL_COLOR, True), ('suggestion', html.ERROR_COLOR, False)])
    body = (
        f"<p>{len(result.images)} images, {len(pairs)} likely label errors. They are the model's opinions: look before you "
        f'relabel. All are in label_errors.csv and review.json.</p><p>{legend}</p>'
    )
    for kind in filter(counts.get, KINDS):
        body += ''.join(_render_kind(result, kind, [pair for pair in pairs if pair[1].kind == kind]))
    body += '<h2>The hardest images</h2>' + html.render_table(_HARD_COLUMNS, result.rank_images()[:_HARD_IMAGE_COUNT])
    return html.render_page('Label audit', body)


def write_audit(result: AuditResult, directory: Path) -> None:
    """Write the two tables, ``review.json`` and the page."""
    header = 'image', 'kind', 'score', 'x1', 'y1', 'x2', 'y2', 'label', 'predicted_label'
    rows = (
        (result.get_name(record), e.kind, round(e.score, 4), *(round(value, 1) for value in e.box),
         result.get_class(e.label), result.get_class(e.predicted_label))
        for record, e in result.rank_errors()
    )  # fmt: skip
    write_output(directory / 'label_errors.csv', format_csv(header, rows))
    write_output(directory / 'hard_images.csv', format_csv(_HARD_COLUMNS, result.rank_images()))
    write_output(directory / 'review.json', json.dumps(_build_review(result)))
    write_output(directory / 'report.html', _render_page(result))
