"""Checks that observers share."""

from typing import Any

from jax import Array

from difflow.base.arrays import Hashed
from difflow.base.errors import InputError, unknown_name
from difflow.core.model import Model, Stepper
from difflow.geometry.locate import as_points


def hashed_points(points: Any) -> Hashed | None:
    return None if points is None else Hashed(as_points(points))


def check_field(model: Model, name: str) -> None:
    if not isinstance(name, str) or name not in model.field_units:
        raise unknown_name("Field", name, "this model", model.field_units)


def scalar_field(stepper: Stepper, state: Any, name: str) -> Array:
    values = stepper.field(state, name)
    if isinstance(values, tuple):
        raise InputError(f'"{name}" is a vector, which has no peak or threshold. Use a scalar, such as "speed".')
    return values
