"""Input limits, set well above real use."""

from pathlib import Path

from .errors import UserError

MAX_PIXELS = 175_000_000
MAX_PROPOSALS = 100_000  # per image
MAX_XML_BYTES = 16 * 2**20
MAX_CVAT_BYTES = 512 * 2**20
MAX_YAML_BYTES = 2**20  # also a file of class names
MAX_LABEL_BYTES = 16 * 2**20  # one image's YOLO rows
MAX_LIST_BYTES = 256 * 2**20
MAX_JSON_BYTES = 2 * 2**30


def read_limited(path: Path, limit: int) -> bytes:
    """Return a file's bytes, or reject it unread when it is larger than ``limit``."""
    size = path.stat().st_size
    if size > limit:
        raise UserError(f'{path}: {size:,} bytes is over the limit of {limit // 2**20:,} MiB for such a file')
    return path.read_bytes()


def check_proposal_count(count: int, where: object) -> None:
    """Reject more proposals for one image than the limit."""
    if count > MAX_PROPOSALS:
        raise UserError(f'{where}: {count:,} proposals for one image is over the limit of {MAX_PROPOSALS:,}')
