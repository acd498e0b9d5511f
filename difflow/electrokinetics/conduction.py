"""The potential where double layers are thin: the one whose currents leave the bulk neutral after the coming step.

Charge relaxes thousands of times within such a step, so Poisson's equation is solved for the charge at its end. A
trial step gives that charge under the old potential, and the conductivity says how a change of potential alters it.
"""

import dataclasses
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from difflow.base.compensated import Compensated
from difflow.base.maths import reciprocal, total
from difflow.electrokinetics.contacts import add_at, at_cells, values_at
from difflow.electrokinetics.state import Mixture

if TYPE_CHECKING:
    from difflow.electrokinetics.stepper import MixtureStepper

# Of a species' expected concentration: less conducts nothing.
_NEGLIGIBLE = 1e-9


def next_potential(stepper: "MixtureStepper", state: Mixture, time: Compensated, moving: Array) -> Array:
    statics, transport, domain = stepper.statics, stepper.transport, stepper.domain
    assert statics.poisson is not None
    trial = transport(state, statics, stepper.bulk, time, moving).concentrations
    excess = stepper.charge(trial) - statics.displacement(state.potential, time)

    weights = [stepper.scales.volume * solute.valence**2 * solute.diffusivity for solute in transport.solutes]
    floors = [_NEGLIGIBLE * peak for peak in stepper.pace.peaks]
    links, shaped = [], [domain.shaped(c) for c in state.concentrations]
    for axis, link in enumerate(statics.poisson.links):
        carriers = [
            _carriers(c, statics.box.rolled(c, -1, axis), floor) for c, floor in zip(shaped, floors, strict=True)
        ]
        links.append(jnp.where(link > 0, link + total(map(jnp.multiply, weights, carriers)), 0))
    anchors = domain.flat(statics.poisson.anchors)
    for wall in transport.walls.values():
        if wall.potential is not None:
            inside = [at_cells(c, wall.surface.cells) for c in state.concentrations]
            carriers = map(_carriers, inside, values_at(wall.held, time), floors)
            anchors = add_at(anchors, wall.surface.cells, 2 * total(map(jnp.multiply, weights, carriers)))
    conducting = dataclasses.replace(statics.poisson, links=tuple(links), anchors=domain.shaped(anchors))
    return state.potential + domain.flat(conducting.solve(domain.shaped(excess)))


def _carriers(first: Array, second: Array, floor: Array) -> Array:
    """A smooth mean that is never much below the larger, which a strong field draws on: less would overshoot."""
    share = first * reciprocal(first + second + floor)
    return second + share * (first - second)
