"""Fields as users give them: a number, an array per cell, a function of position or a Zoned."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TypeAlias, TypeVar, cast, overload

import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import Frozen, as_leaf, holds, is_traced, remainder_of, require
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError
from difflow.base.time_series import Forcing, TimeSeries, forcing_values
from difflow.base.types import Number, Numbers, PositionFunction
from difflow.base.zoned import Zoned, spread

Field = Array | Zoned
# As users give it.
FieldLike: TypeAlias = Numbers | PositionFunction | Zoned
# What passes through a function unchanged.
Kept = TypeVar("Kept")


def check_takes_position(value: object, dimensions: int, name: str) -> None:
    """If it is a function, that it takes one argument for each axis."""
    if not callable(value):
        return
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*range(dimensions))
    except TypeError:
        raise InputError(
            f"{name} is a function of {signature}, but here it is called with ({', '.join('xyz'[:dimensions])})"
            ". Take just those. A value that changes in time is a TimeSeries."
        ) from None


@overload
def evaluate(value: Callable[..., object], coordinates: Sequence[np.ndarray], name: str = ...) -> Number: ...
@overload
def evaluate(value: PositionFunction | Kept, coordinates: Sequence[np.ndarray], name: str = ...) -> Number | Kept: ...
def evaluate(value: object, coordinates: Sequence[np.ndarray], name: str = "A value") -> object:
    """A function of position at the coordinates, with any components on a last axis. Other values pass through."""
    if not callable(value):
        return value
    check_takes_position(value, len(coordinates), name)
    found = value(*coordinates)
    if isinstance(found, tuple | list) and len(found) == len(coordinates):
        maths = cast(ModuleType, jnp if is_traced(found) else np)
        return maths.stack(maths.broadcast_arrays(*found), axis=-1)
    return found


def as_given(value: Numbers | Kept, name: str, *, optional: bool = False) -> Array | Kept:
    """Numbers as a leaf. A function is kept for the model, which knows the positions; and so is a TimeSeries."""
    is_kept = callable(value) or isinstance(value, TimeSeries) or (optional and value is None)
    return cast(Kept, value) if is_kept else as_leaf(value, name)


def as_field(
    value: object, name: str, centres: np.ndarray | Sequence[np.ndarray], components: int = 0
) -> tuple[Field, Frozen]:
    """A field's leaves, and the remainder that rounding took from them. `centres` are rows, or arrays by axis."""
    coordinates = list(centres.T) if isinstance(centres, np.ndarray) else centres
    tail = (components,) if components else ()
    allowed = (tail, (*coordinates[0].shape, *tail))
    if isinstance(value, Mapping):
        raise InputError(f"{name} is {value!r:.80}. For a value in each region, give Zoned(mesh.regions, values).")
    if isinstance(value, Zoned) and not components:
        field, shape, remainder = value, value.zone_of_cell.shape, remainder_of(0.0)
    else:
        value = evaluate(value, coordinates, name)
        field = as_leaf(value, name)
        shape, remainder = field.shape, remainder_of(value)
    if shape not in allowed:
        raise InputError(
            f"{name} has shape {shape}, but there are {coordinates[0].size} cells. Give shape {allowed[0]} for the "
            f"same value everywhere, {allowed[1]} for one per cell, or a function of position."
        )
    return field, remainder


def per_cell(field: Field, shape: tuple[int, ...], remainder: Frozen | None = None) -> Compensated:
    if isinstance(field, Zoned):
        return spread(field)
    if np.shape(field) not in ((), shape) or not isinstance(field, Array):
        raise InputError(f"A field was edited to {field!r:.60}. It needs one number, or an array of shape {shape}.")
    low = jnp.zeros_like(field) if remainder is None else remainder.thaw()
    return Compensated(jnp.broadcast_to(field, shape), jnp.broadcast_to(low, shape))


def unzoned(field: Zoned | Kept) -> Array | Kept:
    """A Zoned as an array by cell. Anything else passes through."""
    return spread(field).high if isinstance(field, Zoned) else field


def check_values(value: object, is_good: Callable[[np.ndarray], np.ndarray], name: str, cure: str) -> None:
    """Refuse the first number of a field or a forcing that is concrete and not good."""
    for label, leaf in _concrete_leaves(value, name).items():
        require(is_good(numbers := np.asarray(leaf)), numbers, label, cure)


def check_amount(value: object, name: str, cure: str = "It cannot be negative.", least: float = 0) -> None:
    """As `check_values`, but a large, good array is not copied to the host: it may be a state that lies on several."""
    for label, leaf in _concrete_leaves(value, name).items():
        if not holds(lambda numbers: numbers >= least, leaf):
            check_values(leaf, lambda numbers: numbers >= least, label, cure)


def _concrete_leaves(value: object, name: str) -> dict[str, Array]:
    if isinstance(value, Zoned):
        leaves = {f'{name} in zone "{zone}"': number for zone, number in value.values.items()}
    else:
        leaves = {name: forcing_values(cast(Forcing, value))}
    return {label: leaf for label, leaf in leaves.items() if not is_traced(leaf)}
