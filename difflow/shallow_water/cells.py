"""What the kernels know of a cell. None stands for what a model does not use, and costs nothing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.base.compensated import Compensated
from difflow.base.maths import ZERO, dot
from difflow.kernels.inputs import Surroundings
from difflow.shallow_water.physics import Water

Pair = tuple[Array, Array]


class Held(NamedTuple):
    """A cell's state. `remainder` is what rounding took from the depth, and `soaked` what the soil has taken."""

    water: Water
    remainder: Array | None
    soaked: Compensated | None
    concentrations: tuple[Array, ...]


class Slopes(NamedTuple):
    """Limited gradients. `share` falls to zero where they fade."""

    depth: Pair
    surface: Pair
    u: Pair
    v: Pair
    share: Array


class Tracer(NamedTuple):
    """A concentration with its whole gradient, and the share of that which the flow may carry."""

    value: Array
    gradient: Pair | None = None
    share: Array | None = None


class Seen(NamedTuple):
    """A cell as its faces see it. A raster's faces need no centroid."""

    water: Water
    centroid: Pair | None
    slopes: Slopes | None
    tracers: tuple[Tracer, ...]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Spacing:
    """The sides of a raster's cells. They go into the kernels as constants, in place of a third of what is read."""

    x: float
    y: float


class Shape(NamedTuple):
    """A cell's geometry and bed.

    Attributes:
        normals: of all faces but the last, times length over area. The last one closes the cell.
        rises: of the bed, from this cell to each neighbour. A wall has none, so to save memory traffic
            its entry holds its offset instead (see `wall_push`).
        skews: at second order, from halfway between two centroids to their face's midpoint. Both cells hold
            the same numbers, so they find the same flux.
        crowding: the most perimeter over twice the area, among the cell and its neighbours. Times a wave
            speed it gives the inverse of a step that keeps all their depths positive.
        area: if a ledger needs it.
        spacing: of a raster, whose normals and skews are then empty.
    """

    normals: tuple[Pair, ...]
    rises: tuple[Array, ...]
    skews: tuple[Any, ...]
    crowding: Array
    area: Array | None
    spacing: Spacing | None


class Face(NamedTuple):
    """One face's part of a Shape.

    Attributes:
        direction: the outward unit normal.
        size: its length over the cell's area.
        way: from this centroid to the one beyond, which at a wall is the same.
    """

    is_wall: Array
    direction: Pair
    size: Array
    way: Pair
    rise: Array
    skew: Pair | None


def faces_of(cells: Surroundings, shape: Shape) -> list[Face]:
    if shape.spacing is not None:
        sides = (1, -shape.spacing.y), (0, shape.spacing.x), (1, shape.spacing.y), (0, -shape.spacing.x)
        return list(map(_raster_face, sides, cells.is_outer, shape.rises, shape.skews))
    last = tuple(-sum(parts[1:], parts[0]) for parts in zip(*shape.normals, strict=True))
    ways = [tuple(map(jnp.subtract, far.centroid, cells.own.centroid)) for far in cells.across]
    return list(map(_mesh_face, (*shape.normals, last), cells.is_outer, ways, shape.rises, shape.skews))


def _mesh_face(normal: Any, is_wall: Array, way: Any, rise: Array, skew: Any) -> Face:
    square = dot(normal, normal)
    # A triangle in a mixed mesh has a fourth face, of no length.
    inverse_norm = lax.rsqrt(square + 1e-30)
    return Face(is_wall, (normal[0] * inverse_norm, normal[1] * inverse_norm), square * inverse_norm, way, rise, skew)


def _raster_face(side: tuple[int, float], is_wall: Array, rise: Array, skew: Any) -> Face:
    def along(length: Any) -> Pair:
        return (ZERO, length) if axis else (length, ZERO)

    (axis, step), zero = side, jnp.zeros_like(rise)
    skew = None if skew is None else along(jnp.where(is_wall, step / 2, zero))
    sign, size = jnp.full_like(rise, step / abs(step)), jnp.full_like(rise, 1 / abs(step))
    return Face(is_wall, along(sign), size, along(jnp.where(is_wall, zero, step)), rise, skew)


class Supply(NamedTuple):
    """What boundaries, structures and sources bring to a cell, per unit area and time.

    Attributes:
        source, sink: both positive. A sink takes no more than there is.
        loads: of each solute, in `depth` and in `source`.
    """

    depth: Array
    discharge_x: Array
    discharge_y: Array
    source: Array | None
    sink: Array | None
    loads: tuple[Array, ...]


class Weather(NamedTuple):
    """`stress` is the wind's, over the water's density."""

    rain: Array | None
    stress: Pair | None
    coriolis: Array | None


class Setting(NamedTuple):
    """`manning` is a value or a DepthManning, and `mixing` has a Mixing for each solute.

    At second order a step is taken from the fluxes at its middle, which a trial of half its length finds. `whole` is
    the whole step's length in that trial, and zero after it.
    """

    dt: Array
    whole: Array | None
    gravity: Array
    manning: Any
    soil: Any
    weather: Weather
    mixing: tuple[Any, ...]
