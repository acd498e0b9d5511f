"""What a lattice Boltzmann run starts from, carries and leaves."""

from typing import Any, NamedTuple

import equinox as eqx
from jax import Array

from difflow.base.compensated import Compensated
from difflow.lbm.links import Layout
from difflow.lbm.units import Units


class Fluid(NamedTuple):
    """In lattice units, just after a collision.

    Attributes:
        memory, lag: what the rim's links put by; None if none need to.
        gains, ledger: the mass that came in by each account: in the last step, and in this run.
        usual: each outflow's recent gain.
        steps: since t = 0, which numbers the thermal noise.
    """

    populations: Array
    memory: Array | None
    lag: Array | None
    gains: Array
    usual: Array
    ledger: Compensated
    is_wild: Array
    steps: Array
    time: Compensated


class Fresh(eqx.Module):
    """Fields in SI, as the user gave them. No pressure means that of the open sides."""

    velocity: Array
    pressure: Any


class Saved(eqx.Module):
    """A state with all that is needed to carry it into another model on the same grid. `blocks` are its slabs."""

    fluid: Fluid
    units: Units
    layout: Layout = eqx.field(static=True)
    blocks: int | None = eqx.field(static=True)
