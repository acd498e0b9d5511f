"""What crosses one face of a cell, at either order."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.maths import dot, minimum, positive_part
from difflow.shallow_water.cells import Face, Seen, Tracer
from difflow.shallow_water.physics import (
    Flux,
    Side,
    celerity,
    face_flux,
    flowing_depth,
    rotate,
    sloping_rise,
    wall_push,
)
from difflow.shallow_water.reconstruction import at_face, face_reaches
from difflow.shallow_water.solutes import Mixing, dispersion

# At second order, the share of the wave speed at which a jump in the velocity along a face is evened out. HLLC leaves
# it alone in still water, where slopes on an uneven mesh would then grow eddies the size of a cell.
_RUBBING = 0.1


def gain_from(flux: Flux, cos: Array, sin: Array, length_over_area: Array) -> tuple[Array, Array, Array]:
    """How a face's flux changes its cell's depth and discharge."""
    x_flux, y_flux = rotate(flux.normal, flux.tangent, cos, -sin)
    return -length_over_area * flux.mass, -length_over_area * x_flux, -length_over_area * y_flux


@jax.jit  # Traced and differentiated once for all faces.
def cross_face(
    own: Seen, far: Seen, face: Face, gravity: Array, mixing: tuple[Mixing, ...], held: tuple[Array, ...]
) -> tuple[Array, ...]:
    """The gains of depth and of discharge; and of each solute, beyond water at the concentration that is `held`."""
    (is_wall, (cos, sin), size, way, *_), here, there = face, own.water, far.water
    rise = bed_rise = jnp.where(is_wall, 0, face.rise)
    offset, flat_way, reaches, weight = face.rise, way, (None, None), None
    if own.slopes is not None and far.slopes is not None and face.skew is not None:
        reaches = face_reaches(way, face.skew)
        (here, lift, bed_lift), (there, _, far_bed_lift) = map(at_face, (own, far), reaches)
        bed_rise, weight = rise + (far_bed_lift - bed_lift), 0.5 * gravity * (here.depth + own.water.depth) * lift
        flat, far_flat = 1 - own.slopes.share, 1 - far.slopes.share
        offset, flat_way = flat * offset, tuple(flat * a - far_flat * b for a, b in zip(*reaches, strict=True))

    left = Side(here.depth, *rotate(here.u, here.v, cos, sin))
    right = Side(there.depth, *rotate(there.u, there.v, cos, sin))
    right = right._replace(normal=jnp.where(is_wall, -right.normal, right.normal))
    surface_rise = (there.depth - here.depth) + bed_rise
    slope_rise = sloping_rise(own.water, far.water, way, surface_rise, bed_rise, flat_way)
    flux = face_flux(left, right, bed_rise, slope_rise, gravity)
    if own.slopes is not None and far.slopes is not None:
        shared = minimum(here.depth, there.depth)
        grip = _RUBBING * own.slopes.share * far.slopes.share * shared * celerity(shared, gravity)
        flux = flux._replace(tangent=flux.tangent + jnp.where(is_wall, 0, grip * (left.tangent - right.tangent)))
    push = jnp.where(is_wall, wall_push(here.drag, left.tangent, offset, gravity), 0)
    flux = Flux(
        jnp.where(is_wall, 0, flux.mass), flux.normal + (push if weight is None else push + weight), flux.tangent
    )

    gains = []
    for mine, theirs, rules, concentration in zip(own.tracers, far.tracers, mixing, held, strict=True):
        inside, outside = map(_carried, (mine, theirs), reaches)
        lost = flux.mass * (outside - concentration) + positive_part(flux.mass) * (inside - outside)
        if rules.disperses:
            shared = flowing_depth(minimum(own.water.depth, far.water.depth))
            spread = dispersion(rules, (own.water, far.water), (mine, theirs), way, (cos, sin), gravity)
            lost = lost + jnp.where(is_wall, 0, shared * spread)
        gains.append(-size * lost)
    return *gain_from(flux, cos, sin, size), *gains


def _carried(tracer: Tracer, reach: Any) -> Array:
    return tracer.value if tracer.share is None else tracer.value + tracer.share * dot(tracer.gradient, reach)
