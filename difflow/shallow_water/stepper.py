"""Shallow water made ready for one run: joins the cell update, open boundaries and sources into a step."""

import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.arrays import Frozen
from difflow.base.compensated import Compensated
from difflow.base.fields import Field, per_cell
from difflow.base.maths import safe_sqrt
from difflow.base.time_series import find_time_series, forcing_at
from difflow.core.model import Balance, Fault, Stepper, Values
from difflow.kernels.backend import Backend
from difflow.kernels.inputs import Linked, Sparse
from difflow.kernels.map_cells import map_cells
from difflow.kernels.soft_maximum import soft_maximum
from difflow.shallow_water.boundaries import OpenBoundary
from difflow.shallow_water.domain import MeshDomain
from difflow.shallow_water.open_faces import Faces
from difflow.shallow_water.physics import Water
from difflow.shallow_water.sources import Source, filling_rate
from difflow.shallow_water.update import Shape, Supply, settle_cell, update_cell, wave_rate

COURANT = 0.95
WET_DEPTH = 1e-3
ROUGHEST = 10.0
MANNING_CURE = (
    f"Manning's n must be at least 0 and below {ROUGHEST:g} s/m^(1/3); a river has about 0.03. "
    "If this is a Strickler coefficient, give its reciprocal."
)


class Initial(eqx.Module):
    """`level` is a stage or a depth."""

    level: Field
    remainder: Frozen
    velocity: Array
    is_stage: bool = eqx.field(static=True)


class Flow(NamedTuple):
    """`rate` limits the next step. The volumes are those that have come in since the run began."""

    water: Water
    rate: Array
    boundary_volumes: dict[str, Compensated]
    source_volume: Compensated


class Opening(eqx.Module):
    """One open boundary. `datum` is its lowest bed."""

    condition: OpenBoundary
    cells: Array
    faces: Faces
    datum: Compensated

    def setting(self, time: Compensated) -> Any:
        return self.condition.setting(time, self.datum)

    def apply(self, update: Any, setting: Any, water: Water, gravity: Array, backend: Backend) -> Any:
        inside = jax.tree.map(lambda values: values.at[self.cells].get(mode="promise_in_bounds"), water)
        target = self.condition.target(setting, inside, self.faces, gravity)
        return map_cells(update, inside, self.faces, target, gravity, size=len(self.cells), backend=backend)


class SupplyRows(NamedTuple):
    """One row for each cell with an open face or a source, and the row of each such face and source."""

    row_of_cell: Array
    cells: Array
    of_faces: Array
    of_sources: Array


class WaterStepper(Stepper):
    domain: MeshDomain
    bed: Compensated
    shape: Shape
    manning: Array
    gravity: Array
    openings: dict[str, Opening]
    sources: tuple[Source, ...]
    rows: SupplyRows | None
    backend: Backend = eqx.field(static=True)

    levels: ClassVar[tuple[str, ...]] = ("stage",)

    @property
    def crossing_steps(self) -> int:
        return max(64, 2 * math.isqrt(self.domain.size))

    def start(self, initial: Initial, time: Compensated) -> Flow:
        domain = self.domain
        level = jax.tree.map(domain.adopt, per_cell(initial.level, (domain.size,), initial.remainder))
        depth = level.high
        if initial.is_stage:
            depth = level.minus(self.bed)
            depth = jnp.where(depth <= 0, 0, depth)
        velocity = domain.adopt(jnp.broadcast_to(initial.velocity, (domain.size, 2)).T)
        u, v = (jnp.where(depth <= 0, 0, component) for component in velocity)
        # Once a run, so not worth compiling kernels for.
        backend = Backend("xla", self.backend.derivative)
        water, _, rate = map_cells(
            settle_cell,
            depth,
            u,
            v,
            self.manning,
            self.shape.crowding,
            self.gravity,
            size=domain.size,
            backend=backend,
        )
        zero = Compensated.of(0.0)
        return Flow(water, rate, dict.fromkeys(self.openings, zero), zero)

    def step_limit(self, state: Flow, time: Compensated, horizon: Array) -> Array:
        # Forcing is linear over the step, so it is strongest at one end or the other.
        rates, end = [state.rate], time.plus(jnp.minimum(horizon, COURANT / state.rate))
        for opening in self.openings.values():
            setting = opening.setting(time)
            if find_time_series(opening.condition):
                setting = opening.condition.stronger(setting, opening.setting(end))
            rates.append(opening.apply(opening.condition.limit, setting, state.water, self.gravity, self.backend)[2])
        if self.sources and self.rows is not None:
            rise_speed = jnp.maximum(self._rise_speeds(time), self._rise_speeds(end))
            rates.append(soft_maximum(filling_rate(rise_speed, self.shape.crowding[self.rows.cells], self.gravity)))
        return COURANT / (soft_maximum(jnp.stack(rates)) if len(rates) > 1 else state.rate)

    def advance(self, state: Flow, time: Compensated, dt: Array) -> Flow:
        middle = time.plus(dt / 2)
        exchanges = {
            name: opening.apply(
                opening.condition.exchange, opening.setting(middle), state.water, self.gravity, self.backend
            )
            for name, opening in self.openings.items()
        }
        water, supplied, rate = map_cells(
            update_cell,
            Linked((state.water, self.domain.centroids), self.domain.links),
            self.shape,
            self.manning,
            self._supply([gains for gains, _, _ in exchanges.values()], middle),
            dt,
            self.gravity,
            size=self.domain.size,
            backend=self.backend,
        )
        volumes = {
            name: state.boundary_volumes[name].plus(jnp.where(dt > 0, dt * inflow, 0))
            for name, (_, inflow, _) in exchanges.items()
        }
        source_volume = state.source_volume if supplied is None else state.source_volume.plus(supplied)
        return Flow(water, rate, volumes, source_volume)

    def field(self, state: Flow, name: str) -> Values:
        depth, u, v, _ = state.water
        if name == "stage":
            return self.bed.high + (self.bed.low + depth)
        if name == "speed":
            return state.water.speed
        return {"depth": depth, "velocity": (u, v)}[name]

    def motion(self, state: Flow) -> tuple[Values, Values]:
        # Discharges per width, of the flow and of a wave as high as the water is deep.
        depth, u, v, _ = state.water
        return (depth * u, depth * v), depth * safe_sqrt(self.gravity * depth)

    def is_wet(self, state: Flow) -> Array:
        return state.water.depth > WET_DEPTH

    def restart(self, state: Flow) -> dict[str, Array]:
        depth, u, v, _ = jax.tree.map(self.domain.publish, state.water)
        return {"depth": depth, "velocity": jnp.stack([u, v], axis=-1)}

    def balance(self, first: Flow, last: Flow) -> dict[str, Balance]:
        initial, final = (jnp.sum(flow.water.depth * self.domain.areas) for flow in (first, last))
        boundaries = {name: volume.value for name, volume in last.boundary_volumes.items()}
        return {"volume": Balance(initial, final, boundaries, last.source_volume.value)}

    def faults(self, state: Flow) -> list[Fault]:
        depth, speed = state.water.depth, state.water.u**2 + state.water.v**2
        manning, bed = (jnp.broadcast_to(values, depth.shape) for values in (self.manning, self.bed.high))
        cure = " at t = {time:.7g} s in {place}. Check the initial state, and the boundaries and sources near it."
        return [
            Fault("manning is {value:g} in {place}. " + MANNING_CURE, ~is_plausible(manning), manning),
            Fault("the bed is {value:g} in {place}. It must be finite.", ~jnp.isfinite(bed), bed),
            Fault("the depth is {value:g}" + cure, ~(jnp.isfinite(depth) & (depth >= 0)), depth),
            Fault("the speed is {value:g}" + cure, ~jnp.isfinite(speed), speed),
        ]

    def limiting_cell(self, state: Flow) -> Array:
        rates = wave_rate(state.water.depth, state.water.speed, self.shape.crowding, self.gravity)
        # A sliver lends its crowding to its neighbours, so name the smallest of the cells that share it.
        sharing = self.shape.crowding == self.shape.crowding[jnp.argmax(rates)]
        return jnp.argmax(jnp.where(sharing, rates / self.domain.areas, 0))

    def _rise_speeds(self, time: Compensated) -> Array:
        """How fast sources raise the water in each supplied cell."""
        assert self.rows is not None
        discharges = jnp.stack([forcing_at(source.discharge, time) for source in self.sources])
        totals = jax.ops.segment_sum(discharges, self.rows.of_sources, len(self.rows.cells))
        return totals / self.domain.areas[self.rows.cells]

    def _supply(self, gains: list[tuple[Array, Array, Array]], time: Compensated) -> Sparse | None:
        if self.rows is None:
            return None
        table = jnp.zeros((3, len(self.rows.cells)), self.gravity.dtype)
        if gains:
            table = table.at[:, self.rows.of_faces].add(jnp.concatenate([jnp.stack(g) for g in gains], axis=1))
        sources = (self._rise_speeds(time), self.domain.areas[self.rows.cells]) if self.sources else (None, None)
        return Sparse(Supply(table[0], table[1], table[2], *sources), self.rows.row_of_cell, self.rows.cells)


def is_plausible(manning: Any) -> Any:
    return (manning >= 0) & (manning < ROUGHEST)
