"""Where files go, and how they are written safely."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def get_cache_directory(name: str) -> Path:
    """Return a directory in the user's cache, made if need be."""
    default = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache', 'mmdet_ohem')
    directory = Path(os.environ.get('MMDET_OHEM_CACHE') or default, name)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def is_writable(directory: Path) -> bool:
    """Say whether a directory takes new files. One with no write bits does not, even for root."""
    return os.access(directory, os.W_OK) and bool(directory.stat().st_mode & 0o222)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a name to write to. The file takes the name ``path`` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{uuid.uuid4().hex[:8]}.{path.name}.partial')
    try:
        yield partial
        with partial.open('ab') as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(text.encode(errors='backslashreplace'))


def compute_file_digest(path: Path, prefix: str = '') -> str:
    """Return the digest of ``prefix`` followed by the file's bytes."""
    digest = hashlib.blake2b(prefix.encode(errors='backslashreplace'), digest_size=16)
    with path.open('rb') as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
