"""Making annotations agree with one list of classes."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ...utils.errors import UserError
from .file_index import normalize_name
from .records import Record, ValidationReport

_BACKGROUND_NAMES, _IGNORE_NAME = ('_background_', '__background__'), '__ignore__'  # markers that tools write as labels


def find_classes(declared: Iterable[str], used: Iterable[str]) -> list[str]:
    """List the declared classes in order, then the others by name, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for name in declared:
        spellings.setdefault(normalize_name(name), ' '.join(name.split()))
    for name, _ in sorted(Counter(used).items(), key=lambda item: (normalize_name(item[0]), -item[1], item[0])):
        spellings.setdefault(normalize_name(name), ' '.join(name.split()))
    return [name for key, name in spellings.items() if key not in (*_BACKGROUND_NAMES, _IGNORE_NAME)]


def assign_labels(records: list[Record], classes: Sequence[str], report: ValidationReport) -> None:
    """Label each box by its name, never by its position in a file."""
    exact = {name: label for label, name in enumerate(classes)}
    if len(exact) < len(classes):
        raise UserError(f'the class {Counter(classes).most_common(1)[0][0]!r} is listed twice')
    normalized = {normalize_name(name): label for name, label in reversed(exact.items())}
    for record in records:
        for box in record.boxes:
            name = box.name.strip()
            box.label = exact[name] if name in exact else normalized.get(normalize_name(name), -1)
            if box.label < 0 and normalize_name(name) in _BACKGROUND_NAMES:
                report.add(f'box named {name} dropped, because background is no class', record.get_file_name())
            elif box.label < 0 and normalize_name(name) == _IGNORE_NAME and classes:
                report.add(f'shape named {name} kept as an ignore region', record.get_file_name())
                box.name, box.label, box.ignore = classes[0], 0, True
            elif box.label < 0:
                report.add(
                    f'box of the unlisted class {name!r} dropped, so it counts as background', record.get_file_name()
                )
            elif box.name != classes[box.label]:
                report.add(f'class {box.name!r} read as {classes[box.label]!r}', record.get_file_name())
                box.name = classes[box.label]
        record.boxes = [box for box in record.boxes if box.label >= 0]


def find_unlearnable_classes(training: Iterable[Record], held_out: Iterable[Record]) -> list[str]:
    """Return the classes that have validation or test objects and no training object."""
    trained = {normalize_name(box.name) for record in training for box in record.boxes if not box.ignore}
    names = {box.name for record in held_out for box in record.boxes if not box.ignore}
    return sorted(name for name in names if normalize_name(name) not in trained)
