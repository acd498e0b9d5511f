"""One step of one cell: the pointwise update that every back end's kernels are made from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.base.maths import positive_part, safe_sqrt
from difflow.kernels.inputs import Surroundings
from difflow.shallow_water.physics import (
    Flux,
    Side,
    Water,
    apply_friction,
    celerity,
    face_flux,
    rotate,
    roughness,
    sloping_rise,
    wall_push,
)


class Shape(NamedTuple):
    """A cell's geometry and bed.

    Attributes:
        normals: of all faces but the last, times length over area. The last one closes the cell.
        rises: of the bed, from this cell to each neighbour. A wall has none, so to save memory traffic
            its entry holds its offset instead (see `wall_push`).
        crowding: the most perimeter over twice the area, among the cell and its neighbours. Times a wave
            speed it gives the inverse of a step that keeps all their depths positive.
    """

    normals: tuple[tuple[Array, Array], ...]
    rises: tuple[Array, ...]
    crowding: Array


class Supply(NamedTuple):
    """What open boundaries and sources bring to a cell, per unit area and time."""

    depth: Array
    discharge_x: Array
    discharge_y: Array
    source: Array | None
    area: Array | None


def update_cell(
    cells: Surroundings, shape: Shape, manning: Array, supply: Supply | None, dt: Array, gravity: Array
) -> tuple[Water, Array | None, Array]:
    """The new water, the volume that sources gave, and the rate that limits the next step."""
    old, _ = cells.own
    closing = tuple(-sum(parts[1:], parts[0]) for parts in zip(*shape.normals, strict=True))
    gains = [
        _gain(cells.own, neighbour, is_wall, normal, rise, gravity)
        for neighbour, is_wall, normal, rise in zip(
            cells.across, cells.is_outer, (*shape.normals, closing), shape.rises, strict=True
        )
    ]
    if supply is not None:
        gains.append(supply[:3])
    depth_gain, x_gain, y_gain = (sum(parts[1:], parts[0]) for parts in zip(*gains, strict=True))
    depth = moving_depth = old.depth + dt * depth_gain

    supplied = None
    if supply is not None and supply.source is not None and supply.area is not None:
        # A source brings no momentum. A sink takes what there is, with its momentum.
        added = jnp.where(dt * supply.source < -depth, -depth, dt * supply.source)
        depth, moving_depth, supplied = depth + added, depth + positive_part(added), added * supply.area

    x_discharge, y_discharge = old.depth * old.u + dt * x_gain, old.depth * old.v + dt * y_gain
    new, speed = apply_friction(moving_depth, x_discharge, y_discharge, manning, dt, gravity)
    new = jax.tree.map(lambda new, old: jnp.where(dt > 0, new, old), new._replace(depth=depth), old)
    return new, supplied, wave_rate(depth, speed, shape.crowding, gravity)


def settle_cell(
    depth: Array, u: Array, v: Array, manning: Array, crowding: Array, gravity: Array
) -> tuple[Water, None, Array]:
    """The first state, and the rate that limits the first step."""
    speed = safe_sqrt(u * u + v * v)
    water = Water(depth, u, v, roughness(depth, manning) * speed)
    return water, None, wave_rate(depth, speed, crowding, gravity)


def wave_rate(depth: Array, speed: Array, crowding: Array, gravity: Array) -> Array:
    return (speed + celerity(depth, gravity)) * crowding


def gain_from(flux: Flux, cos: Array, sin: Array, length_over_area: Array) -> tuple[Array, Array, Array]:
    """How a face's flux changes its cell's depth and discharge."""
    x_flux, y_flux = rotate(flux.normal, flux.tangent, cos, -sin)
    return -length_over_area * flux.mass, -length_over_area * x_flux, -length_over_area * y_flux


@jax.jit  # Traced and differentiated once for all faces.
def _gain(
    own: tuple[Water, tuple[Array, Array]],
    neighbour: tuple[Water, tuple[Array, Array]],
    is_wall: Array,
    normal: tuple[Array, Array],
    rise: Array,
    gravity: Array,
) -> tuple[Array, Array, Array]:
    (here, (x, y)), (there, (far_x, far_y)) = own, neighbour
    square = normal[0] * normal[0] + normal[1] * normal[1]
    # A triangle in a mixed mesh has a fourth face, of no length.
    inverse_norm = lax.rsqrt(square + 1e-30)
    cos, sin = normal[0] * inverse_norm, normal[1] * inverse_norm

    left = Side(here.depth, *rotate(here.u, here.v, cos, sin))
    right = Side(there.depth, *rotate(there.u, there.v, cos, sin))
    right = right._replace(normal=jnp.where(is_wall, -right.normal, right.normal))
    bed_rise = jnp.where(is_wall, 0, rise)
    surface_rise = (there.depth - here.depth) + bed_rise
    slope_rise = sloping_rise(here, there, (far_x - x, far_y - y), surface_rise, bed_rise)
    flux = face_flux(left, right, bed_rise, slope_rise, gravity)
    push = jnp.where(is_wall, wall_push(here.drag, left.tangent, rise, gravity), 0)
    flux = Flux(jnp.where(is_wall, 0, flux.mass), flux.normal + push, flux.tangent)
    return gain_from(flux, cos, sin, square * inverse_norm)
