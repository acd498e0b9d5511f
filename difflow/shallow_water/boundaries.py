"""Boundary conditions. Each value is constant or a TimeSeries, and is differentiable."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import Frozen, as_leaf, concrete, is_traced, remainder_of, require
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError
from difflow.base.maths import at_least, maximum, positive_part, reciprocal
from difflow.base.time_series import Forcing, TimeSeries, as_forcing, forcing_at, forcing_values
from difflow.shallow_water.open_faces import Faces, impose_depth, impose_discharge, open_face
from difflow.shallow_water.physics import FILM, Flux, Side, Water, conveyance, critical_depth, rotate

_SMOOTHEST = 1e-6


class Wall(eqx.Module):
    """No flow through, and no friction along. Boundaries that are given no condition are walls."""


class OpenBoundary(eqx.Module):
    """A condition in three stages: its `setting` at a time, a `target` for each face, and the `rule`."""

    def setting(self, time: Compensated, datum: Compensated) -> Any:
        """`datum` is the boundary's lowest bed."""
        return None

    def elevations(self) -> Any:
        return ()

    def stronger(self, first: Any, second: Any) -> Any:
        """Of two settings, the one that needs the shorter step."""
        return jnp.maximum(first, second)

    def target(self, setting: Any, water: Water, faces: Faces, gravity: Array) -> Any:
        return setting

    @staticmethod
    def rule(inside: Side, faces: Faces, rise: Array, target: Any, gravity: Array) -> tuple[Flux, Side]:
        """By default the target is an outward discharge per unit width."""
        return impose_discharge(inside, target, jnp.zeros_like(target), gravity)

    @classmethod
    def exchange(cls, water: Water, faces: Faces, target: Any, gravity: Array) -> Any:
        return *open_face(cls.rule, water, faces, target, gravity)[:2], None

    @classmethod
    def limit(cls, water: Water, faces: Faces, target: Any, gravity: Array) -> Any:
        return None, None, open_face(cls.rule, water, faces, target, gravity)[2]


class Discharge(OpenBoundary):
    """A total discharge in m³/s, positive inward, shared among the faces by their conveyance.

    On dry ground it enters where the bed is lowest. Outward, it takes no more than the water can give.
    """

    discharge: Forcing

    def __init__(self, discharge: Any) -> None:
        self.discharge = as_forcing(discharge, "Discharge")

    def setting(self, time: Compensated, datum: Compensated) -> Array:
        return forcing_at(self.discharge, time)

    def target(self, setting: Array, water: Water, faces: Faces, gravity: Array) -> Array:
        # Inflow shared by each cell's own depth would feed whichever cell is already deepest.
        least = critical_depth(setting / jnp.sum(faces.length), gravity) + FILM
        level = maximum(_mean_level(water, faces), least)
        return -setting * _shares(jnp.where(setting < 0, water.depth, level - faces.height), faces)


class Velocity(OpenBoundary):
    """A velocity vector in m/s. It carries the depth found just inside, so it cannot wet dry ground."""

    velocity: Forcing

    def __init__(self, velocity: Any) -> None:
        self.velocity = as_forcing(velocity, "Velocity", (2,))

    def setting(self, time: Compensated, datum: Compensated) -> Array:
        return forcing_at(self.velocity, time)

    def stronger(self, first: Array, second: Array) -> Array:
        return jnp.where(jnp.sum(first**2) >= jnp.sum(second**2), first, second)

    def target(self, setting: Array, water: Water, faces: Faces, gravity: Array) -> tuple[Array, Array]:
        return setting[0], setting[1]

    @staticmethod
    def rule(inside: Side, faces: Faces, rise: Array, target: Any, gravity: Array) -> tuple[Flux, Side]:
        normal, tangent = rotate(*target, cos=faces.cos, sin=faces.sin)
        return impose_discharge(inside, inside.depth * normal, tangent, gravity, may_shoot=True)


class Stage(OpenBoundary):
    """A water level in metres. Water flows in or out to meet it; below the bed it is a free overfall."""

    stage: Forcing
    _remainder: Frozen = eqx.field(repr=False)

    def __init__(self, stage: Any) -> None:
        self.stage = as_forcing(stage, "Stage")
        self._remainder = remainder_of(0.0 if isinstance(stage, TimeSeries) else stage)

    def elevations(self) -> Any:
        return self.stage

    def setting(self, time: Compensated, datum: Compensated) -> Array:
        return forcing_at(self.stage, time, datum) + self._remainder.thaw()

    @staticmethod
    def rule(inside: Side, faces: Faces, rise: Array, target: Array, gravity: Array) -> tuple[Flux, Side]:
        return impose_depth(inside, target - faces.height - rise, gravity)


class NormalDepth(OpenBoundary):
    """Water leaves as uniform flow on the given `slope` would, by Manning's formula in each cell."""

    slope: Forcing

    def __init__(self, slope: Any) -> None:
        self.slope = as_forcing(slope, "NormalDepth's slope")
        if not is_traced(self.slope):
            slopes = np.asarray(forcing_values(self.slope))
            require(slopes > 0, slopes, "NormalDepth's slope", "It is a fall per metre, and must be positive.")

    def setting(self, time: Compensated, datum: Compensated) -> Array:
        return jnp.sqrt(forcing_at(self.slope, time))

    @staticmethod
    def rule(inside: Side, faces: Faces, rise: Array, target: Array, gravity: Array) -> tuple[Flux, Side]:
        outward = conveyance(inside.depth) * target * reciprocal(at_least(faces.manning, _SMOOTHEST))
        return OpenBoundary.rule(inside, faces, rise, outward, gravity)


class RatingCurve(OpenBoundary):
    """Water leaves at the discharge (m³/s) that a table gives for the boundary's mean stage.

    The table is linear between rows, and its end slopes go on beyond it, down to no flow. For a table
    that changes, as a gate's does, `discharges` is a TimeSeries with a row of discharges for each time.
    """

    stages: Array
    discharges: Forcing
    _remainder: Frozen = eqx.field(repr=False)

    def __init__(self, stages: Any, discharges: Any) -> None:
        self.stages, self._remainder = as_leaf(stages, "RatingCurve stages"), remainder_of(stages)
        if self.stages.ndim != 1 or len(self.stages) < 2:
            raise InputError(f"A RatingCurve needs a list of two or more stages, not shape {self.stages.shape}.")
        self.discharges = as_forcing(discharges, "RatingCurve discharges", self.stages.shape)
        if not is_traced(stages):
            levels = concrete(stages, "RatingCurve stages")
            rising = np.diff(levels, prepend=-np.inf) > 0
            require(rising, levels, "A RatingCurve stage", "Each must be above the one before.")
        if not is_traced(self.discharges):
            flows = np.asarray(forcing_values(self.discharges))
            rising = np.diff(flows, prepend=0) >= 0
            require(rising, flows, "A RatingCurve discharge", "They are outward: start at 0 or more, and rise.")

    def elevations(self) -> Any:
        return self.stages

    def setting(self, time: Compensated, datum: Compensated) -> tuple[Array, Array]:
        return Compensated(self.stages, self._remainder.thaw()).minus(datum), forcing_at(self.discharges, time)

    def stronger(self, first: Any, second: Any) -> Any:
        return first[0], maximum(first[1], second[1])

    def target(self, setting: Any, water: Water, faces: Faces, gravity: Array) -> tuple[Array, Array]:
        """Each face's discharge, and a bound on how fast it grows with the level."""
        level, shares = _mean_level(water, faces), _shares(water.depth, faces)
        levels, discharges = setting
        slopes = jnp.diff(discharges) / jnp.diff(levels)
        row = jnp.sum(levels[1:-1] <= level)
        total = positive_part(discharges[row] + slopes[row] * (level - levels[row]))
        # The steeper side of each row, interpolated, so that the step never jumps.
        padded = jnp.pad(slopes, 1, mode="edge")
        return total * shares, jnp.interp(level, levels, maximum(padded[:-1], padded[1:])) * shares

    @staticmethod
    def rule(inside: Side, faces: Faces, rise: Array, target: Any, gravity: Array) -> tuple[Flux, Side]:
        return OpenBoundary.rule(inside, faces, rise, target[0], gravity)

    @classmethod
    def limit(cls, water: Water, faces: Faces, target: Any, gravity: Array) -> Any:
        # In a longer step, a steep curve would overshoot its level and oscillate.
        return None, None, super().limit(water, faces, target, gravity)[2] + target[1] * faces.length_over_area


class Outflow(OpenBoundary):
    """Water leaves as it arrives, and none enters.

    Exact for supercritical flow. Slower water has nothing to hold its level and may drift or drain away,
    so give a slow river a Stage or NormalDepth instead.
    """

    @staticmethod
    def rule(inside: Side, faces: Faces, rise: Array, target: None, gravity: Array) -> tuple[Flux, Side]:
        return OpenBoundary.rule(inside, faces, rise, inside.depth * positive_part(inside.normal), gravity)


def _mean_level(water: Water, faces: Faces) -> Array:
    """Above the datum, weighted by wet area so that banks do not count."""
    section = faces.length * water.depth
    return jnp.sum(section * (faces.height + water.depth)) * reciprocal(jnp.sum(section) + FILM**2)


def _shares(depth: Array, faces: Faces) -> Array:
    """Each face's discharge per unit width, for a total of one."""
    weight = conveyance(depth) / at_least(faces.manning, _SMOOTHEST)
    total = jnp.sum(weight * faces.length)
    return weight * reciprocal(jnp.where(total > 0, total, 1))
