"""Water added or taken at a point."""

from typing import Any

import equinox as eqx
from jax import Array

from difflow.base.arrays import concrete
from difflow.base.errors import InputError
from difflow.base.maths import safe_power
from difflow.base.time_series import Forcing, as_forcing


class Source(eqx.Module):
    """A discharge in m³/s into the cell that holds `position`, bringing no momentum.

    A negative discharge is a sink, which takes no more than its cell holds.
    """

    position: tuple[float, float] = eqx.field(static=True)
    discharge: Forcing

    def __init__(self, position: Any, discharge: Any) -> None:
        point = concrete(position, "A Source's position")
        if point.shape != (2,):
            raise InputError(f"A Source's position must be (x, y), not {position!r:.80}.")
        self.position = (float(point[0]), float(point[1]))
        self.discharge = as_forcing(discharge, "A Source's discharge")


def filling_rate(rise_speed: Array, crowding: Array, gravity: Array) -> Array:
    """The inverse of the step in which a source fills a dry cell just deep enough for that step to be
    the stable one. With any longer step it would build a tower of water."""
    return safe_power(gravity * rise_speed * crowding * crowding, 1 / 3, 1e-30)
