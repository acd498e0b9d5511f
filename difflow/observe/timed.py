"""Observers that record at given times, interpolated linearly between steps."""

from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from difflow.base.arrays import Hashed, float_type
from difflow.base.errors import InputError
from difflow.base.times import Date, as_rising_seconds, as_seconds
from difflow.core.model import Model, Stepper, join_components
from difflow.core.observer import FieldObserver, Record, TimedObserver, check_field
from difflow.geometry.locate import as_points

_MOST_SNAPSHOTS = 10**6


class Gauges(FieldObserver, TimedObserver):
    """A field at points and times. The record is (times, points), with a last axis for a vector.

    `times` are seconds, durations or dates. Dates count from `start`, by default the first of them.
    `run.dry` marks the readings that found no fluid; a dry gauge's stage is the bed.
    """

    field: str = eqx.field(static=True)
    start: Date | None = eqx.field(static=True)
    _points: Hashed = eqx.field(static=True)
    _times: Hashed = eqx.field(static=True)
    dry_meaning: ClassVar[str] = "While a gauge is dry it reads the bed, and cannot pull on the fit."

    def __init__(self, field: str, points: Any, times: Any, *, start: Any = None) -> None:
        seconds, self.start = as_rising_seconds(times, "Gauge times", start)
        self.field, self._points, self._times = field, Hashed(as_points(points)), Hashed(seconds)

    @property
    def times(self) -> np.ndarray:
        return self._times.array

    def schedule(self, start: float, until: float) -> np.ndarray:
        return self.times

    def probe(self, stepper: Stepper, state: Any) -> Any:
        readings = (stepper.field(state, self.field), stepper.is_wet(state))
        values, wet = jax.tree.map(lambda values: stepper.domain.sample(values, self._points.array), readings)
        return values, wet.astype(float_type())

    def finish(self, stepper: Stepper, gathered: Any) -> Record:
        values, wet = gathered
        return Record(join_components(values), wet < 0.5)


class Snapshots(TimedObserver):
    """Whole fields, `every` so many seconds from the start (included), or at the given `times`.

    The record is a dictionary of (times, cells) arrays, with a last axis for a vector.
    """

    fields: tuple[str, ...] = eqx.field(static=True)
    every: float | None = eqx.field(static=True)
    start: Date | None = eqx.field(static=True)
    _times: Hashed | None = eqx.field(static=True)

    def __init__(self, fields: str | Sequence[str], every: Any = None, *, times: Any = None, start: Any = None) -> None:
        if (every is None) == (times is None):
            raise InputError("Snapshots needs one of every= and times=, but not both.")
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        self.every, self.start, self._times = None, None, None
        if times is not None:
            seconds, self.start = as_rising_seconds(times, "Snapshot times", start)
            self._times = Hashed(seconds)
            return
        interval, _ = as_seconds(every, "every")
        if interval.ndim or interval <= 0:
            raise InputError(f"every is {every}, but must be one positive number of seconds.")
        self.every = float(interval)

    def check(self, model: Model) -> None:
        for field in self.fields:
            check_field(model, field)

    def schedule(self, start: float, until: float) -> np.ndarray:
        if self._times is not None:
            return self._times.array
        assert self.every is not None
        count = int((until - start) / self.every + 1e-9) + 1
        if count > _MOST_SNAPSHOTS:
            raise InputError(
                f"every={self.every:g} s asks for {count:,} snapshots, over the limit of "
                f"{_MOST_SNAPSHOTS:,}. Record less often, or use Gauges."
            )
        return start + self.every * np.arange(count)

    def probe(self, stepper: Stepper, state: Any) -> Any:
        return {name: stepper.field(state, name) for name in self.fields}

    def finish(self, stepper: Stepper, gathered: Any) -> Record:
        published = jax.tree.map(stepper.domain.publish, gathered)
        return Record({name: join_components(values) for name, values in published.items()})
