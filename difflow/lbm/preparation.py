"""Derives all that a run needs from a model, once, inside the trace."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.base.arrays import float_type
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError
from difflow.base.time_series import TimeSeries
from difflow.kernels.backend import Backend
from difflow.lbm import reading
from difflow.lbm.domain import GridDomain
from difflow.lbm.drives import Drive
from difflow.lbm.pacing import side_pressures, time_step
from difflow.lbm.rim import account_names
from difflow.lbm.stepper import Edge, FluidStepper
from difflow.lbm.units import BOLTZMANN, Units
from difflow.lbm.update import Medium, Update

if TYPE_CHECKING:
    from difflow.lbm.model import LatticeBoltzmann


def prepare(model: "LatticeBoltzmann", backend: Backend, key: Array | None) -> FluidStepper:
    layout, tables, domain = model._layout, model._tables, GridDomain(model._layout)
    if reading.kinds_of(model.boundaries) != layout.kinds:
        raise InputError("The kinds of boundary, and which walls move, cannot be edited. Build a new model.")
    pressures, spacing = side_pressures(model, jnp), model.grid.spacing[0]
    datum = sum(map(jnp.mean, pressures), jnp.zeros_like(model.density)) / max(len(pressures), 1)
    step = lax.stop_gradient(time_step(model, model._pace.thaw()[0], jnp))
    units = Units(jnp.full_like(step, spacing), step, model.density, datum)

    force = jax.tree.map(
        lambda leaf: leaf * (step / units.speed) if leaf.dtype.kind == "f" else leaf, model.acceleration
    )
    if not isinstance(force, TimeSeries):
        force = tuple(map(domain.adopt, jnp.unstack(reading.read_acceleration(model.grid, force), axis=-1)))
    agitation, seeds = None, None
    if model.temperature is not None:
        agitation = jnp.sqrt(BOLTZMANN / spacing**3 * model.temperature / model.density) / units.speed
        seeds = jnp.zeros(2, jnp.int32) if key is None else jax.random.bits(key, (2,), jnp.uint32).view(jnp.int32)
    medium = Medium(model.viscosity / spacing / units.speed, (), model.smagorinsky, agitation, seeds, None)

    is_fluid = jnp.arange(domain.size) < model.grid._count if tables.solid is None else ~tables.solid
    words = layout.streams.words(tables.solid, None if tables.rim is None else tables.rim.cells)
    update = Update(layout.lattice, model.collision, account_names(layout)[1])
    return FluidStepper(domain, units, medium, force, words, is_fluid, _edge(model, units, force), update, backend)


def _edge(model: "LatticeBoltzmann", units: Units, force: Any) -> Edge | None:
    layout, (_, rim, lean, account, partner, feeds) = model._layout, model._tables
    if rim is None:
        return None
    names, accounts = account_names(layout)
    pushes = (jnp.zeros(len(rim.sources), float_type()), jnp.zeros(accounts.total, float_type())) if feeds else None
    changing = []
    for name, feed in feeds.items():
        number = 1 + names.index(name) if name in names else 0
        drive = Drive.of(layout, name, model.boundaries[name], feed, units, number, model._by_link)
        if isinstance(drive.values, TimeSeries):
            changing.append(drive)
        elif pushes is not None:
            pushes = drive.add_to(pushes, Compensated.of(0.0))
    is_field = isinstance(force, tuple) and force[0].ndim
    on_rim = tuple(part[rim.cells] for part in force) if is_field else None
    return Edge(rim, on_rim, None if lean is None else lean.thaw(), account, partner, pushes, tuple(changing))
