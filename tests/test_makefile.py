"""Which of JAX's builds `make` installs, by what nvidia-smi says."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("make") or os.name != "posix", reason="needs make and a shell")
@pytest.mark.parametrize(
    ("cards", "wanted"),
    [
        ("580.65.06, 7.5", "'.[cuda]'"),
        ("610.43.02, 12.0", "'.[cuda]'"),
        ("575.57.08, 9.0", "'.[cuda12]'"),
        ("580.65.06, 7.0", "'.[cuda12]'"),
        ("580.65.06, 8.6\n580.65.06, 6.1", "'.[cuda12]'"),
        ("No devices were found", "'.'"),
    ],
)
def test_cuda_13_needs_a_new_driver_and_new_cards(tmp_path, cards, wanted):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{cards}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "pyproject.toml").touch()
    command = ["make", "--dry-run", "--file", Path(__file__).parents[1] / "Makefile", "install"]
    names = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    found = subprocess.run(command, cwd=tmp_path, env=names, capture_output=True, text=True, check=True)
    assert f"--editable {wanted}" in found.stdout
