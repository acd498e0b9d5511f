"""The pointwise physics of one cell and its faces. docs/shallow_water.md gives the equations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from difflow.base.maths import (
    at_least,
    maximum,
    positive_part,
    reciprocal,
    safe_power,
    safe_sqrt,
)

# Water thinner than this does not flow, so ground ahead of a flood stays exactly dry.
FILM = 1e-6
# Below this depth the velocity fades, since discharge over depth is no longer meaningful.
DAMP = 1e-5
# The loss of head between two cells, over their depth, at which the flow counts as a sheet.
SHEET_RATIO = 0.1
# The rise between two cells, over the sum of their depths, under which the bed counts as level.
LEVEL_RATIO = 2e-5


class Water(NamedTuple):
    """`drag` is n² |u| / h^(1/3), so that the bed stress is ρ g drag u. Neighbours need it too."""

    depth: Array
    u: Array
    v: Array
    drag: Array

    @property
    def speed(self) -> Array:
        return safe_sqrt(self.u * self.u + self.v * self.v)


class Side(NamedTuple):
    """The water on one side of a face, along its outward normal and its tangent."""

    depth: Array
    normal: Array
    tangent: Array


class Flux(NamedTuple):
    """What leaves through a unit length of face. `normal` omits the cell's own hydrostatic pressure,
    which sums to zero round the cell: still water then stays still, to the last bit of its depth."""

    mass: Array
    normal: Array
    tangent: Array


def rotate(x: Array, y: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    """The components of (x, y) along the direction (cos, sin) and along its left normal."""
    return x * cos + y * sin, y * cos - x * sin


def celerity(depth: Array, gravity: Array) -> Array:
    square = gravity * (depth + FILM)
    return square * lax.rsqrt(square)


def wave_rate(depth: Array, speed: Array, crowding: Array, gravity: Array) -> Array:
    return (speed + celerity(depth, gravity)) * crowding


def flowing_depth(depth: Array) -> Array:
    return at_least(depth - FILM, 0.0)


def riemann_flux(left: Side, right: Side, gravity: Array) -> Flux:
    """The HLLC flux with Davis's wave speeds (Toro, 2001), arranged so that each side loses water in
    proportion to its own depth: rounding can then never make a depth negative."""
    left_celerity, right_celerity = celerity(left.depth, gravity), celerity(right.depth, gravity)
    inward = positive_part(maximum(left_celerity - left.normal, right_celerity - right.normal))
    outward = positive_part(maximum(left.normal + left_celerity, right.normal + right_celerity))
    inverse_fan = reciprocal(inward + outward)
    leaving = outward * inverse_fan * (left.normal + inward) * left.depth
    entering = inward * inverse_fan * (outward - right.normal) * right.depth
    mass = leaving - entering
    pressure_jump = 0.5 * gravity * (right.depth - left.depth) * (right.depth + left.depth)
    normal = leaving * left.normal - entering * right.normal + inward * inverse_fan * pressure_jump
    return Flux(mass, normal, mass * right.tangent + positive_part(mass) * (left.tangent - right.tangent))


def sloping_rise(here: Water, there: Water, reach: Any, surface_rise: Array, bed_rise: Array, flat_reach: Any) -> Array:
    """How much of the way to a neighbour, `reach` away, the water climbs as a slope rather than as a step.

    Hydrostatic reconstruction takes all of it as a step, and so diffuses uniform flow as if by extra
    friction. Taking friction's own loss of head as a slope cures that (Bouchut, 2004: apparent
    topography). For a sheet of water that loss is too stiff to use, and the part of the bed's rise that
    the surface follows is taken instead (Xia, Liang, Ming and Hou, 2017). Both are exact in uniform flow.
    `flat_reach` is the part of the way that the cells' own slopes do not cover: at first order, all of it.
    """
    depth_sum = here.depth + there.depth + DAMP
    inverse_depth = reciprocal(depth_sum)
    (ax, ay), (bx, by) = ((water.drag * water.u, water.drag * water.v) for water in (here, there))
    friction_rise = -((ax + bx) * flat_reach[0] + (ay + by) * flat_reach[1]) * inverse_depth
    # The blend must not depend on the flow's direction: if it does, thin films turn chaotic.
    stress_square = 2 * (ax * ax + ay * ay + bx * bx + by * by)
    scale = inverse_depth * inverse_depth * (2 / SHEET_RATIO)
    thinness_square = stress_square * (reach[0] * reach[0] + reach[1] * reach[1]) * scale * scale
    # Without the level margin this would have no derivative on a flat bed.
    uphill = jnp.where(bed_rise > 0, 1, -jnp.ones_like(bed_rise))
    bed_climb, surface_climb = uphill * bed_rise - LEVEL_RATIO * depth_sum, uphill * surface_rise
    followed_rise = uphill * at_least(jnp.where(surface_climb < bed_climb, surface_climb, bed_climb), 0.0)
    # A film is always a sheet. Any step left by the blend would rival its depth, and flip its flow on and off.
    thickness = at_least(1 - 2 * DAMP * inverse_depth, 0.0)
    return followed_rise + (friction_rise - followed_rise) * thickness * reciprocal(1 + thinness_square)


def face_flux(left: Side, right: Side, bed_rise: Array, slope_rise: Array, gravity: Array) -> Flux:
    """The flux over a bed that climbs by `bed_rise`, of which `slope_rise` is no step.

    Depths are cut at the top of the step (Audusse and others, 2004); each cell bears half the slope.
    """
    step = bed_rise - slope_rise
    step_up = positive_part(step)
    left = left._replace(depth=flowing_depth(left.depth - step_up))
    right = right._replace(depth=flowing_depth(right.depth - (step_up - step)))
    flux = riemann_flux(left, right, gravity)
    return flux._replace(normal=flux.normal + 0.5 * gravity * left.depth * slope_rise)


def wall_push(drag: Array, tangent: Array, offset: Array, gravity: Array) -> Array:
    """A wall's share of the slope's force. Water running along a wall is lower at the wall's midpoint
    than at the cell's centroid, if that midpoint lies `offset` further on, as it does in a triangle."""
    return -gravity * drag * tangent * offset


def roughness(depth: Array, manning: Array) -> Array:
    return manning * manning * safe_power(depth, -1 / 3, DAMP)


def apply_friction(
    depth: Array, discharge_x: Array, discharge_y: Array, manning: Array, dt: Array, gravity: Array
) -> tuple[Water, Array]:
    """The water and its speed after Manning friction, taken implicitly so that it never reverses the flow.

    Solves u' = u - dt g n² |u'| u' / h^(4/3) for u' in closed form (Xia and Liang, 2018).
    """
    inverse_depth = reciprocal(at_least(depth, DAMP))
    u, v = discharge_x * inverse_depth, discharge_y * inverse_depth
    speed, resistance = safe_sqrt(u * u + v * v), roughness(depth, manning)
    slowing = 2 * reciprocal(1 + safe_sqrt(1 + 4 * dt * gravity * resistance * speed * inverse_depth))
    return Water(depth, slowing * u, slowing * v, resistance * slowing * speed), slowing * speed


def critical_depth(discharge: Array, gravity: Array) -> Array:
    """The depth at which a discharge per unit width has a Froude number of one."""
    return safe_power(discharge * discharge * reciprocal(gravity), 1 / 3, FILM**3)


def conveyance(depth: Array) -> Array:
    """h^(5/3): the discharge per unit width at unit Manning value and slope."""
    return jnp.where(depth > FILM, safe_power(depth, 5 / 3, FILM), 0)
