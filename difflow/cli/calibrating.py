"""`difflow calibrate`."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from difflow import inverse
from difflow.base.errors import InputError
from difflow.cases.case import Case
from difflow.cases.entries import Entry
from difflow.cli.resuming import resumed
from difflow.cli.writing import list_files, write_text
from difflow.inverse.result import RANK

FORMAT_VERSION = 1


def case_beside(path: Path) -> Path:
    """A PeKa2D case has no measurements, so a case.toml of the same name gives them."""
    other = path.with_suffix(".toml")
    if other.is_file() and "peka2d" in (top := Entry.of_file(other)) and top["peka2d"].path().name == path.name:
        return other
    raise InputError(
        f"{path} has no unknowns or measurements. Put them in {other}, which begins with the lines version = 1 and "
        f'peka2d = "{path.name}", and goes on with [calibration.unknowns] and [[observed]].'
    )


def calibrate_case(case: Case, *, backend: str = "auto", fresh: bool = False) -> inverse.Fit:
    problem, folder = case.problem(backend=backend), case._output.folder
    restart = folder / "fit.restart"
    print(f"Calibrating {case.path}: {', '.join(case.unknowns)}. Compiling first...")
    fit = resumed(lambda: inverse.fit(problem, restart=restart, **case._fitting), restart, fresh)
    print(f"\n{fit}")
    files = [write_text(folder / "fit.txt", str(fit)), write_text(folder / "fit.json", values_text(fit))]
    fit.plot(folder / "fit.png")
    list_files(folder, [*files, folder / "fit.png"])
    if fit.converged:
        restart.unlink(missing_ok=True)
    else:
        print("The fit has not settled. With more steps in [calibration], the same command goes on from here.")
    return fit


def values_text(fit: Any) -> str:
    content = {"difflow_format": FORMAT_VERSION, "converged": bool(fit.converged), "loss": float(fit.loss)}
    content["values"] = _by_path(fit.values)
    if sum(map(np.size, jax.tree.leaves(fit.values))) <= RANK:
        content["stderr"] = _by_path(fit.stderr)
    return json.dumps(content, indent=2, ensure_ascii=False)


def _by_path(tree: Any) -> dict[str, Any]:
    """JSON has no infinity, so a value that is not determined has null for its error."""
    leaves = jax.tree.leaves_with_path(tree)
    found = {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in leaves}
    return {path: np.where(np.isfinite(leaf), leaf, None).tolist() for path, leaf in found.items() if "._" not in path}  # pyright: ignore
