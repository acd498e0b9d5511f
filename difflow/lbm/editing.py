"""Reads and changes the fields of a state between runs, as pure functions."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import as_leaf
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, unknown_name
from difflow.core.model import join_components
from difflow.core.observer import check_field
from difflow.core.request import as_arrays, read_start
from difflow.core.run import State
from difflow.kernels.backend import Backend
from difflow.lbm.starting import changed

if TYPE_CHECKING:
    from difflow.lbm.model import LatticeBoltzmann

_EDITABLE = ("velocity", "pressure", "density")


def read(model: "LatticeBoltzmann", state: Any, name: str, at: Any) -> Array:
    check_field(model, name)
    initial, clock, _ = read_start(model, state)
    return _field(as_arrays(model), initial, clock, name)[_checked(model, at)]


def edit(model: "LatticeBoltzmann", state: Any, name: str, value: Any, at: Any, adding: bool) -> State:
    if name not in _EDITABLE:
        raise unknown_name("Field", name, "what can be changed", _EDITABLE)
    (initial, clock, time), at, value = read_start(model, state), _checked(model, at), as_leaf(value, f"The new {name}")
    old = _field(as_arrays(model), initial, clock, name)
    try:
        value = jnp.broadcast_to(value, old[at].shape)
    except ValueError:
        raise InputError(
            f"The new {name} has shape {value.shape}, but the cells chosen take {old[at].shape}."
        ) from None
    change = jnp.zeros_like(old).at[at].add(value) if adding else old.at[at].set(value) - old
    return State(_changed(as_arrays(model), initial, clock, name, change), clock, time)


def _checked(model: "LatticeBoltzmann", at: Any) -> Any:
    """JAX would clip an index that is off the grid, and say nothing."""
    index = tuple(np.asarray(part) if isinstance(part, list | Array) else part for part in np.index_exp[at])
    try:
        chosen = np.broadcast_to(False, model.grid.cells)[index]
    except (IndexError, TypeError) as error:
        raise InputError(f"at={at!r:.80} does not index a grid of {model.grid.cells} cells: {error}.") from None
    if not np.size(chosen):
        raise InputError(
            f"at={at!r:.80} picks no cell of the {model.grid.cells} there are. Count in cells, not metres."
        )
    # An ellipsis stands for the grid's axes alone, and not for those of a vector.
    used = sum(np.ndim(part) if np.asarray(part).dtype == bool else 1 for part in index if part is not ...)
    return sum((((slice(None),) * (len(model.grid.cells) - used) if part is ... else (part,)) for part in index), ())


@functools.partial(jax.jit, static_argnums=3)
def _field(model: Any, initial: Any, clock: Compensated, name: str) -> Array:
    stepper = model.prepare(Backend("xla"))
    return join_components(jax.tree.map(stepper.domain.publish, stepper.field(stepper.start(initial, clock), name)))


@functools.partial(jax.jit, static_argnums=3)
def _changed(model: Any, initial: Any, clock: Compensated, name: str, change: Array) -> Any:
    stepper = model.prepare(Backend("xla"))
    return stepper.restart(changed(stepper, stepper.start(initial, clock), name, change))
