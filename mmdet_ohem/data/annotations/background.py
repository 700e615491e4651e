"""Directories of unlabelled images that contain no object."""

from pathlib import Path

from ...utils.errors import UserError
from .file_index import FileIndex
from .records import Record, ValidationReport
from .splits import infer_split_name, resolve_max_val_digest, select_part
from .validation import fit_to_images

ROLES = 'train', 'val', 'test'


def read_background(directory: str | Path, role: str | None, report: ValidationReport) -> list[Record]:
    """Check the images under ``directory``, and return those of a role in ``ROLES``, or all for None.

    Subdirectories named as splits decide the roles. Without a validation or test one, the images are divided 80/20.
    """
    root = Path(directory).expanduser().absolute()
    if not root.is_dir() or not (paths := FileIndex(root).images):
        raise UserError(f'--background {directory} is not a directory with images')
    records = [
        Record(f'background/{path.relative_to(root).as_posix()}', path, path, is_background=True) for path in paths
    ]
    records = fit_to_images(records, report)
    report.raise_errors()
    splits: dict[str, list[Record]] = {name: [] for name in ROLES}
    for record in records:
        name = infer_split_name(record.path.relative_to(root).parts[:-1]).rstrip('0123456789')
        splits.get(name, splits['train']).append(record)
    if role is None:
        selected = records
    elif held_out := splits['val'] + splits['test']:
        digests = {record.digest for record in held_out}
        training = [record for record in splits['train'] if record.digest not in digests]
        selected = training if role == 'train' else splits[role] or held_out
    elif len({record.digest for record in records}) == 1:
        selected = records if role == 'train' else []
    else:
        selected = select_part(records, 'train' if role == 'train' else 'val', resolve_max_val_digest(records))
    return list({record.digest: record for record in selected}.values())
