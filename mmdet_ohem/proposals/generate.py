"""Finding a dataset's store, and filling in what it lacks."""

from collections.abc import Mapping
from pathlib import Path

from ..utils.errors import UserError
from ..utils.files import get_cache_directory, is_writable
from ..utils.images import read_image
from ..utils.parallel import map_threads
from .search import METHOD, selective_search
from .store import ProposalStore, open_for_writing

STORE_DIRECTORY = 'ohem_proposals'


def _open(path: Path) -> ProposalStore | None:
    return ProposalStore(path) if (path / 'store.json').exists() else None


def ensure_store(
    images: Mapping[str, Path], data_root: Path, path: Path | None = None, workers: int | None = None
) -> ProposalStore:
    """Return a store that has all ``images`` (digest to file), running selective search on those it lacks.

    Without ``path`` the store is in ``data_root`` or, where that is read-only, in the user's cache.
    """
    directory = path or data_root / STORE_DIRECTORY / METHOD
    store = _open(directory)
    if store is not None:
        missing = [file for digest, file in images.items() if digest not in store]
        if not missing:
            return store
        if store.method != METHOD:
            raise UserError(
                f'{directory} has no proposals for {len(missing)} of {len(images)} images, such as {missing[0]}; '
                'import them too (an image that has changed needs new ones)'
            )
    if path is None and not is_writable(
        next(directory for directory in (directory, *directory.parents) if directory.exists())
    ):
        return ensure_store(images, data_root, get_cache_directory('proposals') / METHOD, workers)
    with open_for_writing(directory, METHOD) as writer:
        todo = [digest for digest in images if digest not in writer]
        proposals = map_threads(lambda d: selective_search(read_image(images[d])), todo, 'Selective search', workers)
        writer.extend(zip(todo, proposals, strict=True))
    return ProposalStore(directory)
