"""Naming splits, dividing images into training and validation by the digest of their bytes, and recording which were trained on."""

import hashlib
import re
from collections.abc import Iterable

from ...utils.errors import UserError
from .records import Record

DEFAULT_MAX_VAL_DIGEST = '3' * 32  # a fifth of all digests are at most this
LOWEST_FIFTH = 'lowest_fifth'  # the division of a checkpoint that records no ``max_val_digest``
_PREFIX_LENGTH = 12  # hex digits of each digest that a checkpoint keeps
SPLIT_NAMES = 'train', 'val', 'trainval', 'test'
SPLIT_PATTERN = re.compile(r'(?<![a-z])(trainval|train|val|test-dev|test)(?:ing|id|idation)?(\d{4})?(?![a-z])')


def infer_split_name(parts: tuple[str, ...]) -> str:
    """Name a split after the innermost part of a path that names one: ``valid`` is ``val``."""
    matches = (SPLIT_PATTERN.search(part.lower()) for part in reversed(parts))
    return next((match[1] + (match[2] or '') for match in matches if match), '')


def resolve_max_val_digest(records: list[Record], requested: str | None = None) -> str:
    """Return the highest digest that goes to validation, so that an image's side depends on that image alone.

    If the default would leave one side empty, it moves just enough to give that side one image.
    """
    if requested not in (None, LOWEST_FIFTH):
        return requested
    digests = sorted({record.digest for record in records})
    if len(digests) < 2:
        raise UserError('one image cannot be split into training and validation; add images or pass --val-data')
    if requested == LOWEST_FIFTH:
        return digests[max(1, round(len(digests) / 5)) - 1]
    if digests[-1] <= DEFAULT_MAX_VAL_DIGEST:
        return digests[-2]
    return max(DEFAULT_MAX_VAL_DIGEST, digests[0])


def select_part(records: list[Record], part: str, max_val_digest: str) -> list[Record]:
    """Return the 'train' or the 'val' part. Byte copies stay together, and moving or renaming has no effect."""
    return [record for record in records if (record.digest <= max_val_digest) == (part == 'val')]


def compute_fingerprint(digests: Iterable[str]) -> str:
    """Identify a set of images, wherever it is."""
    return hashlib.sha256(''.join(sorted(digests)).encode()).hexdigest()[:16]


def pack_digests(digests: Iterable[str], packed: str = '') -> str:
    """Return the digests' prefixes, with those already in ``packed``, as one string."""
    return ' '.join(sorted({*packed.split(), *(digest[:_PREFIX_LENGTH] for digest in digests)}))


def count_packed(digests: Iterable[str], packed: str) -> int:
    """Count the ``digests`` that are in a result of ``pack_digests``."""
    prefixes = set(packed.split())
    return sum(digest[:_PREFIX_LENGTH] in prefixes for digest in digests)
