"""Recognizing a dataset's layout and its splits."""

import mmap
import os
from collections import defaultdict
from pathlib import Path

from ...utils.errors import NoAnnotationsError, UserError
from ...utils.limits import MAX_JSON_BYTES
from .cvat import list_subsets
from .documents import read_root_tag
from .file_index import FileIndex
from .records import AnnotationFile, ValidationReport
from .splits import SPLIT_PATTERN, infer_split_name
from .yolo_discovery import discover_yolo, find_label_files

_UNSUPPORTED_FORMATS = {
    '.csv': 'CSV',
    '.tsv': 'CSV',
    '.xlsx': 'a spreadsheet',
    '.tfrecord': 'TFRecord',
    '.zip': 'a ZIP archive',
    '.jsonl': 'JSON Lines',
}
_EXPORT_ADVICE = 'export or unpack the data as COCO, YOLO, PASCAL VOC, LabelMe or "CVAT for images"'


def _detect_json_format(path: Path) -> str | None:
    """Tell COCO boxes and LabelMe from other JSON, without parsing what may be gigabytes."""
    if not (size := path.stat().st_size):
        return None
    with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if size > MAX_JSON_BYTES or data.find(b'"file_name"') >= 0:
            return None if path.name.startswith(('captions_', 'person_keypoints_', 'stuff_', 'panoptic_')) else 'coco'
        return 'labelme' if data.find(b'"shapes"') >= 0 else None


def _detect_xml_format(path: Path, index: FileIndex) -> str:
    return 'cvat' if not index.has_image(path.stem) and read_root_tag(path) == 'annotations' else 'voc'


class Layout:
    """The annotation files under a path, by split.

    Attributes:
        root: The directory that holds both images and annotations.
        splits: The files by split name. What belongs to no split is under ``''``.
        everything: The files that give every annotated image.
        report: The problems found so far.
    """

    def __init__(self, path: str | Path, image_dir: str | Path | None = None) -> None:
        path = Path(os.path.abspath(Path(path).expanduser()))
        if not path.exists():
            raise UserError(f'{path} does not exist')
        suffix = path.suffix.lower() if path.is_file() else None
        if suffix in _UNSUPPORTED_FORMATS:
            raise UserError(f'{path} is {_UNSUPPORTED_FORMATS[suffix]}, which is not supported; {_EXPORT_ADVICE}')
        directory = path if suffix is None else path.parent
        if suffix == '.txt' and directory.parent.name.lower() == 'imagesets':
            directory = directory.parents[1]
        self.file_index = own = FileIndex(directory)
        if image_dir or (not own.images and (suffix or any(own.files[key] for key in ('.xml', '.json', '.txt')))):
            self.file_index = FileIndex(
                Path(os.path.abspath(image_dir or directory.parent))
            )  # a sibling has the images
            for key, paths in self.file_index.files.items():  # class names can be there too
                own.files[key] = own.files[key] or [
                    p for p in paths if p.parent == directory.parent and (key in ('.yaml', '.yml', '.names'))
                ]
            own.files['.txt'] += [p for p in self.file_index.files['.txt'] if p == directory.parent / 'classes.txt']
            self.file_index.files = own.files
        self.path, self.root, self.report = path, self.file_index.root, ValidationReport()
        self.splits: dict[str, list[AnnotationFile]] = defaultdict(list)
        self.everything: list[AnnotationFile] = []
        if suffix is None:
            self._discover_directory()
        else:
            self._discover_file(suffix)
        self.splits = dict(self.splits)

    def _add_file(self, file: AnnotationFile, parts: tuple[str, ...]) -> None:
        self.everything.append(file)
        for subset in list_subsets(file.path) if file.format == 'cvat' else [None]:
            self.splits[infer_split_name((*parts, subset or ''))].append(file._replace(subset=subset))

    def _discover_yolo(self, label_paths: list[Path], given: Path | None) -> None:
        self.everything, self.splits = discover_yolo(self.file_index, label_paths, given, self.report)

    def _discover_file(self, suffix: str) -> None:
        path = self.path
        if suffix in ('.yaml', '.yml') or path.name.lower() == 'classes.txt':
            self._discover_yolo(find_label_files(self.file_index), None if suffix == '.txt' else path)
        elif suffix in ('.txt', '.xml'):
            self._add_file(
                AnnotationFile(path, 'voc_list' if suffix == '.txt' else _detect_xml_format(path, self.file_index)), ()
            )
        else:
            self._add_file(AnnotationFile(path, _detect_json_format(path) or 'coco'), ())

    def _discover_directory(self) -> None:
        """Use one format. Converters often leave the others' files behind, so the richer formats come first."""
        index, files = self.file_index, self.file_index.files
        lists = [p for p in files['.txt'] if [part.lower() for part in p.parts[-3:-1]] == ['imagesets', 'main']]
        if lists and (files['.xml'] or not find_label_files(index)):
            self.everything = [AnnotationFile(path, 'voc') for path in files['.xml']]
            for path in lists:
                self.splits[f'{path.parents[2].name}/{path.stem}'].append(AnnotationFile(path, 'voc_list'))
            return
        paths: dict[str | None, list[Path]] = defaultdict(list)
        for path in files['.xml'] + files['.json']:
            paths[
                _detect_xml_format(path, index) if path.suffix.lower() == '.xml' else _detect_json_format(path)
            ].append(path)
        if files['.xml'] and paths['coco']:
            raise UserError(
                f'{self.path} has both XML ({files[".xml"][0]}) and COCO JSON ({paths["coco"][0]}); pass the JSON file or '
                'the XML file or directory'
            )
        paths['yolo'] = find_label_files(index)
        formats = [name for name in ('cvat', 'voc', 'coco', 'labelme', 'yolo') if paths[name]]
        for name in formats[1:]:
            self.report.add(
                f'set of {len(paths[name])} {name} files ignored, because there are {formats[0]} files',
                paths[name][0].name,
            )
        if not formats:
            for suffix, name in _UNSUPPORTED_FORMATS.items():
                if files[suffix]:
                    raise UserError(f'{files[suffix][0]} is {name}, which is not supported; {_EXPORT_ADVICE}')
            if len(files['.json']) != 1:
                raise NoAnnotationsError(f'no VOC, COCO, YOLO, LabelMe or CVAT annotations under {self.path}')
            formats, paths['coco'] = ['coco'], files['.json']  # so that the parser says what is wrong with it
        if formats[0] == 'yolo':
            self._discover_yolo(paths['yolo'], None)
            return
        for path in paths[formats[0]]:
            parts = path.parts[len(self.path.parts) :]
            self._add_file(AnnotationFile(path, formats[0]), parts if formats[0] in ('coco', 'cvat') else parts[:-1])

    def has_split(self, split: str) -> bool:
        """Say whether ``get_files(split)`` would succeed."""
        return all(len(self._match_splits(name)) == 1 for name in split.split('+'))

    def _match_splits(self, name: str) -> list[str]:
        if name in self.splits:
            return [name]
        matches = [key for key in self.splits if key.rpartition('/')[2] == name]
        requested = SPLIT_PATTERN.fullmatch(name.lower())
        if matches or not requested or requested[2]:
            return matches
        return [
            key
            for key in self.splits
            if (m := SPLIT_PATTERN.fullmatch(key.rpartition('/')[2].lower())) and m[1] == requested[1]
        ]

    def get_files(self, split: str | None) -> list[AnnotationFile]:
        """Return the files of a split, of several joined by ``+``, or of everything.

        ``train`` also finds ``VOC2007/train`` or ``train2017``, if there is only one such.
        """
        if split is None:
            return self.everything
        files = []
        for name in split.split('+'):
            matches = self._match_splits(name)
            if len(matches) > 1:
                raise UserError(
                    f'{self.root}: the split {name!r} could be {" or ".join(matches)}; name one, or pass its directory'
                )
            if not matches:
                known = ', '.join(key for key in self.splits if key and '_' not in key.rpartition('/')[2]) or 'none'
                raise UserError(f'{self.root} has no split {name!r} (its splits: {known})')
            files += self.splits[matches[0]]
        return files

    def find_split(self, *names: str) -> str | None:
        """Return the full name of the first of these splits that exists."""
        for name in names:
            if matches := self._match_splits(name):
                self.get_files(name)  # rejects a name that is ambiguous
                return matches[0]
        return None

    def add_unsplit_directories(self, split: str | None) -> str | None:
        """Extend a training split by the annotations that are in no split, if they have directories of their own."""
        directories = {os.path.dirname(file.path) for name, files in self.splits.items() if name for file in files}
        unsplit = self.splits.get('', ())
        is_separate = not any(os.path.dirname(file.path) in directories for file in unsplit)
        return f'{split}+' if split and unsplit and is_separate else split
