"""Reading and writing files without losing anything."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from difflow.base.errors import InputError

PathLike = str | os.PathLike[str]


def read_bytes(path: Path, *, limit: float = math.inf, most: int = -1) -> bytes:
    """The first `most` bytes, or all, of a file that may hold up to `limit`."""
    try:
        size = path.stat().st_size
        if size > limit:
            raise InputError(f"{path} has {size:,} bytes, over the limit of {limit:,}. Split or thin it.")
        with path.open("rb") as file:
            content = file.read(most)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if not content.strip():
        raise InputError(f"{path} is empty. Export or copy it again.")
    return content


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only once it has been written in full."""
    target = Path(path)
    scratch = target.with_name(f".{target.stem}.{os.getpid()}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror}. Choose another path.") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()
