"""What an observer provides. Observers read the run and never change it."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax import Array

from difflow.base.times import Date
from difflow.core.model import Model, Stepper


class Record(NamedTuple):
    """What was recorded, and where there was no fluid to record (None if that does not apply)."""

    values: Any
    dry: Array | None = None


class Observer(eqx.Module):
    """Has static fields only, so that equal observers share a compiled program."""

    @abc.abstractmethod
    def check(self, model: Model) -> None:
        """Raise an InputError if this cannot observe the model."""

    @abc.abstractmethod
    def probe(self, stepper: Stepper, state: Any) -> Any:
        """What to read from the state after every step: a tree of float arrays."""

    @abc.abstractmethod
    def finish(self, stepper: Stepper, gathered: Any) -> Record:
        """The record, from a timed observer's probes (times first) or a running observer's memory."""


class TimedObserver(Observer):
    """Wants its probes at given times. The loop interpolates them between steps."""

    start: eqx.AbstractVar[Date | None]

    @abc.abstractmethod
    def schedule(self, start: float, until: float) -> np.ndarray:
        """The times, rising, in seconds."""


class RunningObserver(Observer):
    """Folds each step into a memory of fixed size."""

    @abc.abstractmethod
    def begin(self, probe: Any, time: Array) -> Any: ...

    @abc.abstractmethod
    def update(self, memory: Any, before: Any, after: Any, time: Array, dt: Array) -> Any:
        """The memory after a step of `dt` (which may be zero) from `time`."""
