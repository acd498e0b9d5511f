"""One step of one cell: the pointwise update that every back end's kernels are made from."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.compensated import Compensated
from difflow.base.maths import at_least, choose, reciprocal, safe_sqrt, total
from difflow.kernels.inputs import Surroundings
from difflow.kernels.tiles import known_zero
from difflow.shallow_water.cells import Held, Seen, Setting, Shape, Supply, faces_of
from difflow.shallow_water.faces import cross_face
from difflow.shallow_water.ground import manning_at
from difflow.shallow_water.physics import DAMP, Water, apply_friction, roughness, wave_rate
from difflow.shallow_water.weather import pushes

# In metres: less water than this cannot change a cell's concentration at once.
_TRACE = 1e-10


def update_cell(
    cells: Surroundings, held: Held, shape: Shape, supply: Supply | None, setting: Setting
) -> tuple[Held, Any, Array]:
    """The new state; the volume and each solute gained from within; and the rate that limits the next step.

    At first order `held` leaves out the water and the concentrations, which `cells` has.
    """
    held, faces = _whole(held, cells.own), faces_of(cells, shape)
    gains = [
        cross_face(cells.own, far, face, setting.gravity, setting.mixing, held.concentrations)
        for far, face in zip(cells.across, faces, strict=True)
    ]
    return _gaining(gains, cells.own, held, shape, supply, setting)


def rest_cell(cells: Surroundings, held: Held, shape: Shape, supply: Supply | None, setting: Setting) -> Any:
    """`update_cell` where no rain falls and nothing is supplied, and the cell and its neighbours are dry and still."""
    own = cells.own._replace(water=jax.tree.map(known_zero, cells.own.water))
    held, zero = _whole(held._replace(water=jax.tree.map(known_zero, held.water)), own), jnp.zeros_like(setting.dt)
    new, totals, _ = _gaining([(3 + len(setting.mixing)) * (zero,)], own, held, shape, None, setting)
    return new._replace(water=jax.tree.map(known_zero, new.water)), jax.tree.map(known_zero, totals), zero


def _whole(held: Held, own: Seen) -> Held:
    if own.slopes is not None:
        return held
    return held._replace(water=own.water, concentrations=tuple(tracer.value for tracer in own.tracers))


def _gaining(
    gains: list[Any], own: Seen, held: Held, shape: Shape, supply: Supply | None, setting: Setting
) -> tuple[Held, Any, Array]:
    old, (dt, whole, gravity, manning, soil, weather, mixing) = held.water, setting
    if supply is not None:
        water_gain = supply.depth if supply.source is None else supply.depth + supply.source
        loads = zip(supply.loads, held.concentrations, strict=True)
        gains.append((*supply[:3], *(load - water_gain * c for load, c in loads)))
    depth_gain, x_gain, y_gain, *solute_gains = map(total, zip(*gains, strict=True))
    if (forces := pushes(own.water, weather)) is not None:
        x_gain, y_gain = x_gain + forces[0], y_gain + forces[1]

    # Rain and sources bring no momentum. Sinks and the soil take what there is, with its momentum and solutes.
    source, sink = (None, None) if supply is None else (supply.source, supply.sink)
    added = dt * total(rate for rate in (source, weather.rain) if rate is not None)
    depth = wet = old.depth + dt * depth_gain
    taken, remainder, soaked = jnp.zeros_like(wet), None, None
    if held.remainder is not None:
        wet = at_least(wet + added, 0.0)
        if sink is not None:
            taken = jnp.where(dt * sink < wet, dt * sink, wet)
        if held.soaked is not None:
            thirst = soil._intake(held.soaked.high, own.water.depth, dt)
            drunk = jnp.where(thirst < wet - taken, thirst, wet - taken)
            taken, soaked = taken + drunk, held.soaked.plus(drunk)
        exact = Compensated(old.depth, held.remainder).plus(dt * depth_gain + added - taken)
        # What a cell has overdrawn it owes, so that no water is made.
        depth = jnp.where(exact.high < 0, 0, exact.high)
        remainder = exact.low + (exact.high - depth)

    friction_time, kept = dt, old.depth
    if own.slopes is not None:
        # The trapezoidal rule, leaning to the step's end as friction grows stiff.
        loss = dt * gravity * old.drag
        early = 0.5 * reciprocal(1 + loss * reciprocal(at_least(old.depth, DAMP)))
        friction_time, kept = dt * (1 - early), old.depth - early * loss
    discharge = kept * old.u + dt * x_gain, kept * old.v + dt * y_gain
    water, speed = apply_friction(wet, *discharge, manning_at(manning, wet), friction_time, gravity)
    if sink is not None or soaked is not None:
        # The drag of the water that is left, so that depth and velocity alone restart a run exactly.
        water = water._replace(drag=_drag(depth, speed, manning))
    if whole is not None:
        # The step was chosen before this gain of speed, which on a smooth slope could carry a film out of its cell.
        kept = reciprocal(at_least(speed * shape.crowding * whole, 1.0))
        water = water._replace(u=kept * water.u, v=kept * water.v)

    concentrations, within = [], [added - taken]
    for c, gain, rules in zip(held.concentrations, solute_gains, mixing, strict=True):
        gain = gain if weather.rain is None else gain - weather.rain * c
        c = c + dt * gain * reciprocal(at_least(wet, _TRACE))
        # Rounding can leave a trace below zero, which no later run could start from.
        c = jnp.where(c < 0, 0, c)
        decayed = c * rules.decayed(dt)
        concentrations.append(c - decayed)
        within.append(-(taken * c + depth * decayed))

    new = Held(water._replace(depth=depth), remainder, soaked, tuple(concentrations))
    new = choose(dt > 0, new, held)
    totals = None if shape.area is None else [jnp.where(dt > 0, shape.area * amount, 0) for amount in within]
    return new, totals, _unless_still(new.water, _rate(water._replace(depth=depth), speed, shape.crowding, setting))


def settle_cell(depth: Array, u: Array, v: Array, crowding: Array, setting: Setting) -> tuple[Water, None, Array]:
    """The first state, and the rate that limits the first step."""
    speed = safe_sqrt(u * u + v * v)
    water = Water(depth, u, v, _drag(depth, speed, setting.manning))
    return water, None, _unless_still(water, _rate(water, speed, crowding, setting))


def _drag(depth: Array, speed: Array, manning: Any) -> Array:
    return roughness(depth, manning_at(manning, depth)) * speed


def _rate(water: Water, speed: Array, crowding: Array, setting: Setting) -> Array:
    rate = waves = wave_rate(water.depth, speed, crowding, setting.gravity)
    for rules in setting.mixing:
        if rules.disperses:
            rate = jnp.maximum(rate, waves + rules.rate(water, crowding, setting.gravity))
    return rate


def _unless_still(water: Water, rate: Array) -> Array:
    """Zero in a cell that is dry and still, which is how a tile is known to be at rest."""
    return jnp.where(jnp.abs(water.depth) + jnp.abs(water.u) + jnp.abs(water.v) == 0, 0, rate)
