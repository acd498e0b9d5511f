"""Finds a public file: in the mirror named by DIFFLOW_DATA, or else by a checked download."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from difflow.base.errors import InputError
from difflow.base.files import read_bytes


class Remote(NamedTuple):
    """`name` is the file's path within a mirror or the cache."""

    name: str
    sha256: str
    url: str


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("DIFFLOW_CACHE") or pooch.os_cache("difflow"))


def fetch(remote: Remote) -> Path:
    if mirror := os.environ.get("DIFFLOW_DATA"):
        return _from_mirror(remote, Path(mirror) / remote.name)
    import pooch

    target = cache_folder() / remote.name
    try:
        return Path(pooch.retrieve(remote.url, f"sha256:{remote.sha256}", target.name, target.parent))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{remote.name} could not be downloaded from {remote.url}: {error}\nTry again, or fetch it "
            f"another way, save it as <folder>/{remote.name} and set DIFFLOW_DATA to that folder."
        ) from None


def _from_mirror(remote: Remote, path: Path) -> Path:
    cure = f"Save {remote.url} there, or unset DIFFLOW_DATA to download it."
    if not path.is_file():
        raise InputError(f"DIFFLOW_DATA names a mirror, but {path} does not exist. {cure}")
    if hashlib.sha256(read_bytes(path)).hexdigest() != remote.sha256:
        raise InputError(f"{path} is not the published file: its checksum differs. {cure}")
    return path
