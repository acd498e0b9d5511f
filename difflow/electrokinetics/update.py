"""One step of the ions in one cell, and what a wall exchanges with it. Lengths are in cells and times in steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from difflow.base.maths import at_least, reciprocal, safe_sqrt, total
from difflow.electrokinetics.fluxes import Salt, Solute, backflow, cross_link, face_speed
from difflow.electrokinetics.kinetics import Law, Rates
from difflow.kernels.inputs import Neighbourhood
from difflow.kernels.random import unit_draws

# The most of a cell's content that noise may take through all its faces. The step leaves that much.
NOISE_SHARE = 0.75
# In RT/F. Beyond it a Boltzmann factor would overflow a rate.
_STEEPEST_WALL = 20.0


class Pin(NamedTuple):
    """What a user has done to the flux through a cell's upper face: it becomes `keep` times itself plus `extra`."""

    keep: Array
    extra: Array

    def on(self, flux: Array) -> Array:
        return self.keep * flux + self.extra


class Noise(NamedTuple):
    """`quantum` is the concentration of one particle in a cell. `seeds` are those of this step and of the next."""

    quantum: Array
    seeds: Any


class Setting(NamedTuple):
    """`field` is the applied drop along each axis, and `push` turns a drag into the fluid's units. Unused is None."""

    solutes: tuple[Solute, ...]
    field: tuple[Array, ...]
    push: Array | None
    rates: tuple[Rates, ...]
    noise: Noise | None
    moving: Array


class Inflow(NamedTuple):
    """What walls give a cell: concentration of each species, and drag along each axis or None."""

    amounts: tuple[Any, ...]
    drag: Any


@dataclass(frozen=True)
class IonUpdate:
    """Gives the concentrations and the force, the extent of each reaction, and an alarm unless all are positive.

    It reads (concentrations, potential, head) across each face, and (speed, pins) along each axis. Walls are closed.
    """

    salt: Salt
    laws: tuple[Law, ...]

    def __call__(self, near: Neighbourhood, setting: Setting, inflow: Inflow | None) -> Any:
        old, axes = near.own[0], range(len(near.along))
        links = [self._link(near, setting, face) for face in range(len(near.across))]
        new = [c + total(links[2 * a][0][i] - links[2 * a + 1][0][i] for a in axes) for i, c in enumerate(old)]
        drag = [0.5 * (links[2 * a][1] + links[2 * a + 1][1]) for a in axes]
        if inflow is not None:
            new = [c if more is None else c + more for c, more in zip(new, inflow.amounts, strict=True)]
            drag = drag if inflow.drag is None else list(map(jnp.add, drag, inflow.drag))
        extents = []
        for law, rates in zip(self.laws, setting.rates, strict=True):
            extents.append(law.in_cell(rates, new))
            new = [c + change * extents[-1] if change else c for c, change in zip(new, law.changes, strict=True)]
        new = tuple(jnp.where(setting.moving != 0, after, before) for after, before in zip(new, old, strict=True))
        alarm = ~(new[0] >= 0)
        for c in new[1:]:
            alarm |= ~(c >= 0)
        return (new, None if setting.push is None else tuple(setting.push * part for part in drag)), extents, alarm

    def _link(self, near: Neighbourhood, setting: Setting, face: int) -> tuple[list[Array], Array]:
        """What moves up the axis in a step, and the drag. Both cells reckon it alike, so nothing is lost."""
        axis, is_upper = divmod(face, 2)
        cells, along = near.neighbours, near.along[axis]
        own: Any = (*near.own, *along[0], cells.cell)
        other: Any = (*near.across[face], *along[1 + is_upper], cells.across[face])
        lower, upper = (own, other) if is_upper else (other, own)
        (behind, high, head, first, pins, link), (ahead, low, tail, second, _, _) = lower, upper
        drop, speed = (high - low) + setting.field[axis], face_speed((first, head), (second, tail))
        fluxes, drag = cross_link(setting.solutes, self.salt, behind, ahead, drop, speed)
        drag = drag + (self.salt.neutral_pressure(ahead) - self.salt.neutral_pressure(behind))
        moved = [solute.diffusivity * flux for solute, flux in zip(setting.solutes, fluxes, strict=True)]
        if setting.noise is not None:
            moved = list(map(jnp.add, moved, _jostled(setting, behind, ahead, link, axis)))
        moved = [part if pin is None else pin.on(part) for part, pin in zip(moved, pins, strict=True)]
        if (is_closed := cells.is_closed[face]) is None:
            return moved, drag
        return [jnp.where(is_closed, 0, part) for part in moved], jnp.where(is_closed, 0, drag)


def _jostled(setting: Setting, behind: Sequence[Array], ahead: Sequence[Array], link: Array, axis: int) -> list[Array]:
    """Thermal noise. The mean of two steps' draws gives the true variance, however long they are."""
    assert setting.noise is not None
    (quantum, seeds), count, axes = setting.noise, len(behind), len(setting.field)
    draws = [unit_draws(pair, link, count * axes, quantum.dtype)[axis * count :] for pair in seeds]
    share, moved = NOISE_SHARE / (2 * axes), []
    for solute, first, second, now, soon in zip(setting.solutes, behind, ahead, *draws, strict=False):
        kick = (0.5 * quantum) * (now + soon) * safe_sqrt(solute.diffusivity * (first + second) * reciprocal(quantum))
        moved.append(
            jnp.where(kick > share * first, share * first, jnp.where(kick < -share * second, -share * second, kick))
        )
    return moved


class Shore(NamedTuple):
    """A cell at a wall, whose `faces` on it have this true `area`. `drop` and `speed` are towards the wall.

    By species, `held` is a concentration and `flux` an inflow per area; either may be None.
    """

    concentrations: tuple[Array, ...]
    drop: Array
    speed: Array
    faces: Array
    area: Array
    held: tuple[Any, ...]
    flux: tuple[Any, ...]
    rates: tuple[Rates, ...]


@dataclass(frozen=True)
class Exchange:
    """Gives what comes in through half a link, by species; and at an opening the drag towards it."""

    salt: Salt
    laws: tuple[Law, ...]
    is_open: bool

    def __call__(self, shore: Shore, solutes: tuple[Solute, ...]) -> Any:
        inside, conductances = shore.concentrations, [2 * shore.faces * solute.diffusivity for solute in solutes]
        outside = [c if held is None else held for c, held in zip(inside, shore.held, strict=True)]
        fluxes, drag = cross_link(solutes, self.salt, inside, outside, shore.drop, 0.5 * shore.speed)
        terms: list[list[Array]] = [[] for _ in inside]
        for i, (held, flux) in enumerate(zip(shore.held, shore.flux, strict=True)):
            terms[i] += [] if held is None else [-conductances[i] * fluxes[i]]
            terms[i] += [] if flux is None else [shore.area * flux]
        if self.laws:
            drifts = [-at_least(-at_least(s.valence * shore.drop, -_STEEPEST_WALL), -_STEEPEST_WALL) for s in solutes]
            resistances = [reciprocal(k * backflow(x)) for k, x in zip(conductances, drifts, strict=True)]
            unused = [c * jnp.exp(x) for c, x in zip(inside, drifts, strict=True)]
            for law, (forward, back) in zip(self.laws, shore.rates, strict=True):
                rates = (shore.area * forward, None if back is None else shore.area * back)
                extent = law.on_wall(rates, unused, resistances)
                for i, change in enumerate(law.changes):
                    if change:
                        terms[i].append(change * extent)
                        unused[i] = unused[i] + change * extent * resistances[i]
        # A reservoir's pressure is that of its whole solution, so none of its osmotic pressure stays in the drag.
        beyond = self.salt.neutral_pressure(outside) + self.salt.excess_pressure(outside)
        drag = drag + (beyond - self.salt.neutral_pressure(inside)) if self.is_open else None
        return (tuple(total(parts) if parts else None for parts in terms), drag), None, None
