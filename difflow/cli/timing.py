"""How long a run and a calibration will take on this machine, from the time of the run's first steps."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from difflow.base.arrays import is_float
from difflow.base.errors import InputWarning, SimulationError
from difflow.cases.calibration import initial_fields
from difflow.cases.case import Case
from difflow.cli import costs
from difflow.cli.solving import solve, unstreamed
from difflow.inverse.optimisers.descent import LBFGS
from difflow.inverse.problems.parameters import FEW
from difflow.shallow_water.terrain.resolution import highest_ground

_FIRST_STEPS, _TRIAL_SECONDS = 8, 1.0
# How far off an estimate may be, as a factor: if the depths are the case's own, if they are assumed, and for a fit.
_OWN_DEPTHS, _ASSUMED_DEPTHS, _FIT = 2, 3, 3
# In plain runs: a gradient; each number of a step by forward mode; and the run on finer cells.
_GRADIENT, _TANGENT, _FINER = 8, 2, 8
# The steps that a fit usually takes, by forward mode and by gradients; and its compiling, in that of a run.
_FEW_STEPS, _MANY_STEPS, _FIT_COMPILING = 6, 50, 5
# In seconds. A run's program may come from the cache, though the fit's do not.
_LEAST_COMPILING = 6


class _Trial(NamedTuple):
    """It took `seconds` of wall time for `steps`, which reached `time`."""

    seconds: float
    steps: int
    time: float
    is_finished: bool
    wet_share: float

    def pace_since(self, shorter: "_Trial") -> float:
        """The seconds of a step, without those that any run takes to begin and to end."""
        return max(self.seconds - shorter.seconds, 0) / max(self.steps - shorter.steps, 1)


class Duration(NamedTuple):
    """In seconds of wall time. `running` is None for a steady flow that did not settle in the trial."""

    compiling: float
    per_step: float
    running: float | None
    factor: float
    basis: str

    def text(self) -> str:
        if self.running is None:
            return f"{time_text(1e4 * self.per_step)} for each 10,000 steps; {self.basis}"
        return f"{_range_text(self.running, self.factor)}, and {time_text(self.compiling)} to start; {self.basis}"


def measure(case: Case, backend: str) -> Duration:
    """Runs the case's own program for a second or two. A failure in that time is raised."""
    first, short = _trial(case, backend, _FIRST_STEPS), _trial(case, backend, _FIRST_STEPS)
    before = last = short
    while not last.is_finished and (spent := last.seconds - short.seconds) < _TRIAL_SECONDS:
        growth = np.clip(1.3 * _TRIAL_SECONDS / max(spent, 1e-6), 2, 16)
        before, last = last, _trial(case, backend, int(growth * last.steps))
    compiling = max(first.seconds - short.seconds, 0)
    per_step = last.pace_since(short)
    if last.is_finished:
        return Duration(compiling, per_step, last.seconds, _OWN_DEPTHS, "a trial ran to the end")
    if last.wet_share < 0.5:
        # A large mesh skips its dry parts, so its steps take longer as the flood spreads.
        with contextlib.suppress(SimulationError):
            flooded = _trial(_flooded(case), backend, last.steps).pace_since(short)
            per_step = (per_step + max(flooded, per_step)) / 2
    timed = f"{last.steps:,} steps took {1e3 * per_step:.2g} ms each"
    if case.until is None:
        return Duration(compiling, per_step, None, _OWN_DEPTHS, f"{timed}, and the flow had not settled")
    estimate, step = costs.estimate_steps(case), (last.time - before.time) / (last.steps - before.steps)
    is_assumed = estimate.is_assumed and estimate.step < step
    steps = last.steps + (case.until - last.time) / (min(step, estimate.step) if is_assumed else step)
    basis = f"{timed}, and the flood is {'assumed' if is_assumed else 'taken to stay as it was'}"
    factor = _ASSUMED_DEPTHS if is_assumed else _OWN_DEPTHS
    return Duration(compiling, per_step, short.seconds + steps * per_step, factor, basis)


def total_text(durations: Sequence[Duration]) -> str:
    if any(item.running is None for item in durations):
        return ""
    seconds = sum((item.running or 0) + item.compiling for item in durations)
    return f"{_range_text(seconds, max(item.factor for item in durations))} for the {len(durations)} runs"


def fit_text(case: Case, numbers: int, durations: Sequence[Duration]) -> str:
    """`durations` are those of the events that are fitted."""
    if numbers <= FEW if "optimiser" not in case.fitting else case.fitting["optimiser"] != LBFGS:
        steps = min(case.fitting.get("steps", _FEW_STEPS), _FEW_STEPS)
        runs = (steps + 1) * (2 + _TANGENT * numbers) + 2 * numbers
    else:
        steps = min(case.fitting.get("steps", _MANY_STEPS), _MANY_STEPS)
        runs = (steps + 1) * _GRADIENT
    runs = runs * (1 + len(case.hidden_by_fold or ())) + _FINER
    basis = f"if {steps} steps settle it, at the cost of {runs:,} runs{' of each event' * (len(durations) > 1)}"
    if any(item.running is None for item in durations):
        return f"not known; {basis}"
    seconds = sum(
        runs * (item.running or 0) + _FIT_COMPILING * max(item.compiling, _LEAST_COMPILING) for item in durations
    )
    return f"{_range_text(seconds, max(_FIT, *(item.factor + 1 for item in durations)))}; {basis}"


def time_text(seconds: float) -> str:
    units = (("d", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5), ("s", 1, 0))
    name, unit = next((name, unit) for name, unit, least in units if seconds >= least * unit)
    return f"{float(f'{seconds / unit:.2g}'):,.10g} {name}"


def _range_text(seconds: float, factor: float) -> str:
    return f"about {time_text(seconds)} ({time_text(seconds / factor)} to {time_text(seconds * factor)})"


def _flooded(case: Case) -> Case:
    """With water in every cell, in arrays of the same shapes, so that nothing is compiled again."""
    fields = initial_fields(case)
    name, level = ("stage", highest_ground(case.model) + 1) if "stage" in fields else ("depth", 1.0)
    fields[name] = jax.tree.map(lambda leaf: 0 * leaf + level if is_float(leaf) else leaf, fields[name])
    return dataclasses.replace(case, initial=fields)


def _trial(case: Case, backend: str, steps: int) -> _Trial:
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        try:
            run = solve(dataclasses.replace(case, max_steps=steps), unstreamed(case.record), backend, progress=False)
        except SimulationError as error:
            if (run := error.run) is None or run.steps < steps:
                raise
    return _Trial(time.perf_counter() - began, int(run.steps), float(run.time), bool(run.ok), float(np.mean(run.wet)))
