"""`fit`: the one way to calibrate any model."""

import functools
import inspect
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optax

from difflow.base.arrays import read_count, read_number
from difflow.base.errors import InputError, quoted, unknown_name
from difflow.base.files import PathLike
from difflow.core.processes import greatest, leads
from difflow.core.progress import deferred_interrupt, fit_progress
from difflow.inverse import descent
from difflow.inverse.convergence import find_lower
from difflow.inverse.descent import LBFGS, MARQUARDT, SECANT, Method, Point
from difflow.inverse.parameters import FEW
from difflow.inverse.problem import Problem, Trial
from difflow.inverse.restart import FitRestart, Progress
from difflow.inverse.result import INTERRUPTED, Fit
from difflow.inverse.storing import Summary

# Gauss-Newton's methods, by the share of a typical change that their slopes are taken across.
WIDTHS = {MARQUARDT: 0.0, SECANT: 0.1}
METHODS = [LBFGS, *WIDTHS]
# A fit is tested early if so many steps gain less than this share of the loss.
_STALLED_STEPS, _STALLED_GAIN = 5, 0.02
_CHOSEN = {
    LBFGS: "as there are many unknowns",
    MARQUARDT: "as there are few unknowns",
    SECANT: "as the loss is too rough for its gradient",
}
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
        optimiser: by default it chooses: "levenberg-marquardt" for up to 12 numbers, or "secant" if it finds their
            loss too rough for gradients; and "l-bfgs" for more. Name one of those, or give any from optax. That moves
            a rescaled vector, in which 0.05 is a change of about 5 %. Each step is cut back to the bounds.
        steps: the most steps to take.
        tolerance: stop when steps lower the loss by less than this share of it.
        start: an earlier fit to go on from, perhaps on a coarser mesh. Unknowns are matched by name.
        progress: show the loss as it falls. By default, in a terminal or a notebook, and in a log every half minute.
        restart: a file to save the fit in after each step. If it exists, go on from it; its steps count too.

    A trial whose simulation fails is rejected. On Ctrl-C the KeyboardInterrupt has the best so far as `.fit`.
    """
    check_method(problem, optimiser, start)
    steps, began = read_count(steps, "steps", MOST_STEPS), time.perf_counter()
    tolerance = float(read_number(tolerance, "tolerance", "a share of the loss, as 1e-3", 0, 1))
    if start is not None:
        problem = problem._with_factors(_inherited_factors(start.problem, problem) | problem._factors)
    coordinates = problem._coordinates
    origin = coordinates.start if start is None else start._position_in(problem)
    losses: list[float] = []
    few = len(origin) <= FEW
    first_method = (MARQUARDT if few else LBFGS) if optimiser is None else optimiser

    def counted(loss: float) -> None:
        losses.append(loss)
        show(len(losses), loss)
        if len(losses) > 1 and greatest(problem._team, interrupted.is_set())[0]:
            raise KeyboardInterrupt

    def evaluate(method: Method, position: np.ndarray) -> Point:
        point = _evaluate(problem, position, WIDTHS.get(method) if isinstance(method, str) else None)
        counted(point.loss)
        return point

    def run(position: np.ndarray) -> tuple[Trial, float]:
        # A fit by gradients has compiled that program, and no other.
        trial = (problem._try if so_far.best.trial.jacobian is None else problem._run)(coordinates.values(position))
        counted(loss := trial.loss + float(coordinates.cost(position)))
        return trial, loss

    def descend() -> descent.Descent:
        method, state = so_far.method, (so_far.point, tolerance, so_far.memory)
        attempt = functools.partial(evaluate, method)
        if method == LBFGS:
            return descent.quasi_newton(attempt, *state, coordinates.stretch)
        if isinstance(method, str):
            return descent.marquardt(attempt, lambda point: _curvature(problem, point), *state)
        return descent.with_optax(method, attempt, problem._traced_loss, *state, so_far.history)

    def begin_again(position: np.ndarray, is_rough: bool) -> bool:
        """Whether there are slopes to go on by."""
        method = SECANT if is_rough and optimiser is None and few else so_far.method
        if is_usable := (point := evaluate(method, position)).is_usable:
            so_far.method, so_far.memory = method, descent.first_memory(method, point, coordinates.stretch)
            so_far.accept(point)
        return is_usable

    def settle() -> tuple[bool, str]:
        points = descend()
        while len(so_far.history) <= steps:
            ending, history = None, so_far.history
            try:
                so_far.accept(next(points))
            except StopIteration as stop:
                ending = stop.value
            may_turn = optimiser is None and so_far.method == MARQUARDT
            is_due = may_turn and len(history) % _STALLED_STEPS == 1 and len(history) > 1
            if ending or (is_due and history[-1] > (1 - _STALLED_GAIN) * history[-1 - _STALLED_STEPS]):
                lower = find_lower(problem, so_far.best, origin, run, tolerance)
                if lower is None and ending and not (may_turn and ending[1] == descent.NO_WAY_DOWN):
                    return ending
                if lower or ending:
                    position, is_rough = (lower.position, lower.is_near) if lower else (so_far.best.free, True)
                    if not begin_again(position, is_rough) and not (may_turn and begin_again(position, True)):
                        return False, "a lower loss may lie nearby, but the slopes there are not finite"
                    points = descend()
            save()
        return False, f"it used all {steps} steps; raise steps, or go on with start=fit"

    def result(converged: bool, reason: str) -> Fit:
        method = so_far.method if isinstance(so_far.method, str) else "optax"
        method += f", {_CHOSEN[method]}" if optimiser is None and (method != LBFGS or not few) else ""
        spent = np.array(so_far.history), np.array(losses), converged, reason, time.perf_counter() - began
        return Fit(problem, Summary(so_far.first, so_far.best, *spent, method))

    def save() -> None:
        if file:
            file.save(so_far, losses, time.perf_counter() - began)

    file = None if restart is None else FitRestart(restart, problem, optimiser)
    # Processes must all stop after the same simulation.
    with (
        fit_progress(leads(problem._team) and progress) as show,
        deferred_interrupt(is_wanted=problem._team is not None) as interrupted,
    ):
        if saved := file and file.load():
            so_far, losses, spent = saved
            began -= spent
        else:
            first = evaluate(first_method, origin)
            if optimiser is None and few and np.isfinite(first.loss) and not first.is_usable:
                first = evaluate(first_method := SECANT, origin)
            first.trial.checked()
            memory = descent.first_memory(first_method, first, coordinates.stretch)
            so_far = Progress(first, first, first, [first.loss], first_method, memory)
            save()
        try:
            return result(*settle())
        except KeyboardInterrupt as interruption:
            interruption.fit = result(False, INTERRUPTED)  # pyright: ignore[reportAttributeAccessIssue]
            raise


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
