"""The proposal store: boxes on disk, keyed by the digest of each image file.

Format 2 is a directory of ``store.json`` and any number of segments, each a pair of files:

    store.json       {"format": 2, "method": what made the boxes}
    boxes<name>.bin  rows of x1, y1, x2, y2 as little-endian float32, each image's best first
    index<name>.bin  an entry per image: 32 hex digits of digest, first row (uint64), row count (uint64)

Format 1 is the same with one segment, whose name is empty. Each writer makes a segment of its own, so no file has two
writers even where file locks do not work. Boxes reach the disk before the entries that point to them, so an
interrupted writer leaves a valid store and a reader needs no lock. Of two entries for one digest the later counts.
"""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..utils.errors import UserError
from ..utils.files import write_text
from ..utils.limits import check_proposal_count

FORMAT = 2
_ENTRY = np.dtype([('digest', 'S32'), ('start', '<u8'), ('count', '<u8')])
_ROW_BYTES = 16
_COMMIT_EVERY = 64  # images


class ProposalStore:
    """Read access to a store. Only the index is held in memory."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        try:
            meta = json.loads((self.path / 'store.json').read_bytes())
            version, self.method = meta['format'], meta['method']
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f'{self.path} is not a proposal store; `mmdet-ohem proposals import` makes one') from None
        if version not in (1, FORMAT):
            raise UserError(f'{self.path} has store format {version}, and this release reads up to format {FORMAT}')
        self._read_index()

    def _read_segment(self, name: str) -> np.ndarray:
        data = (self.path / f'index{name}.bin').read_bytes()
        entries = np.frombuffer(data, _ENTRY, len(data) // _ENTRY.itemsize)
        ends = entries['start'] + entries['count']
        if int(ends.max(initial=0)) * _ROW_BYTES > (self.path / f'boxes{name}.bin').stat().st_size:
            raise UserError(f'{self.path}: boxes{name}.bin was truncated; copy the store again, or delete it')
        if (entries['start'][1:] != ends[:-1]).any():
            raise UserError(f'{self.path} was damaged by two simultaneous writers; delete it, and build it again')
        return entries

    def _read_index(self) -> None:
        self._names = sorted(path.stem.removeprefix('index') for path in self.path.glob('index*.bin'))
        segments = [self._read_segment(name) for name in self._names]
        entries = np.concatenate([np.zeros(0, _ENTRY), *segments])
        segment_indices = np.repeat(np.arange(len(segments)), [len(segment) for segment in segments])
        self._digests, newest = np.unique(entries['digest'][::-1], return_index=True)
        self._spans = np.stack([segment_indices, entries['start'], entries['count']], axis=1)[::-1][newest].astype(
            np.int64
        )

    def __len__(self) -> int:
        return len(self._digests)

    def _find(self, digest: str) -> int | None:
        index = int(self._digests.searchsorted(digest.encode()))
        return index if index < len(self) and self._digests[index] == digest.encode() else None

    def __contains__(self, digest: str) -> bool:
        return self._find(digest) is not None

    def __getitem__(self, digest: str) -> np.ndarray:
        index = self._find(digest)
        if index is None:
            raise KeyError(digest)
        segment, start, count = self._spans[index].tolist()
        path = self.path / f'boxes{self._names[segment]}.bin'
        return np.fromfile(path, '<f4', 4 * count, offset=start * _ROW_BYTES).astype(np.float32).reshape(count, 4)


class StoreWriter(ProposalStore):
    """A store that this process may add to. Get one from ``open_for_writing``."""

    def extend(self, items: Iterable[tuple[str, np.ndarray]]) -> None:
        """Add (digest, boxes) pairs in a new segment, committing as it goes."""
        items, end = iter(items), 0
        name = f'-{len(self._names):06}-{uuid.uuid4().hex[:12]}'
        while batch := list(islice(items, _COMMIT_EVERY)):
            entries = np.zeros(len(batch), _ENTRY)
            for i, (digest, boxes) in enumerate(batch):
                check_proposal_count(len(boxes), self.path)
                entries[i] = digest, end, len(boxes)
                end += len(boxes)
            for kind, data in (('boxes', np.concatenate([b for _, b in batch]).astype('<f4')), ('index', entries)):
                with (self.path / f'{kind}{name}.bin').open('ab') as file:
                    file.write(data.tobytes())
                    file.flush()
                    os.fsync(file.fileno())
        self._read_index()


@contextmanager
def open_for_writing(path: Path, method: str) -> Iterator[StoreWriter]:
    """Lock a store, made if need be. The lock, which has no timeout, only saves other writers from repeating the work."""
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / 'write.lock'):
        if (path / 'store.json').exists() and (saved_method := ProposalStore(path).method) != method:
            raise UserError(f'{path} holds {saved_method} proposals, not {method}; choose another directory')
        write_text(path / 'store.json', json.dumps({'format': FORMAT, 'method': method}))
        yield StoreWriter(path)
