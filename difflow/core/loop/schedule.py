"""Checks the times of a run against each other, on the host."""

from typing import cast

import numpy as np
from jax import Array

from difflow.base.arrays import concrete, is_traced, read_count
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, warn
from difflow.base.time_series import find_time_series
from difflow.base.times import Date, TimeLike, as_seconds, dates_text
from difflow.core.loop.stepping import TIME_TOLERANCE, Schedule
from difflow.core.protocols.model import Model
from difflow.core.protocols.observer import Observer, TimedObserver

DEFAULT_MAX_STEPS = 10**8
# In seconds: where a run that has no `until` stops at the latest.
END_OF_TIME = 1e15
_MOST_STEPS = 2**31 - 1


def read_until(until: TimeLike, origin: Date | None, start: float) -> float:
    seconds, own_origin = as_seconds(until, "until", origin)
    if origin is None and own_origin is not None:
        raise InputError(f"until is the date {until}, but nothing in this run has dates. Give it in seconds.")
    if seconds.ndim or seconds < start:
        raise InputError(f"until is {until}, but must be one time, at or after the start (t = {start:g} s).")
    return float(seconds)


def read_interval(value: TimeLike, name: str) -> float:
    seconds, date = as_seconds(value, name)
    if seconds.ndim or date is not None or seconds < 0:
        raise InputError(f"{name} is {value}, but must be one number of seconds, or a duration.")
    return float(seconds)


def read_max_steps(max_steps: int | None, default: int = DEFAULT_MAX_STEPS) -> int:
    return default if max_steps is None else read_count(max_steps, "max_steps", _MOST_STEPS)


def read_steps(steps: int, max_steps: int | None) -> int:
    if is_traced(steps):
        raise InputError(
            "steps must be concrete, but it is traced. Give a Python integer: make it a static argument of jit, or "
            "repeat a run of a fixed number of steps with lax.fori_loop."
        )
    number = concrete(steps, "steps")
    if isinstance(steps, bool) or number.ndim or number % 1 or not 0 <= number <= _MOST_STEPS:
        raise InputError(f"steps is {steps!s:.60}, but must be a whole number from 0 to {_MOST_STEPS:,}.")
    if number > read_max_steps(max_steps, _MOST_STEPS):
        raise InputError(f"steps is {steps}, which is more than max_steps = {max_steps}. Leave max_steps out.")
    return int(number)


def final_observers(observers: dict[str, Observer]) -> list[str]:
    """The timed observers of a run by `steps`. They must read its end alone, since its times are not known."""
    timed = {name: observer for name, observer in observers.items() if isinstance(observer, TimedObserver)}
    for name, observer in timed.items():
        if getattr(observer, "times", ()) is not None:
            raise InputError(
                f'Observer "{name}" records at set times, but those of a run by steps are not known in advance. Give '
                "until instead; or read the end of the run, from run.fields or an observer without times."
            )
    return list(timed)


def observer_times(observers: dict[str, Observer], start: float, until: float) -> dict[str, np.ndarray]:
    tolerance = TIME_TOLERANCE * max(abs(start), abs(until))
    result = {}
    for name, observer in observers.items():
        if isinstance(observer, TimedObserver):
            times = observer.schedule(start, until)
            if times[0] < start - tolerance or times[-1] > until + tolerance:
                raise InputError(
                    f'Observer "{name}" has times from {times[0]:g} to {times[-1]:g} s, but the run goes '
                    f"from {start:g} to {until:g} s. Change until, or leave out the times beyond the run."
                )
            result[name] = np.clip(times, start, until)
    return result


def make_schedule(model: Model, times: dict[str, np.ndarray], start: float, until: float, max_steps: int) -> Schedule:
    check_series(model, start, until)
    return _schedule(model, times, until, max_steps)


def schedule_of_steps(model: Model, steps: int) -> Schedule:
    """If the model needs whole series, the run can go no further than the first of them to end."""
    series = find_time_series(model).values() if model.needs_whole_series else ()
    ends = [item.times[-1] for item in series if not item.covers(item.times[0], END_OF_TIME)]
    return _schedule(model, {}, min([*ends, END_OF_TIME]), steps)


def check_series(model: Model, start: float, until: float, goes_on: bool = False) -> None:
    """Raise or warn if a time series does not cover the run. One that `goes_on` needs times after `until` too."""
    needed = np.nextafter(until * (1 + TIME_TOLERANCE), np.inf) if goes_on else until * (1 - TIME_TOLERANCE)
    for path, series in find_time_series(model).items():
        is_elsewhere = model.needs_whole_series and series.belongs_elsewhere(until)
        if is_elsewhere or not series.covers(start, needed):
            found = (
                f"The time series model{path} covers {_span(*series.span, series.start)}, but the run goes from "
                f"{_span(start, until, series.start)}{' and beyond' * goes_on}."
            )
            if is_elsewhere:
                raise InputError(f"{found} Check its dates, and the run's start.")
            if model.needs_whole_series:
                raise InputError(f"{found} Extend it, or keep its end values with hold=True (in a case, hold = true).")
            warn(f"{found} Its end values are held beyond it. If that is meant, give it hold=True.")


def check_series_at_start(model: Model, start: float) -> None:
    """As much of `check_series` as can be told before the end is known."""
    if not all(series.covers(start, start * (1 - TIME_TOLERANCE)) for series in find_time_series(model).values()):
        check_series(model, start, start, goes_on=True)


def _schedule(model: Model, times: dict[str, np.ndarray], until: float, max_steps: int) -> Schedule:
    bends = np.concatenate([np.empty(0), *(series.times for series in find_time_series(model).values())])
    stops = np.append(np.minimum(np.unique(bends), until), until)
    timed = {name: Compensated.on_host(values) for name, values in times.items()}
    return Schedule(Compensated.on_host(stops), timed, cast(Array, np.int32(max_steps)))


def _span(first: float, last: float, origin: Date | None) -> str:
    dates = dates_text(origin, first, last)
    return f"{first:g} to {last:g} s" + (f" ({dates})" if dates else "")
