"""`difflow calibrate`."""

from pathlib import Path

from difflow import inverse
from difflow.base.errors import InputError
from difflow.cases.case import Case
from difflow.cases.entries import Entry
from difflow.cases.fitted import values_text
from difflow.cli.checking import warn_of_inflows
from difflow.cli.resuming import resumed
from difflow.cli.writing import list_files, write_text
from difflow.inverse.validation import held_out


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
    warn_of_inflows(case)
    print(f"Calibrating {case.path}: {', '.join(case.unknowns)}. Compiling first...")
    fit = resumed(lambda: inverse.fit(problem, restart=restart, **case._fitting), restart, fresh)
    print(f"\n{fit}")
    files = [write_text(folder / "fit.txt", str(fit)), write_text(folder / "fit.json", values_text(fit))]
    fit.save(folder / "fit.npz")
    fit.plot(folder / "fit.png")
    if fit.converged and case._hidden_by_fold is not None:
        print("\nFitting again without each fold of gauges...")
        errors = held_out(problem, fit, case._hidden_by_fold, **case._fitting)
        print(errors)
        write_text(folder / "fit.txt", f"{fit}\n\n{errors}")
    list_files(folder, [*files, folder / "fit.npz", folder / "fit.png"])
    if fit.converged:
        restart.unlink(missing_ok=True)
        print(f'\nFor maps and series with these values: difflow run "{case.path}" --fit "{folder / "fit.json"}"')
    else:
        print("The fit has not settled. With more steps in [calibration], the same command goes on from here.")
    return fit
