"""Every image of a dataset, with all its classes, for auditing."""

from pathlib import Path
from typing import Any

from ..utils.errors import NoAnnotationsError, UserError
from .annotations.classes import assign_labels
from .annotations.discovery import Layout
from .annotations.file_index import FileIndex, normalize_name
from .annotations.reader import read_annotations
from .annotations.records import Annotations, Record, ValidationReport
from .annotations.validation import fit_to_images
from .dataset import AutoDetDataset


class AuditDataset(AutoDetDataset):
    """Its classes are the model's and then the data's others. Without a ``split``, unlabelled images are included.

    Attributes:
        annotations: The records, in the dataset's order. An unlabelled image is its own ``source``.
        absent_labels: The model's classes that the data does not use, so that its labels say nothing about them.
    """

    def __init__(self, data_root: str, model_classes: list[str], **kwargs: Any) -> None:
        self.model_classes, self.absent_labels = model_classes, tuple[int, ...]()
        super().__init__(data_root, test_mode=True, **kwargs)

    def _read_annotations(self) -> Annotations:
        root = Path(self.data_root).absolute()
        try:
            layout = Layout(root)
        except NoAnnotationsError:
            data, paths = Annotations(root, [], [], ValidationReport(), {}), FileIndex(root).images
        else:
            data = read_annotations(layout, self.split)
            labelled = {record.path for record in data.records}
            paths = (
                [p for p in layout.file_index.images if p not in labelled]
                if layout.path == layout.root and not self.split
                else []
            )
        data.report.raise_errors()
        unlabelled_report = ValidationReport()
        data.records += fit_to_images([Record(path.stem, path, path) for path in paths], unlabelled_report)
        for problem in unlabelled_report.problems:
            if problem.level == 'error':
                data.report.add('unreadable image without labels skipped', problem)
        if not data.records:
            raise UserError(f'no images under {root}')
        known, own = (set(map(normalize_name, names)) for names in (self.model_classes, data.classes))
        if own and not own & known:
            raise UserError(f"none of the data's classes, such as {data.classes[0]!r}, is one of the checkpoint's")
        for name in (others := [name for name in data.classes if normalize_name(name) not in known]):
            data.report.add('class that the checkpoint lacks not audited', name)
        self.absent_labels = tuple(
            i for i, name in enumerate(self.model_classes) if own and normalize_name(name) not in own
        )
        spellings = {normalize_name(name): name for name in data.classes}
        data.classes = [spellings.get(normalize_name(name), name) for name in self.model_classes] + others
        assign_labels(data.records, data.classes, data.report)
        self.annotations = data
        return data
