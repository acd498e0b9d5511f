"""Files packed with gzip."""

import gzip
import math
import zlib
from pathlib import Path

from difflow.base.errors import InputError

_PIECE = 2**24


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def unzip(path: Path, *, limit: float = math.inf, most: int | None = None) -> bytes:
    """The first `most` bytes, or all, of a content that may be up to `limit` long."""
    pieces, size = [], 0
    try:
        with gzip.open(path) as file:
            if most is not None:
                return file.read(most)
            while piece := file.read(_PIECE):
                if (size := size + len(piece)) > limit:
                    raise InputError(f"it unpacks to over the limit of {limit:,} bytes. Split or thin it.")
                pieces.append(piece)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip archive is cut short or damaged ({error}). Copy it again.") from None
    return b"".join(pieces)
