"""Making, importing, exporting and judging a dataset's proposals."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.annotations.discovery import Layout
from ..data.annotations.file_index import normalize_stem
from ..data.annotations.reader import read_annotations
from ..data.annotations.records import Annotations, Record
from ..proposals import ProposalStore, ensure_store
from ..proposals.conventions import ImageSample, convert_to_xyxy, infer_box_format
from ..proposals.formats import ProposalFile, read_proposals, write_mmdet_pickle
from ..proposals.recall import Coverage, measure_coverage
from ..proposals.store import open_for_writing
from ..utils.errors import UserError


def _read(path: str | Path, split: str | None) -> Annotations:
    data = read_annotations(Layout(path), split, labelled=False)
    data.report.raise_errors()
    return data


def generate(
    path: str | Path, split: str | None = None, store: Path | None = None, workers: int | None = None
) -> tuple[Annotations, ProposalStore]:
    """Return the data and a store that covers it, after selective search on whatever the store lacked."""
    data = _read(path, split)
    return data, ensure_store({record.digest: record.path for record in data.records}, data.root, store, workers)


def _open_existing_store(path: str | Path, split: str | None, store: Path | None) -> tuple[Annotations, ProposalStore]:
    return generate(path, split, ProposalStore(store).path if store else None)


def _match(file: ProposalFile, records: list[Record]) -> list[tuple[Record, np.ndarray]]:
    if file.ids is None:
        if len(file.boxes) != len(records):
            raise UserError(
                f'the file has boxes for {len(file.boxes)} images and no ids, but the data has {len(records)} images; '
                'pass the --split that it was made for'
            )
        return list(zip(records, file.boxes, strict=True))
    index: dict[str, dict[Path, Record]] = defaultdict(dict)
    for record in records:
        stem = normalize_stem(record.path.name)
        keys = f'{record.path.parent.name}/{stem}', f'name {stem}', f'id {str(record.id).lstrip("0")}'
        for key in keys:
            index[key][record.path] = record
    pairs = []
    for name, boxes in zip(file.ids, file.boxes, strict=True):
        keys = (
            f'{Path(name.replace(chr(92), "/")).parent.name}/{normalize_stem(name)}',
            f'name {normalize_stem(name)}',
            f'id {name.lstrip("0")}',
        )
        # A bare number is an id before it is a file name.
        matches = next((index[key] for key in (keys[::-1] if name.isdecimal() else keys) if key in index), {})
        if len(matches) > 1:
            raise UserError(f'{name!r} could be {" or ".join(map(str, list(matches)[:2]))}; pass --split')
        pairs += [(record, boxes) for record in matches.values()]
    if not pairs:
        raise UserError(
            f"none of the file's ids, such as {file.ids[0]!r}, is an image of this data, such as {records[0].path.name}"
        )
    return pairs


def import_proposals(
    file: Path,
    path: str | Path,
    store: Path,
    split: str | None = None,
    order: str | None = None,
    base: int | None = None,
) -> dict:
    """Add another tool's proposals to a store. Returns how they were read, and counts of what was left out."""
    source, data = read_proposals(file), _read(path, split)
    try:
        pairs = _match(source, data.records)
        order, base = infer_box_format(
            source, [ImageSample(b, r.width, r.height, r.get_objects()[0]) for r, b in pairs], order, base
        )
    except UserError as error:
        raise UserError(f'{file}: {error}') from None
    with open_for_writing(store, 'imported') as writer:
        writer.extend((record.digest, convert_to_xyxy(boxes, order, base)) for record, boxes in pairs)
        missing = sum(record.digest not in writer for record in data.records)
        labelled = [record for record, _ in pairs[:1000] if len(record.get_objects()[1])]
        recall = (
            measure_coverage(((writer[r.digest], *r.get_objects()) for r in labelled), [10**9]).recall[0]
            if labelled
            else None
        )
    return dict(
        images=len(pairs), order=order, base=base, unused=len(source.boxes) - len(pairs), missing=missing, recall=recall
    )


def export_proposals(path: str | Path, out: Path, split: str | None = None, store: Path | None = None) -> int:
    """Write mmdet's pickle for the data, and return the number of images."""
    data, matches = _open_existing_store(path, split, store)
    write_mmdet_pickle(out, ((record.path, matches[record.digest]) for record in data.records))
    return len(data.records)


def recall(path: str | Path, budgets: Sequence[int], split: str | None = None, store: Path | None = None) -> Coverage:
    """Measure how well the first N proposals cover the objects that are not ignored."""
    data, matches = _open_existing_store(path, split, store)
    coverage = measure_coverage(((matches[record.digest], *record.get_objects()) for record in data.records), budgets)
    if not len(coverage.labels):
        raise UserError(f'{path} has no labelled objects to measure recall against')
    return coverage
