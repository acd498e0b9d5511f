"""What users put on a mesh's named boundaries."""

from typing import Any

from difflow.base.display import Described
from difflow.base.fields import as_given
from difflow.base.time_series import Forcing, as_forcing


class Boundary(Described):
    pass


class Moving(Boundary):
    """Its velocity at each node is the product of the two."""

    velocity: Any
    profile: Any


class Wall(Moving):
    """No slip. It may slide or spin at `velocity`, times a `profile` if it has one.

    Args:
        velocity: in m/s: a number, a vector, a function of position, a row for each of `model.boundary_points`, or
            a TimeSeries.
        profile: the same, but for a TimeSeries. Only one of the two may be a vector.
    """

    def __init__(self, velocity: Any = None, *, profile: Any = None) -> None:
        self.velocity = as_given(velocity, "A Wall's velocity", optional=True)
        self.profile = as_given(profile, "A Wall's profile", optional=True)


class Velocity(Moving):
    """Fluid crosses at `velocity`, times a `profile` if it has one. If neither is a vector, it goes straight in.

    Args:
        velocity: in m/s: a number, a vector, a function of position, a row for each of `model.boundary_points`, or
            a TimeSeries.
        profile: the same, but for a TimeSeries. Only one of the two may be a vector.
    """

    def __init__(self, velocity: Any, *, profile: Any = None) -> None:
        self.velocity = as_given(velocity, "A Velocity")
        self.profile = as_given(profile, "A Velocity's profile", optional=True)


class Outflow(Boundary):
    """An open boundary at `pressure`, in Pa, across which the velocity does not change. It may be a TimeSeries."""

    pressure: Forcing

    def __init__(self, pressure: Any = 0.0) -> None:
        self.pressure = as_forcing(pressure, "An Outflow's pressure")


class Symmetry(Boundary):
    """A plane that the flow slips along freely: a mirror. It may face any way."""


class Periodic(Boundary):
    """Joins a boundary to another Periodic one that is its copy, shifted."""
