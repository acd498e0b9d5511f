"""Most experiments are too long for a test, but each can be started as its index says."""

import importlib
import re

import pytest
from manual.scenery import ROOT

SCRIPTS = {path.stem: path.read_text() for path in sorted(ROOT.glob("experiments/[a-z]*.py"))}


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_experiment_imports_and_so_would_its_late_imports_of_others(name):
    importlib.import_module(f"experiments.{name}")
    assert not SCRIPTS.keys() & set(re.findall(r"^\s*(?:from|import) (\w+)", SCRIPTS[name], re.MULTILINE))
