"""What users put on a mesh's named boundaries."""

from typing import Any

import equinox as eqx

from difflow.base.fields import as_given
from difflow.base.time_series import Forcing, as_forcing


class Boundary(eqx.Module):
    pass


class Moving(Boundary):
    """The velocity and the profile may each be a number, a vector, a function of position, or an array with a row
    for each of `model.boundary_points(name)`. Only one of them may be a vector. The velocity may be a TimeSeries."""

    velocity: Any
    profile: Any


class Wall(Moving):
    """No slip. It may slide or spin at `velocity`, times a `profile` if it has one."""

    def __init__(self, velocity: Any = None, *, profile: Any = None) -> None:
        self.velocity = as_given(velocity, "A Wall's velocity", optional=True)
        self.profile = as_given(profile, "A Wall's profile", optional=True)


class Velocity(Moving):
    """Fluid crosses at `velocity`, times a `profile` if it has one. If neither is a vector, it goes straight in."""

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
