from pathlib import Path

import pytest
from typer.testing import CliRunner

from difflow.cli import app
from difflow.cli.twin_river import picture_path


@pytest.mark.slow
def test_the_demo_recovers_its_zones_and_says_that_it_is_a_twin_experiment(tmp_path, monkeypatch):
    monkeypatch.delenv("DIFFLOW_DATA", raising=False)
    result = CliRunner().invoke(app, ["demo", "--picture", str(tmp_path / "river.png")])
    assert result.exit_code == 0, result.output
    assert "twin experiment" in result.output and "All are within 5%" in result.output
    assert (tmp_path / "river.png").stat().st_size > 10_000


def test_by_default_the_picture_replaces_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert picture_path(None) == Path("demo.png")
    Path("demo.png").touch()
    assert picture_path(None) == Path("demo_2.png")


@pytest.mark.parametrize("name", ["flood.toml", "flood.toml/river.png", "."])
def test_a_picture_that_cannot_be_saved_is_refused_before_the_fit(tmp_path, name):
    (tmp_path / "flood.toml").write_text("version = 1")
    result = CliRunner().invoke(app, ["demo", "--picture", str(tmp_path / name)])
    assert result.exit_code == 1 and "--picture" in result.output and "twin experiment" not in result.output
