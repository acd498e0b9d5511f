"""Reads and changes a state between runs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from difflow.base.compensated import Compensated
from difflow.core.model import Model, Stepper
from difflow.core.request import Inputs, as_arrays, read_start
from difflow.core.run import State
from difflow.kernels.backend import Backend


class Paused:
    """A model at a run's `state`, or at an `initial`."""

    def __init__(self, model: Model, state: Any) -> None:
        self._model = as_arrays(model)
        self.initial, self._clock, self._time = read_start(model, state)

    @property
    def is_traced(self) -> bool:
        return Inputs(self._model, self.initial, self._clock, None).are_traced()

    def apply(self, function: Callable[..., Any], *constants: Any, **arrays: Any) -> Any:
        """`function(model, stepper, state, *constants, **arrays)`, as one compiled program."""
        return _apply(function, constants, self._model, self.initial, self._clock, arrays)

    def field(self, name: str) -> Array:
        return self.apply(_field, name)

    def with_fields(self, fields: Any) -> State:
        """At the same time. `fields` are as `Stepper.restart` gives them."""
        return State(fields, self._clock, self._time)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply(function: Any, constants: Any, model: Model, initial: Any, clock: Compensated, arrays: Any) -> Any:
    return function(model, *model._begin(initial, clock, Backend("xla")), *constants, **arrays)


def _field(model: Model, stepper: Stepper, state: Any, name: str) -> Array:
    return stepper.domain.as_array(stepper.field(state, name))
