import pytest
from typer.testing import CliRunner

from difflow.cli import app


@pytest.mark.slow
def test_the_demo_recovers_its_zones_and_says_that_it_is_a_twin_experiment(tmp_path, monkeypatch):
    monkeypatch.delenv("DIFFLOW_DATA", raising=False)
    result = CliRunner().invoke(app, ["demo", "--picture", str(tmp_path / "river.png")])
    assert result.exit_code == 0, result.output
    assert "twin experiment" in result.output and "All are within 5%" in result.output
    assert (tmp_path / "river.png").stat().st_size > 10_000
