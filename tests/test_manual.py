"""The notebooks and the README's example run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Each takes up to minutes even at a small size, so the default run has time for one.
QUICK = "01_malpasset"
NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.stem != QUICK))
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebooks_run_at_a_small_size(path, real_data, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("DIFFLOW_QUICK", "1")
    monkeypatch.setenv("DIFFLOW_DATA", str(real_data.resolve()))
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.chdir(path.parent)
    notebook = nbclient.NotebookClient(nbformat.read(path, as_version=4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 3


@pytest.mark.slow
def test_the_readme_example_recovers_its_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["fit"].values["n"] == pytest.approx(0.03, rel=0.01)
