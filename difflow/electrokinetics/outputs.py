"""What follows from a state: fluxes, the force on the fluid, currents and flow rates. All in SI."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.errors import InputError, quoted, unknown_name
from difflow.base.maths import total
from difflow.core.model import Integral
from difflow.electrokinetics.boundaries import Electrode, Reservoir
from difflow.electrokinetics.contacts import FARADAY, add_at
from difflow.electrokinetics.electrostatics import open_faces
from difflow.electrokinetics.fluxes import cross_link, face_speed
from difflow.electrokinetics.plan import Plan
from difflow.electrokinetics.state import Mixture
from difflow.kernels.backend import Backend
from difflow.lbm import loads

if TYPE_CHECKING:
    from difflow.electrokinetics.stepper import MixtureStepper

_UNITS = {"current": ("A/m", "A"), "flow rate": ("m²/s", "m³/s")}


def integral_unit(plan: Plan, integral: Integral) -> str:
    (kind, name, _), layout = integral, plan.layout
    if kind not in _UNITS:
        raise InputError(f"Electrokinetics gives no {kind}. It gives {quoted(_UNITS)}.")
    if name not in (known := [*layout.grid._sides, *dict(layout.bodies)]):
        raise unknown_name("Boundary", name, "this model", known)
    crossed = plan.names(Reservoir) if kind == "flow rate" else (*plan.exchanging, *plan.names(Electrode))
    crossed = dict.fromkeys((*crossed, *(side for side in layout.grid._sides if side not in layout.sides)))
    if name not in crossed:
        raise InputError(f'"{name}" is closed, and has no {kind}. These have one: {quoted(crossed)}.')
    return _UNITS[kind][len(layout.grid.cells) - 2]


def integrate(stepper: "MixtureStepper", state: Mixture, integral: Integral) -> Array:
    layout, plan, name = stepper.domain.layout, stepper.transport.plan, integral.boundary
    area, is_periodic = (
        stepper.spacing ** (len(layout.grid.cells) - 1),
        name in layout.grid._sides and name not in layout.sides,
    )
    if integral.kind == "flow rate":
        if not is_periodic and stepper.flow is not None and state.fluid is not None:
            return loads.integrate(stepper.flow, state.fluid, integral)
        axis, sign = layout.grid._sides[name]
        return -sign * area * stepper.speed * jnp.sum(state.velocity[axis][layout.grid._along_side(name)])

    if is_periodic:
        axis, sign = layout.grid._sides[name]
        inflows = [-sign * stepper.domain.last_plane(flux, axis) for flux in upper_fluxes(stepper, state, axis)]
    else:
        inflows = wall_inflows(stepper, state, name) if name in plan.exchanging else []
    current = total(
        solute.valence * flux.sum() for solute, flux in zip(stepper.transport.solutes, inflows, strict=False)
    )
    if name in (electrodes := plan.names(Electrode)):
        current += state.charging[electrodes.index(name)] / stepper.scales.volume * _per_second(stepper)
    return FARADAY * area * current


def upper_fluxes(stepper: "MixtureStepper", state: Mixture, axis: int) -> list[Array]:
    """By species, the mean flux through each cell's upper face on an axis, as a shaped array; zero at any wall."""
    transport, shaped, box = stepper.transport, stepper.domain.shaped, stepper.statics.box
    behind, flow = jax.tree.map(shaped, (state.concentrations, (state.velocity[axis], state.head)))
    ahead, next_flow = jax.tree.map(lambda values: box.rolled(values, -1, axis), (behind, flow))
    drop = box.fall(shaped(state.potential), axis) + stepper.statics.field_at(state.time)[axis]
    fluxes = cross_link(transport.solutes, transport.plan.salt, behind, ahead, drop, face_speed(flow, next_flow))[0]
    is_open, found = open_faces(stepper.domain, transport.tables.closed)[axis], []
    for solute, flux, pin in zip(transport.solutes, fluxes, transport.pins[axis], strict=True):
        moved = solute.diffusivity * flux
        moved = moved if pin is None else pin._make(map(shaped, pin)).on(moved)
        found.append(jnp.where(is_open, moved * _per_second(stepper), 0))
    return found


def wall_inflows(stepper: "MixtureStepper", state: Mixture, name: str) -> list[Array]:
    """By species and by cell of a wall, what comes in for each face's worth of area."""
    transport = dataclasses.replace(stepper.transport, backend=Backend("xla", stepper.transport.backend.derivative))
    zeros = jnp.zeros_like(transport.walls[name].surface.area)
    amounts = transport.exchange(name, state, stepper.statics, state.time).amounts
    return [zeros if amount is None else amount * _per_second(stepper) for amount in amounts]


def face_fluxes(stepper: "MixtureStepper", state: Mixture, axis: int) -> list[Array]:
    """By species, the flux up an axis through every face, of which there is one more than cells."""
    domain, transport = stepper.domain, stepper.transport
    inflows = {name: wall_inflows(stepper, state, name) for name in transport.plan.exchanging}
    found = []
    for number, flux in enumerate(upper_fluxes(stepper, state, axis)):
        lower, upper = jnp.zeros(domain.size, flux.dtype), domain.flat(flux)
        for name, inflow in inflows.items():
            surface = transport.walls[name].surface
            share, normal = inflow[number] / surface.faces, surface.outward[axis]
            lower = add_at(lower, surface.cells, jnp.where(normal < 0, share, 0))
            upper = add_at(upper, surface.cells, jnp.where(normal > 0, -share, 0))
        widths = np.outer(np.arange(flux.ndim) == axis, (1, 0))
        lower, upper = domain.publish(lower), domain.publish(upper)
        if domain.layout.grid._wraps[axis]:
            found.append(jnp.pad(upper + jnp.roll(lower, -1, axis), widths, "wrap"))
        else:
            found.append(jnp.pad(upper, widths) + jnp.pad(lower, widths[:, ::-1]))
    return found


def force_density(stepper: "MixtureStepper", state: Mixture) -> tuple[Array, ...]:
    assert stepper.flow is not None
    if stepper.transport.plan.is_thin:
        force = stepper.thin_forcing(state.potential, state.time)[0]
    else:
        force = stepper.transport(state, stepper.statics, stepper.bulk, state.time, jnp.ones((), bool)).force
    return tuple(jnp.where(stepper.is_fluid, stepper.flow.units.stress / stepper.spacing * part, 0) for part in force)


def _per_second(stepper: "MixtureStepper") -> Array:
    """Turns concentration moved in a step into a flux."""
    return stepper.spacing / stepper.pace.step
