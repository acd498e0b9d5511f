"""`fit`: the one way to calibrate any model."""

import inspect
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optax
from tqdm import tqdm

from difflow.base.arrays import read_count, read_number
from difflow.base.errors import InputError, quoted, unknown_name
from difflow.base.files import PathLike
from difflow.core.processes import greatest, leads
from difflow.core.progress import deferred_interrupt, wants_bar
from difflow.inverse import descent
from difflow.inverse.descent import Point
from difflow.inverse.problem import Problem
from difflow.inverse.restart import FitRestart, Progress
from difflow.inverse.result import INTERRUPTED, Fit
from difflow.inverse.storing import Summary

# Gauss-Newton's methods, by the share of a typical change that their slopes are taken across.
WIDTHS = {"levenberg-marquardt": 0.0, "secant": 0.1}
DEFAULT_METHOD = "l-bfgs"
METHODS = [DEFAULT_METHOD, *WIDTHS]
MOST_STEPS, _MOST_FOR_MARQUARDT = 10**9, 500


def fit(
    problem: Problem,
    optimiser: optax.GradientTransformation | str | None = None,
    *,
    steps: int = 100,
    tolerance: float = 1e-3,
    start: Fit | None = None,
    progress: bool | None = None,
    restart: PathLike | None = None,
) -> Fit:
    """Minimise the problem's loss from the model's own values, and return the best values found.

    Args:
        optimiser: by default "l-bfgs"; "levenberg-marquardt" for few unknowns, or "secant" if the flow is too rough
            for gradients; or any from optax. That moves a rescaled vector, in which 0.05 is a change of about 5 %.
            Each step is cut back to the bounds.
        steps: the most steps to take.
        tolerance: stop when steps lower the loss by less than this share of it.
        start: an earlier fit to go on from, perhaps on a coarser mesh. Unknowns are matched by name.
        progress: show the loss as it falls. By default, in a terminal or a notebook.
        restart: a file to save the fit in after each step. If it exists, go on from it; its steps count too.

    A trial whose simulation fails is rejected. On Ctrl-C the KeyboardInterrupt has the best so far as `.fit`.
    """
    check_method(problem, optimiser, start)
    optimiser = None if optimiser == DEFAULT_METHOD else optimiser
    steps, began = read_count(steps, "steps", MOST_STEPS), time.perf_counter()
    tolerance = float(read_number(tolerance, "tolerance", "a share of the loss, as 1e-3", 0, 1))
    if start is not None:
        problem = problem._with_factors(_inherited_factors(start.problem, problem) | problem._factors)
    coordinates = problem._coordinates
    origin = coordinates.start if start is None else start._position_in(problem)
    losses: list[float] = []
    is_shown = leads(problem._team) and wants_bar(progress)
    bar = tqdm(bar_format="fit: {n} simulations, {desc} [{elapsed}]", disable=not is_shown, leave=False)

    def evaluate(position: np.ndarray) -> Point:
        point = _evaluate(problem, position, WIDTHS[optimiser] if isinstance(optimiser, str) else None)
        losses.append(point.loss)
        bar.set_description_str(f"loss {point.loss:.6g}", refresh=False)
        bar.update()
        if len(losses) > 1 and greatest(problem._team, interrupted.is_set())[0]:
            raise KeyboardInterrupt
        return point

    def result(converged: bool, reason: str) -> Fit:
        seconds, history = time.perf_counter() - began, np.array(so_far.history)
        return Fit(problem, Summary(so_far.first, so_far.best, history, np.array(losses), converged, reason, seconds))

    def save() -> None:
        if file:
            file.save(so_far, losses, time.perf_counter() - began)

    file = None if restart is None else FitRestart(restart, problem, optimiser)
    # Processes must all stop after the same simulation.
    with bar, deferred_interrupt(is_wanted=problem._team is not None) as interrupted:
        if saved := file and file.load():
            so_far, losses, spent = saved
            began -= spent
        else:
            first = evaluate(origin)
            first.trial.checked()
            memory = descent.first_memory(optimiser, first, coordinates.stretch)
            so_far = Progress(first, first, first, [first.loss], memory)
            save()
        state = so_far.point, tolerance, so_far.memory
        if optimiser is None:
            points = descent.quasi_newton(evaluate, *state, coordinates.stretch)
        elif isinstance(optimiser, str):
            points = descent.marquardt(evaluate, lambda point: _curvature(problem, point), *state)
        else:
            points = descent.with_optax(optimiser, evaluate, problem._traced_loss, *state, so_far.history)
        try:
            while len(so_far.history) <= steps:
                so_far.accept(next(points))
                save()
        except StopIteration as ending:
            return result(*ending.value)
        except KeyboardInterrupt as interruption:
            interruption.fit = result(False, INTERRUPTED)  # pyright: ignore[reportAttributeAccessIssue]
            raise
    return result(False, f"it used all {steps} steps; raise steps, or go on with start=fit")


def check_options(caller: str, options: Mapping[str, Any], own: Sequence[str]) -> None:
    """For a caller that makes several fits, and has its `own` options beside theirs."""
    known = [*own, *(name for name in inspect.signature(fit).parameters if name not in ("problem", "restart"))]
    for name in options.keys() - set(known):
        raise unknown_name("Option", name, f"what {caller} takes", known)


def check_method(problem: Problem, optimiser: object, start: object = None) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"fit needs an inverse.Problem, not {problem!r:.80}.")
    if not isinstance(optimiser, optax.GradientTransformation | None) and optimiser not in METHODS:
        raise InputError(
            f"The optimiser is {optimiser!r:.80}. Give {quoted(METHODS)}, or one from optax, such as optax.adam(0.05)."
        )
    if optimiser in list(WIDTHS) and (count := len(problem._parameters.start)) > _MOST_FOR_MARQUARDT:
        raise InputError(
            f'"{optimiser}" takes a run for each number, and is for up to {_MOST_FOR_MARQUARDT}. '
            f"This problem has {count:,}: leave the optimiser out."
        )
    if not isinstance(start, Fit | None):
        raise InputError(f"start is {start!r:.60}, but must be an earlier Fit. Other values go into the model itself.")


def _inherited_factors(earlier: Problem, problem: Problem) -> dict[str, float]:
    """What `tune` found is a factor on one prior's sigma, and would be wrong on another's."""
    old, new = ({part.name: part.prior for part in one._parameters.parts} for one in (earlier, problem))
    return {name: factor for name, factor in earlier._factors.items() if new.get(name) == old.get(name)}


def _evaluate(problem: Problem, position: np.ndarray, width: float | None) -> Point:
    coordinates, (low, high) = problem._coordinates, problem._coordinates.box
    values = coordinates.values(position := np.clip(position, low, high))
    trial = problem._try(values) if width is None else problem._linearise(values, width)
    by_values = trial.gradient * coordinates.responds(position, trial.gradient)
    gradient = coordinates.pull(values, by_values[:, None])[:, 0] + coordinates.cost_slope(position)
    pinned = ((position <= low) & (gradient > 0)) | ((position >= high) & (gradient < 0))
    return Point(position, trial.loss + float(coordinates.cost(position)), np.where(pinned, 0, gradient), pinned, trial)


def _curvature(problem: Problem, point: Point) -> np.ndarray:
    coordinates, trial = problem._coordinates, point.trial
    jacobian = coordinates.pull(
        trial.values, trial.jacobian * coordinates.responds(point.free, trial.gradient)[:, None]
    )
    return jacobian @ jacobian.T + coordinates.stiffness(point.free, np.eye(len(point.free)))
