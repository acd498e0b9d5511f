"""The `difflow` command."""

from pathlib import Path
from typing import Annotated

import typer

from difflow.base.errors import InputError, SimulationError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Differentiable flow simulation."""


@app.command()
def demo(
    picture: Annotated[Path, typer.Option(help="Where to save the picture.")] = Path("demo.png"),
) -> None:
    """Recover a made-up river's Manning values from noisy gauges, and draw the result."""
    from difflow.cli.twin_river import run_demo

    try:
        recovered = run_demo(picture)
    except (InputError, SimulationError) as error:
        typer.echo(f"{type(error).__name__}: {error}", err=True)
        raise typer.Exit(1) from None
    raise typer.Exit(0 if recovered else 1)
