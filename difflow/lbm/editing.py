"""Reads and changes the fields of a state between runs, as pure functions."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.compensated import Compensated
from difflow.base.errors import unknown_name
from difflow.core.model import join_components
from difflow.core.observer import check_field
from difflow.core.request import as_arrays, read_start
from difflow.core.run import State
from difflow.geometry.blocks import checked_index, fitted
from difflow.kernels.backend import Backend

if TYPE_CHECKING:
    from difflow.lbm.model import LatticeBoltzmann

_EDITABLE = ("velocity", "pressure", "density")


def read(model: "LatticeBoltzmann", state: Any, name: str, at: Any) -> Array:
    check_field(model, name)
    initial, clock, _ = read_start(model, state)
    return _field(as_arrays(model), initial, clock, name)[checked_index(model.grid, at)]


def edit(model: "LatticeBoltzmann", state: Any, name: str, value: Any, at: Any, adding: bool) -> State:
    if name not in _EDITABLE:
        raise unknown_name("Field", name, "what can be changed", _EDITABLE)
    (initial, clock, time), at = read_start(model, state), checked_index(model.grid, at)
    old = _field(as_arrays(model), initial, clock, name)
    value = fitted(value, name, old[at].shape)
    change = jnp.zeros_like(old).at[at].add(value) if adding else old.at[at].set(value) - old
    return State(_changed(as_arrays(model), initial, clock, name, change), clock, time)


@functools.partial(jax.jit, static_argnums=3)
def _field(model: Any, initial: Any, clock: Compensated, name: str) -> Array:
    stepper, state = model._begin(initial, clock, Backend("xla"))
    return join_components(jax.tree.map(stepper.domain.publish, stepper.field(state, name)))


@functools.partial(jax.jit, static_argnums=3)
def _changed(model: Any, initial: Any, clock: Compensated, name: str, change: Array) -> Any:
    stepper, state = model._begin(initial, clock, Backend("xla"))
    return stepper.restart(stepper.changed(state, name, change))
