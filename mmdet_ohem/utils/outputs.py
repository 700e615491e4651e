"""Writing a command's outputs without overwriting a file that no command wrote."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from .files import atomic_path, compute_file_digest

MANIFEST_NAME = '.mmdet_ohem_outputs'  # one line per written file: the digest of its name and content


class OutputDirectory:
    """A directory in which outputs may replace earlier, unmodified outputs and nothing else."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, path / MANIFEST_NAME
        self._digests = set(self.manifest.read_text(errors='replace').split()) if self.manifest.is_file() else set()

    def is_output(self, name: str) -> bool:
        """Return whether the file ``name`` is as a command wrote it."""
        path = self.path / name
        return bool(self._digests) and path.is_file() and compute_file_digest(path, name) in self._digests

    @contextmanager
    def write(self, name: str) -> Iterator[Path]:
        """Yield a temporary path that becomes ``name``. Any other file with that name is renamed to a backup."""
        path = self.path / name
        with atomic_path(path) as temporary_path:
            yield temporary_path
            if (digest := compute_file_digest(temporary_path, name)) not in self._digests:
                self._digests.add(digest)
                with self.manifest.open('a') as file:
                    file.write(f'{digest}\n')
            if path.is_file() and not self.is_output(name):
                backups = (path.with_name(f'{path.stem}.backup{index}{path.suffix}') for index in count(1))
                backup = path.rename(next(backup for backup in backups if not backup.exists()))
                logging.getLogger('mmdet_ohem').warning(f'{path} is not an unmodified output; it is now {backup.name}')


def write_output(path: Path, content: str | bytes) -> None:
    """Write UTF-8 text or bytes through ``OutputDirectory``."""
    with OutputDirectory(path.parent).write(path.name) as temporary_path:
        temporary_path.write_bytes(content.encode(errors='backslashreplace') if isinstance(content, str) else content)
