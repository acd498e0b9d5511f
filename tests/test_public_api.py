"""The public names and signatures are a promise. The kept list may grow, and never lose or change a line."""

import difflib
from pathlib import Path

import public_api

KEPT = Path(__file__).parent / "kept" / "public_api.txt"


def test_names_and_signatures_are_the_kept_ones():
    changes = difflib.unified_diff(KEPT.read_text().splitlines(), list(public_api.lines()), n=0, lineterm="")
    assert not (text := "\n".join(changes)), text
