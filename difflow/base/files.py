"""Reading and writing files without losing anything."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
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


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")


def nearest_existing(path: Path) -> Path:
    """Itself, or else the first of its parents that exists."""
    return next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))


def check_writable(paths: Iterable[Path], cure: str) -> None:
    """Refuse files that could not be written later. Nothing is written now."""
    folders = set()
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, but a file of that name is to be written. {cure}")
        folders.add(path.parent)
    for folder in sorted(map(nearest_existing, folders)):
        if not folder.is_dir():
            raise InputError(f"{folder} is a file, but a folder of that name is needed. {cure}")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"You may not write in {folder}. {cure}")
