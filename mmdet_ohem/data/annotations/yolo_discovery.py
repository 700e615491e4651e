"""Finding a YOLO dataset's label files, their class names and their splits."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from ...utils.errors import UserError
from ...utils.limits import MAX_LIST_BYTES, MAX_YAML_BYTES
from .documents import read_lines, read_yaml
from .file_index import FileIndex
from .records import AnnotationFile, ValidationReport
from .splits import SPLIT_NAMES, infer_split_name

_NAME_FILES = 'classes.txt', 'labels.txt', '_darknet.labels'


def find_label_files(index: FileIndex) -> list[Path]:
    """Return the text files named after an image, and any others beside them or under ``labels`` that start as a row."""
    paths = [path for path in index.files['.txt'] if path.name.lower() not in _NAME_FILES]
    has_image = [index.has_image(path.stem) for path in paths]
    directories = {os.path.dirname(path) for path, is_named in zip(paths, has_image, strict=True) if is_named}

    def is_orphan(path: Path) -> bool:
        if os.path.dirname(path) not in directories and 'labels' not in path.parts[len(index.root.parts) : -1]:
            return False
        with path.open('rb') as file:
            fields = file.readline(256).split()
        return len(fields) >= 5 and fields[0].isdigit()

    return [path for path, is_named in zip(paths, has_image, strict=True) if is_named or is_orphan(path)]


def _parse_names(names: object, path: Path) -> tuple[str, ...]:
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise UserError(f'{path}: the keys of "names" must be 0 to {len(names) - 1}')
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not names:
        raise UserError(f'{path}: expected a list of class names')
    for number, name in enumerate(names, 1):
        if not (isinstance(name, str) and name.strip()):
            raise UserError(f'{path}: name or line {number} is blank or not text, so the later class ids are ambiguous')
    return tuple(names)


def _read_yaml_description(path: Path) -> dict:
    data = read_yaml(path)
    return data | {'names': _parse_names(data['names'], path)} if isinstance(data, dict) and 'names' in data else {}


def _read_text_description(path: Path) -> dict:
    return {'names': _parse_names('\n'.join(read_lines(path, MAX_YAML_BYTES)).rstrip().split('\n'), path)}


def _read_descriptions(index: FileIndex, given: Path | None) -> dict[Path, dict]:
    """Return the files that name the classes: the YAML ones, else those in ``_NAME_FILES``, else the ``.names`` ones."""
    if given:
        if not (description := _read_yaml_description(given)):
            raise UserError(f'{given} has no "names", so it does not describe a YOLO dataset')
        return {given: description}
    yaml_descriptions = {path: _read_yaml_description(path) for path in index.files['.yaml'] + index.files['.yml']}
    paths = [path for path in index.files['.txt'] + index.files['.labels'] if path.name.lower() in _NAME_FILES]
    return {path: data for path, data in yaml_descriptions.items() if data} or {
        path: _read_text_description(path) for path in paths or index.files['.names']
    }


def _choose_description(descriptions: dict[Path, dict], directory: Path) -> Path | None:
    """Return the description nearest above ``directory`` or, with none above it, any. They must agree."""
    nearest = ([path for path in descriptions if path.parent == parent] for parent in (directory, *directory.parents))
    paths = next(filter(None, nearest), list(descriptions))
    paths = [path for path in paths if path.name == 'data.yaml'] or paths
    for other in paths[1:]:
        if descriptions[other]['names'] != descriptions[paths[0]]['names']:
            raise UserError(
                f'{paths[0]} and {other} list different classes for {directory}; pass the right YAML file, or remove one'
            )
    return paths[0] if paths else None


def _resolve_path(value: str, base: Path) -> Path | None:
    """Find a path from the author's machine under ``base``, by its longest ending that names the same split."""
    parts = tuple(part for part in PurePosixPath(value.replace('\\', '/')).parts if part not in ('/', '..'))
    endings = (parts[start:] for start in range(max(1, len(parts))))
    paths = (base.joinpath(*end) for end in endings if infer_split_name(end[-2:]) == infer_split_name(parts[-2:]))
    return next(filter(os.path.exists, paths), None)


def _find_split_sources(
    index: FileIndex, descriptions: dict[Path, dict], report: ValidationReport
) -> dict[str, list[Path]]:
    """Return each split's image directories and list files."""
    sources = defaultdict(list)
    for path, data in descriptions.items():
        for split in SPLIT_NAMES:
            values = data[split] if isinstance(data.get(split), list) else [data.get(split)]
            for value in (value for value in values if isinstance(value, str) and value not in ('', 'null', '~')):
                prefix = data['path'] if isinstance(data.get('path'), str) else '.'
                if source := _resolve_path(f'{prefix}/{value}', path.parent):
                    sources[split].append(source)
                else:
                    report.add(f'{split} path that does not exist here ignored', f'{value} in {path.name}')
    for split in ('val', 'test'):
        if sources.get(split) and sources[split] == sources.get('train'):
            report.add(f'{split} path that is also the train path ignored', sources.pop(split)[0].name)
    if not sources:  # Darknet's lists
        for path in index.files['.txt']:
            if path.stem.lower() in (*SPLIT_NAMES, 'valid') and not index.has_image(path.stem):
                sources[infer_split_name((path.stem,))].append(path)
    return sources


def _find_split_images(index: FileIndex, source: Path, report: ValidationReport) -> set[Path]:
    if source.is_dir():
        directory = source.with_name('images') if source.name == 'labels' else source
        return {path for path in index.images if path.parts[: len(directory.parts)] == directory.parts}
    images = set()
    for name in filter(None, read_lines(source, MAX_LIST_BYTES)):
        if image := index.find_image(name, source):
            images.add(image)
        else:
            report.add('listed image that does not exist ignored', f'{name} in {source.name}')
    return images


def discover_yolo(
    index: FileIndex, label_paths: list[Path], given: Path | None, report: ValidationReport
) -> tuple[list[AnnotationFile], dict[str, list[AnnotationFile]]]:
    """Return all label files, and those of each split. ``given`` is a YAML file that the user named."""
    descriptions = _read_descriptions(index, given)
    choose = cache(lambda directory: _choose_description(descriptions, Path(directory)))
    chosen = [choose(os.path.dirname(path)) for path in label_paths]
    files = [
        AnnotationFile(path, 'yolo', None, data.get('names'), 'kpt_shape' in data)
        for path, key in zip(label_paths, chosen, strict=True)
        for data in [descriptions[key] if key else {}]
    ]
    sources = _find_split_sources(index, {key: descriptions[key] for key in dict.fromkeys(chosen) if key}, report)
    images = {
        name: set().union(*(_find_split_images(index, path, report) for path in paths))
        for name, paths in sources.items()
    }
    splits = defaultdict(list)
    for file in files:
        image = None
        with suppress(UserError):  # the parser reports it
            image = index.find_image(file.path.stem, file.path) if images else None
        if not (names := [name for name, members in images.items() if image in members]):
            name = infer_split_name(file.path.parts[len(index.root.parts) : -1])
            names = ['' if image and name in images else name]
        for name in names:
            splits[name].append(file)
    return files, splits
