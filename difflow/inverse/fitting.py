"""`fit`: the one way to calibrate any model."""

import time

import numpy as np
import optax
from tqdm import tqdm

from difflow.base.errors import InputError
from difflow.base.files import PathLike
from difflow.core.progress import wants_bar
from difflow.core.schedule import read_count
from difflow.inverse.descent import Point, first_memory, quasi_newton, with_optax
from difflow.inverse.problem import Problem
from difflow.inverse.restart import FitRestart, Progress
from difflow.inverse.result import Fit


def fit(
    problem: Problem,
    optimiser: optax.GradientTransformation | None = None,
    *,
    steps: int = 100,
    tolerance: float = 1e-3,
    progress: bool | None = None,
    restart: PathLike | None = None,
) -> Fit:
    """Minimise the problem's loss from the model's own values, and return the best values found.

    Args:
        optimiser: any from optax; by default L-BFGS. It moves a rescaled vector, in which 0.05 is a
            change of about 5 %. Each step is cut back to the bounds.
        steps: the most steps to take.
        tolerance: stop when steps lower the loss by less than this share of it.
        progress: show the loss as it falls. By default, in a terminal or a notebook.
        restart: a file to save the fit in after each step. If it exists, go on from it; its steps count too.

    A trial whose simulation fails is rejected. On Ctrl-C the KeyboardInterrupt has the best so far as `.fit`.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"fit needs an inverse.Problem, not {problem!r:.80}.")
    if optimiser is not None and not isinstance(optimiser, optax.GradientTransformation):
        raise InputError(f"The optimiser is {optimiser!r:.80}. Give one from optax, such as optax.adam(0.05).")
    steps, parameters, began = read_count(steps, "steps", 10**9), problem._parameters, time.perf_counter()
    losses: list[float] = []
    low, high = parameters.box
    bar = tqdm(bar_format="fit: {n} simulations, {desc} [{elapsed}]", disable=not wants_bar(progress), leave=False)

    def evaluate(free: np.ndarray) -> Point:
        free = np.clip(free, low, high)
        trial = problem._try(parameters.from_free(free))
        losses.append(trial.loss)
        bar.set_description_str(f"loss {trial.loss:.6g}", refresh=False)
        bar.update()
        gradient = parameters.pull_back(trial.values, trial.gradient)
        pinned = ((free <= low) & (gradient > 0)) | ((free >= high) & (gradient < 0))
        return Point(free, trial.loss, np.where(pinned, 0, gradient), pinned, trial)

    def result(converged: bool, reason: str) -> Fit:
        seconds = time.perf_counter() - began
        return Fit(problem, so_far.first.trial, so_far.best.trial, so_far.history, losses, converged, reason, seconds)

    def save() -> None:
        if file:
            file.save(so_far, losses, time.perf_counter() - began)

    file = None if restart is None else FitRestart(restart, problem, optimiser)
    with bar:
        if saved := file and file.load():
            so_far, losses, spent = saved
            began -= spent
        else:
            first = evaluate(parameters.to_free(parameters.start))
            so_far = Progress(first, first, first, [first.trial.checked().loss], first_memory(optimiser, first))
            save()
        point, memory = so_far.point, so_far.memory
        descent = (
            quasi_newton(evaluate, point, tolerance, memory)
            if optimiser is None
            else with_optax(optimiser, evaluate, problem._traced_loss, point, tolerance, memory, so_far.history)
        )
        try:
            while len(so_far.history) <= steps:
                so_far.accept(next(descent))
                save()
        except StopIteration as ending:
            return result(*ending.value)
        except KeyboardInterrupt as interruption:
            interruption.fit = result(False, "it was interrupted")  # pyright: ignore[reportAttributeAccessIssue]
            raise
    return result(False, f"it used all {steps} steps; raise steps, or fit again from fit.model")
