"""The pointwise physics of a face on an open boundary.

The cell update treats every outer face as a wall. An open face supplies the difference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from difflow.base.maths import at_least, maximum, minimum, positive_part, reciprocal
from difflow.shallow_water.faces import gain_from
from difflow.shallow_water.physics import (
    DAMP,
    Flux,
    Side,
    Water,
    celerity,
    critical_depth,
    flowing_depth,
    riemann_flux,
    rotate,
    sloping_rise,
    wall_push,
    wave_rate,
)


class Faces(NamedTuple):
    """The faces of one boundary.

    Attributes:
        cos, sin: the outward normal.
        reach_x, reach_y: from the cell's centroid to the face's midpoint.
        bed_rise: of the bed over that reach, extrapolated from inside.
        height: of the cell's bed above the boundary's lowest.
        span: on a weir, each face's place along its line and its slant, as in `Crossings`.
    """

    cos: Array
    sin: Array
    length: Array
    length_over_area: Array
    reach_x: Array
    reach_y: Array
    crowding: Array
    bed_rise: Array
    height: Array
    manning: Any
    span: Any


# rule(inside, faces, surface_rise, target, gravity) gives the flux, and the water beyond the face.
Rule = Callable[[Side, Faces, Array, Any, Array], tuple[Flux, Side]]


def open_face(
    rule: Rule, water: Water, faces: Faces, target: Any, gravity: Array
) -> tuple[tuple[Array, Array, Array], Array, Array]:
    """The gain of the face's cell, the discharge that enters, and the wave rate beyond the face."""
    inside = Side(flowing_depth(water.depth), *rotate(water.u, water.v, faces.cos, faces.sin))
    # The cell's mirror image stands in for a neighbour. With no surface there to follow, the bed
    # may be followed for up to twice the loss of head.
    reach = (2 * faces.reach_x, 2 * faces.reach_y)
    most = -2 * water.drag * (water.u * reach[0] + water.v * reach[1]) * reciprocal(water.depth + DAMP)
    rise = 0.5 * sloping_rise(water, water, reach, most, 2 * faces.bed_rise, reach)

    flux, outside = rule(inside, faces, rise, target, gravity)
    _, offset = rotate(faces.reach_x, faces.reach_y, faces.cos, faces.sin)
    wall = riemann_flux(inside, inside._replace(normal=-inside.normal), gravity).normal
    wall += wall_push(water.drag, inside.tangent, offset, gravity)
    flux = flux._replace(normal=flux.normal + gravity * inside.depth * rise - wall)
    speed = jnp.abs(outside.normal) + jnp.abs(outside.tangent)
    return (
        gain_from(flux, faces.cos, faces.sin, faces.length_over_area),
        -faces.length * flux.mass,
        wave_rate(outside.depth, speed, faces.crowding, gravity),
    )


def impose_discharge(
    inside: Side, outward: Array, tangent: Array, gravity: Array, *, may_shoot: bool = False
) -> tuple[Flux, Side]:
    """The flux that carries `outward` m²/s, or as much as would leave over a free overfall.

    Water enters with the given tangential speed, and no faster than critical unless it `may_shoot`.
    The pressure answers the mismatch in discharge along the outgoing characteristic, linearised.
    """
    wave_speed = celerity(inside.depth, gravity)
    mass = jnp.where(outward > 0, minimum(outward, overfall(inside, wave_speed)), outward)
    depth = inside.depth
    if not may_shoot:
        depth = jnp.where(mass < 0, maximum(depth, critical_depth(mass, gravity)), depth)
    speed = mass * reciprocal(at_least(depth, DAMP))
    pressure = 0.5 * gravity * (depth - inside.depth) * (depth + inside.depth)
    pressure += (wave_speed + positive_part(inside.normal)) * (inside.depth * inside.normal - mass)
    carried = mass * tangent + positive_part(mass) * (inside.tangent - tangent)
    return Flux(mass, mass * speed + pressure, carried), Side(depth, speed, tangent)


def impose_depth(inside: Side, depth: Array, gravity: Array) -> tuple[Flux, Side]:
    """The flux against water of the given depth, whose speed keeps the outgoing Riemann invariant.

    A level too low to hold gives a free overfall, and water enters no faster than critical.
    """
    wave_speed = celerity(inside.depth, gravity)
    ratio = minimum(_brink_ratio(inside, wave_speed), jnp.ones_like(depth))
    depth = maximum(flowing_depth(depth), inside.depth * ratio * ratio)
    outer_speed = celerity(depth, gravity)
    normal = maximum(inside.normal + 2 * (wave_speed - outer_speed), -outer_speed)
    outside = Side(depth, normal, jnp.zeros_like(normal))
    return riemann_flux(inside, outside, gravity), outside


def impose_wave(inside: Side, still: Array, wave: Array, gravity: Array) -> tuple[Flux, Side]:
    """The flux against a simple wave that comes in over water `still` deep. What goes out never returns."""
    depth = flowing_depth(still + wave)
    normal = 2 * (celerity(flowing_depth(still), gravity) - celerity(depth, gravity))
    outside = Side(depth, maximum(normal, -celerity(depth, gravity)), jnp.zeros_like(normal))
    return riemann_flux(inside, outside, gravity), outside


def _brink_ratio(inside: Side, wave_speed: Array) -> Array:
    """The wave speed at the brink of a free overfall, over that inside."""
    return positive_part(inside.normal * reciprocal(wave_speed) + 2) * (1 / 3)


def overfall(inside: Side, wave_speed: Array) -> Array:
    subcritical = _brink_ratio(inside, wave_speed) ** 3 * wave_speed
    return inside.depth * jnp.where(inside.normal > wave_speed, inside.normal, subcritical)
