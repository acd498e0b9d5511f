"""One cell's whole step: the boundary links' rule, then the collision. Lattice units.

Every boundary is bounce-back plus a gain, and needs only what reaches the cell itself:

    arriving = bounced + lean × upstream + memory + push

`upstream` is the population that arrives from the other way, `memory` was put by at the last collision,
and `push` is linear in the wall's velocity or pressure. With lean = (1 - 2q)/(1 + 2q) for a wall at q along
the link, this is Ginzburg's central linear interpolation, which keeps the wall in place at any viscosity.
On a pressure link the memory turns it into anti-bounce-back, corrected for shear (Ginzburg and others, 2008).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from difflow.kernels.inputs import Arrivals, Stacked
from difflow.kernels.random import unit_draws
from difflow.kernels.streaming import opposite
from difflow.lbm.collision import Halves, analyse, collide, combine, survival, thermal_kicks
from difflow.lbm.lattice import SOUND_SPEED, Lattice


class Medium(NamedTuple):
    """`agitation` is the thermal speed √(kT/m); `refill` is mass to add. Parts that are not used are None."""

    viscosity: Array
    force: tuple[Array, ...]
    smagorinsky: Array | None
    agitation: Array | None
    seeds: Any
    refill: Array | None


class LinkTerms(NamedTuple):
    """A value for each arriving direction, or None if no link has one. `rises` has a density for each outflow.

    `account` numbers the ledger that a link's gain goes to.
    """

    lean: Any
    memory: Any
    push: Any
    account: Any
    rises: tuple[Array, ...]


class Accounts(NamedTuple):
    """The walls share the first account. Velocities, pressures and outflows follow, with one each."""

    count: int
    first_pressure: int
    first_outflow: int


def link_gain(weight: Any, upstream: Array, terms: LinkTerms, accounts: Accounts) -> Array:
    """What a link adds to bounce-back, apart from its push. `terms` are that one link's."""
    gain = terms.memory if terms.lean is None else terms.memory + terms.lean * upstream
    for account, rise in enumerate(terms.rises, accounts.first_outflow):
        gain = gain + jnp.where(terms.account == account, 2 * weight * rise, 0)
    return gain


def remember(
    lattice: Lattice, before: Sequence[Array], after: Sequence[Array], terms: LinkTerms, accounts: Accounts
) -> tuple[Array, ...]:
    """Each link's memory, from the populations before and after a collision. It is linear in them."""
    memory, weights = [jnp.zeros_like(after[0])], lattice.weights(after[0].dtype)[0]
    density, even = combine(len(before) * [1], before), Halves.of(before).even
    for j in range(1, len(after)):
        kept = memory[0] if terms.lean is None else -terms.lean[j] * after[j]
        if accounts.first_pressure < accounts.count:
            reflected = even[(j + 1) // 2] + 0.5 * after[j] - 1.5 * after[opposite(j)] - 2 * float(weights[j]) * density
            kept = jnp.where(terms.account[j] >= accounts.first_pressure, reflected, kept)
        memory.append(kept)
    return tuple(memory)


@dataclass(frozen=True)
class Update:
    """Gives the populations, the links' memory, and totals: cells past the speed of sound, and gains by account.

    Without a `collision` it gives the populations as they arrive.
    """

    lattice: Lattice
    collision: str | None
    accounts: Accounts

    def __call__(self, arrivals: Arrivals, medium: Medium, terms: LinkTerms | None) -> Any:
        arrived, gained = (arrivals.values, None) if terms is None else self._cross_links(arrivals.values, terms)
        if self.collision is None:
            return arrived, None, None
        cell = analyse(self.lattice, Halves.of(arrived), medium.force, medium.viscosity, medium.smagorinsky)
        halves = collide(self.lattice, self.collision, cell, medium.force)
        if medium.agitation is not None:
            draws = unit_draws(medium.seeds, arrivals.cell, len(arrived), cell.density.dtype)
            noise, even, odd = thermal_kicks(self.lattice, draws, *survival(self.collision, cell.time))
            halves = halves.plus(noise, medium.agitation * even, medium.agitation * odd)
        if medium.refill is not None:
            halves.even[0] = halves.even[0] + medium.refill
        leaving, memory = halves.joined(), None
        if terms is not None and terms.memory is not None:
            pairs = zip(terms.memory, remember(self.lattice, arrived, leaving, terms, self.accounts), strict=True)
            memory = Stacked(tuple(jnp.where(arrivals.is_idle, *pair) for pair in pairs))
        one = jnp.ones_like(cell.density)
        return leaving, memory, (jnp.where(is_subsonic(cell.velocity), 0 * one, one), gained)

    def _cross_links(self, bounced: Sequence[Array], terms: LinkTerms) -> tuple[list[Array], Any]:
        arrived, gained, weights = list(bounced), None, self.lattice.weights(bounced[0].dtype)[0]
        moving = range(1, len(bounced))
        if terms.memory is not None:
            gains = {}
            for j in moving:
                own = LinkTerms(*(None if part is None else part[j] for part in terms[:-1]), terms.rises)  # pyright: ignore[reportCallIssue]
                gains[j] = link_gain(float(weights[j]), bounced[opposite(j)], own, self.accounts)
                arrived[j] += gains[j]
            accounts = range(self.accounts.count)
            gained = tuple(sum(jnp.where(terms.account[j] == number, gains[j], 0) for j in moving) for number in accounts)
        for j in moving if terms.push is not None else ():
            arrived[j] += terms.push[j]
        return arrived, gained


def is_subsonic(velocity: Sequence[Array], margin: float = 1.0) -> Array:
    """False for NaN too."""
    return combine(len(velocity) * [1], [u * u for u in velocity]) < margin * SOUND_SPEED**2
