"""What the readers produce."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...utils.errors import UserError
from .file_index import FileIndex


@dataclass(slots=True)
class Box:
    """One labelled object."""

    name: str
    bbox: list[float]  # 0-based x1, y1, x2, y2
    ignore: bool = False  # a difficult object or a crowd
    area: float | None = None  # COCO's own value, which is that of the mask
    mask: Any = None
    label: int = -1


@dataclass(slots=True)
class Record:
    """One image. A reader gives the size that the annotation declares, or 0; checking puts in the real one."""

    id: str | int
    path: Path
    source: Path  # the annotation file
    width: int = 0
    height: int = 0
    boxes: list[Box] = field(default_factory=list)
    digest: str = ''
    is_upright: bool = False  # the boxes follow the EXIF rotation, whatever size is declared
    is_normalized: bool = False  # the coordinates are fractions of the image, until validation scales them
    needs_rescaling: bool = False  # a 16-bit file that uses fewer bits, which mmdet's loader would read as black
    is_background: bool = False  # from a directory of unlabelled images with no object

    def get_file_name(self) -> str:
        """Return the name by which messages refer to this image: that of its own annotation file, if it has one."""
        return self.source.name if self.source.stem == self.id else self.path.name

    def get_objects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (G, 4) boxes and (G,) labels that are training targets."""
        kept = [box for box in self.boxes if not box.ignore]
        return np.array([b.bbox for b in kept], np.float32).reshape(-1, 4), np.array([b.label for b in kept], int)


@dataclass
class Problem:
    """One kind of problem, with how often it was seen and the first examples."""

    level: str  # 'error', 'warning' or 'note'
    what: str
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if self.level == 'error':
            return self.what
        more = ', ...' if self.count > len(self.examples) else ''
        return f'{self.count} x {self.what}: {", ".join(self.examples)}{more}'


class ValidationReport:
    """Counts all that is dropped, sanitized or broken, so that nothing happens in silence."""

    def __init__(self) -> None:
        self._problems: dict[str, Problem] = {}

    def add(self, what: str, where: object, level: str = 'warning') -> None:
        """Count one case of ``what``."""
        problem = self._problems.setdefault(what, Problem(level, what))
        problem.count += 1
        if len(problem.examples) < 5 and str(where) not in problem.examples:
            problem.examples.append(str(where))

    def error(self, message: object) -> None:
        """Note something that must stop training. The message names the file."""
        self._problems[str(message)] = Problem('error', str(message), 1)

    @property
    def problems(self) -> list[Problem]:
        """All problems, the most severe first."""
        return sorted(self._problems.values(), key=lambda p: ('error', 'warning', 'note').index(p.level))

    def raise_errors(self) -> None:
        """Raise the first error, if there is one."""
        errors = [problem for problem in self.problems if problem.level == 'error']
        if errors:
            more = f' ({len(errors) - 1} more: `mmdet-ohem data check` lists them)' if errors[1:] else ''
            raise UserError(f'{errors[0]}{more}')


class AnnotationFile(NamedTuple):
    """A file to parse."""

    path: Path
    format: str  # 'voc', 'voc_list', 'coco', 'yolo', 'labelme' or 'cvat'
    subset: str | None = None  # of a CVAT file that has several
    class_names: tuple[str, ...] | None = None  # by YOLO's class index
    has_keypoints: bool = False  # YOLO's rows end with keypoints


@dataclass
class ParseContext:
    """What every parser gets."""

    file_index: FileIndex
    report: ValidationReport
    labelled: bool = True  # False allows listed images with no annotation file
    declared_classes: dict[str, int | str | None] = field(default_factory=dict)  # in order, with COCO's ids


@dataclass
class Annotations:
    """A checked dataset."""

    root: Path
    records: list[Record]
    classes: list[str]
    report: ValidationReport
    category_ids: dict[str, int | str]  # COCO's ids by class name


def parse_float(value: object, what: str) -> float:
    """Read a finite number, also from text."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise UserError(f'{what} is {"missing" if value is None else f"{value!r}, not a number"}')
    return result


def parse_bool(value: object, what: str) -> bool:
    """Read a yes or no as labelling tools write it."""
    text = str(value).strip().lower()
    if text in ('1', '1.0', 'true', 'yes'):
        return True
    if text in ('0', '0.0', 'false', 'no', '', 'none', 'unspecified'):
        return False
    raise UserError(f'{what} is {value!r}, not 0 or 1')
