"""Goes on from a restart file if it is this case's own, and otherwise starts afresh."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from difflow.base.errors import InputError

T = TypeVar("T")


def resumed(work: Callable[[], T], restart: Path, fresh: bool) -> T:
    """A file that does not fit is put aside, not deleted: the case may have been changed by mistake."""
    aside = restart.with_name(f"{restart.name}.old")
    if restart.is_file() and not fresh:
        print(f"Found {restart}, from work that did not finish. Going on from it, if the case is unchanged.")
        try:
            return work()
        except InputError as refusal:
            # Each refusal of a restart file ends with this cure.
            if "start afresh" not in str(refusal):
                raise
            reason = str(refusal).rpartition(". ")[0] + "."
            print(f"{reason}\nStarting afresh. That file is kept as {aside.name}.")
    if restart.is_file():
        restart.replace(aside)
    return work()
