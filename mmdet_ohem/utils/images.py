"""Reading and checking images. Every image is used upright, as 8-bit BGR."""

import hashlib
import io
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from filelock import FileLock
from PIL import Image

from .errors import UserError
from .files import get_cache_directory, write_text
from .limits import MAX_PIXELS
from .parallel import map_threads

# What both Pillow, which checks an image, and OpenCV, which decodes it for mmdet, can read.
IMAGE_SUFFIXES = frozenset({
    '.jpg', '.jpeg', '.jpe', '.jfif', '.mpo', '.png', '.apng', '.bmp', '.dib', '.tif', '.tiff', '.webp', '.avif', '.gif',
    '.jp2', '.j2k', '.ppm', '.pgm', '.pbm', '.pnm', '.ras',
})  # fmt: skip
_EXIF_ORIENTATION = 0x0112


class ImageMetadata(NamedTuple):
    """What a check of one image found. The size is that of the upright image."""

    width: int
    height: int
    orientation: int
    mode: str
    digest: str  # of the file's bytes: the image's key in a proposal store
    max_16_bit_value: int | None = None  # None for an 8-bit image


def _open(path: Path) -> tuple[bytes, int, str, tuple[int, int], bool]:
    """Check that an image is whole; return its bytes, orientation, mode, stored size and whether it is a JPEG."""
    try:
        with Image.open(path) as header:
            if header.width * header.height > MAX_PIXELS:
                raise Image.DecompressionBombError
        data = path.read_bytes()
        with Image.open(io.BytesIO(data)) as image:
            properties = image.getexif().get(_EXIF_ORIENTATION, 1), image.mode, image.size, image.format == 'JPEG'
            image.draft(None, (1, 1))  # a JPEG then decodes at an eighth of its size
            image.load()  # OpenCV may fill a cut-off file with gray; Pillow objects
    except Image.DecompressionBombError:
        raise UserError(f'{path}: the image is over the limit of {MAX_PIXELS:,} pixels') from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f'{path}: not a readable image ({error})') from None
    return data, *properties


def _decode(data: bytes, path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)  # by default, as mmdet's loader does
    if image is None:
        raise UserError(f'{path}: not a readable image (OpenCV cannot decode it)')
    return image


def infer_bit_depth(max_16_bit_value: int | None) -> int | None:
    """Return how many bits a 16-bit image uses: 8, 12 or 16. None, for an 8-bit image, is returned unchanged."""
    return None if max_16_bit_value is None else next(bits for bits in (8, 12, 16) if max_16_bit_value < 2**bits)


def read_image(path: Path) -> np.ndarray:
    """Return an (H, W, 3) image, or raise a ``UserError`` that names the file."""
    data = _open(path)[0]
    image = _decode(data, path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if image.dtype == np.uint16 and (depth := infer_bit_depth(int(image.max()))) in (8, 12):
        return (image >> (depth - 8)).astype(np.uint8)
    return image if image.dtype == np.uint8 else _decode(data, path)


def _inspect(path: Path) -> ImageMetadata | UserError:
    try:
        data, orientation, mode, (width, height), is_jpeg = _open(path)
        pixels = None
        if not is_jpeg or orientation != 1 or not data.endswith(b'\xff\xd9'):
            pixels = _decode(data, path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            # A deeper image must also decode the way mmdet's loader reads it.
            height, width = (pixels if pixels.dtype == np.uint8 else _decode(data, path)).shape[:2]
    except UserError as error:
        return error
    orientation = orientation if orientation in range(1, 9) else 1
    max_value = int(pixels.max()) if pixels is not None and pixels.dtype == np.uint16 else None
    return ImageMetadata(width, height, orientation, mode, hashlib.blake2b(data, digest_size=16).hexdigest(), max_value)


def inspect_images(paths: Iterable[Path]) -> dict[Path, ImageMetadata | UserError]:
    """Check images on all cores. Metadata is cached until a file's size or times change."""
    directories = defaultdict(list)
    for path in paths:
        directories[path.parent].append(path)
    results: dict[Path, ImageMetadata | UserError] = {}
    root = get_cache_directory('image_facts_v2')
    for directory, files in directories.items():
        cache = root / f'{hashlib.sha256(bytes(directory.resolve())).hexdigest()[:32]}.json'
        with FileLock(f'{cache}.lock'):
            known = json.loads(cache.read_bytes()) if cache.exists() else {}
            stamps = {path: [(s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns] for path in files}
            stale = [path for path, stamp in stamps.items() if known.get(path.name, [])[:3] != stamp]
            for path, metadata in zip(stale, map_threads(_inspect, stale, 'Checking images'), strict=True):
                results[path] = metadata
                if isinstance(metadata, ImageMetadata):
                    known[path.name] = [*stamps[path], *metadata]
            if stale:
                write_text(cache, json.dumps(known))
        results.update({path: ImageMetadata(*known[path.name][3:]) for path in files if path not in results})
    return results
