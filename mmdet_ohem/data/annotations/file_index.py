"""One pass over a data directory, and matching annotations to the images in it."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...proposals.generate import STORE_DIRECTORY
from ...utils.errors import UserError
from ...utils.images import IMAGE_SUFFIXES

_SKIPPED = {'__MACOSX', 'SegmentationClass', 'SegmentationObject', 'work_dirs', STORE_DIRECTORY}
Parts = tuple[str, ...]


def normalize_name(text: str) -> str:
    """Reduce a name to what matters in matching: not letter case, spacing or Unicode form."""
    return ' '.join(unicodedata.normalize('NFC', text).casefold().split())


def normalize_stem(name: str) -> str:
    """Normalize a file name or path, without its directories and any image extension."""
    name = name.replace('\\', '/').rpartition('/')[2]
    stem, suffix = os.path.splitext(name)
    return normalize_name(stem if suffix.lower() in IMAGE_SUFFIXES else name)


class _Query(NamedTuple):
    """Where a file is expected. All parts are relative to the index's root."""

    named: Parts  # the directories in the name that an annotation gives
    location: Parts  # the annotation file's directory
    words: frozenset[str]  # those parts, and the words of a dataset file's name

    def score_directory(self, directory: Parts) -> tuple[int, ...]:
        """Return a key that is higher the better ``directory`` fits."""
        named_count = sum(takewhile(bool, map(str.__eq__, reversed(self.named), reversed(directory))))
        aligned_count = sum(map(str.__eq__, self.location, directory))
        is_conventional = directory[-1:] == ('JPEGImages',)
        return (
            named_count,
            directory == self.location,
            len(self.words.intersection(directory)),
            is_conventional,
            aligned_count,
        )


class _DirectorySet:
    """Finds the directories that fit a query best, without scoring all of them."""

    def __init__(self, directories: Iterable[Parts]) -> None:
        self.directories = list(dict.fromkeys(directories))
        self._by_suffix: dict[Parts, list[Parts]] = defaultdict(list)
        self._by_word: dict[str, list[Parts]] = defaultdict(list)
        for directory in self.directories:
            self._by_suffix[('/', *directory)].append(directory)
            for index, word in enumerate(directory):
                self._by_suffix[directory[index:]].append(directory)
                self._by_word[word].append(directory)

    def find_best(self, query: _Query) -> list[Parts]:
        """Return the best directory, or all that tie."""
        suffixes = (query.named[index:] for index in range(len(query.named)))
        named = next(filter(None, map(self._by_suffix.get, suffixes)), None)
        postings = list(
            filter(None, [self._by_suffix.get(('/', *query.location)), *map(self._by_word.get, sorted(query.words))])
        )
        candidates = min(postings, key=len, default=self.directories)
        if named:
            narrowed = (
                [d for d in candidates if query.score_directory(d)[0] == query.score_directory(named[0])[0]]
                if len(candidates) < len(named)
                else []
            )
            candidates = narrowed or named
        best = max(map(query.score_directory, candidates))
        return list(dict.fromkeys(directory for directory in candidates if query.score_directory(directory) == best))


class FileIndex:
    """The files under a directory, by kind."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.images: list[Path] = []
        self.files: dict[str, list[Path]] = defaultdict(list)  # the rest, by extension
        self._parts: dict[str, Parts] = {}
        self._groups: dict[tuple[str, str], tuple[_DirectorySet, dict[Parts, list[Path]]]] = {}
        self._better_directories: dict[tuple[_Query, Parts], bool] = {}
        seen = set()
        for directory, subdirectories, names in os.walk(root, followlinks=True):
            real = os.path.realpath(directory)
            if real in seen:  # a link back into the tree
                subdirectories.clear()
                continue
            seen.add(real)
            subdirectories[:] = sorted(
                name for name in subdirectories if name not in _SKIPPED and not name.startswith('.')
            )
            parent = Path(directory)
            for name in sorted(names):
                if not name.startswith('.'):
                    suffix = os.path.splitext(name)[1].lower()
                    (self.images if suffix in IMAGE_SUFFIXES else self.files[suffix]).append(parent / name)

    @cached_property
    def _by_stem(self) -> dict[tuple[str, str], list[Path]]:
        """The files by ('', stem) for images, and by (extension, stem) for the others."""
        index = defaultdict(list)
        for suffix, paths in (('', self.images), *((key, self.files[key]) for key in ('.xml', '.json', '.txt'))):
            for path in paths:
                index[suffix, normalize_stem(path.stem if suffix else path.name)].append(path)
        return dict(index)

    @cached_property
    def _stems_by_directory(self) -> dict[Parts, set[str]]:
        stems = defaultdict(set)
        for path in self.images:
            stems[self._get_directory(path)].add(normalize_stem(path.name))
        return stems

    @cached_property
    def _image_directories(self) -> _DirectorySet:
        return _DirectorySet(self._stems_by_directory)

    def _get_directory(self, path: Path) -> Parts:
        if (directory := os.path.dirname(path)) not in self._parts:
            self._parts[directory] = Path(os.path.relpath(directory, self.root)).parts
        return self._parts[directory]

    def _find_best(self, key: tuple[str, str], query: _Query) -> list[Path]:
        if len(paths := self._by_stem.get(key, [])) < 2:
            return paths
        if key not in self._groups:
            by_directory = defaultdict(list)
            for path in paths:
                by_directory[self._get_directory(path)].append(path)
            self._groups[key] = _DirectorySet(by_directory), by_directory
        directories, paths_by_directory = self._groups[key]
        return [path for directory in directories.find_best(query) for path in paths_by_directory[directory]]

    def _is_namesake(self, directory: Parts, query: _Query, source: Path) -> bool:
        """Return whether an image in ``directory`` only has the name of the one that ``source`` describes.

        That is so if a better-fitting directory reuses its file names, or if it has its own annotation file.
        """
        if (query, directory) not in self._better_directories:
            stems, best = self._stems_by_directory, self._image_directories.find_best(query)[0]
            is_stray = best == query.location and 2 * len(stems[best]) < len(stems[directory])  # a few copies
            is_better = query.score_directory(best)[:4] > query.score_directory(directory)[:4] and not is_stray
            self._better_directories[query, directory] = is_better and not stems[best].isdisjoint(stems[directory])
        if self._better_directories[query, directory]:
            return True
        reverse = _Query((), directory, frozenset(directory))
        owners = self._find_best((source.suffix.lower(), normalize_stem(source.stem)), reverse)
        is_owned = (
            bool(owners)
            and reverse.score_directory(self._get_directory(owners[0]))[:3]
            > reverse.score_directory(query.location)[:3]
        )
        return is_owned and not query.score_directory(directory)[0]

    def has_image(self, name: str) -> bool:
        """Return whether any image is called ``name``."""
        return ('', normalize_stem(name)) in self._by_stem

    def find_image(self, name: str, source: Path, hint: str = '') -> Path | None:
        """Return the image that the annotation file ``source`` calls ``name``, in any letter case and with any extension.

        Of several, the one wins whose directories are in ``name``, or else are most like those of ``source``; then
        the one whose whole file name is ``name`` or ``hint``. A tie is an error.
        """
        *named, file_name = PurePosixPath(name.replace('\\', '/')).parts or ('',)
        location = self._get_directory(source)
        source_words = () if source.stem == name else (*source.stem.split('_'), source.stem)
        query = _Query(tuple(named), location, frozenset((*location, *source_words)))
        paths = self._find_best(('', normalize_stem(name)), query)
        if len(paths) > 1:
            paths = (
                [p for p in paths if p.name in (file_name, hint)] or [p for p in paths if p.stem == file_name] or paths
            )
        if len(paths) > 1:
            raise UserError(f'{name!r} could be {paths[0]} or {paths[1]}; move one away')
        return paths[0] if paths and not self._is_namesake(self._get_directory(paths[0]), query, source) else None

    def describe_missing(self, name: str) -> str:
        """Return the error message for a ``name`` that ``find_image`` did not find."""
        others = self._by_stem.get(('', normalize_stem(name)))
        return f'no image named {name!r} under {self.root}' + (
            f' ({others[0]} belongs to another directory)' if others else ''
        )
