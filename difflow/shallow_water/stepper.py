"""Shallow water made ready for one run: joins the cell update, open boundaries and sources into a step."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from difflow.base.compensated import Compensated
from difflow.base.maths import safe_sqrt
from difflow.base.ragged import joined
from difflow.core.protocols.model import Balance, Fault, Integral, Stepper, Values
from difflow.core.protocols.pools import Pool
from difflow.kernels.backend import Backend
from difflow.kernels.body import Update
from difflow.kernels.soft_maximum import soft_maximum
from difflow.kernels.stencil.bodies import Rest
from difflow.kernels.stencil.inputs import Linked, Sparse
from difflow.kernels.stencil.map_cells import map_cells
from difflow.kernels.stencil.tiles import awake_in_either, map_awake
from difflow.shallow_water.boundaries.conditions import BoundaryTotals
from difflow.shallow_water.domain.geometry import CellGeometry
from difflow.shallow_water.domain.mesh_domain import MeshDomain
from difflow.shallow_water.domain.subgrid import Relief
from difflow.shallow_water.external.fluxes import Exchange, ExternalFluxes
from difflow.shallow_water.flow_rates import Flow, flow_rates
from difflow.shallow_water.physics import WET_DEPTH
from difflow.shallow_water.readings import Readings
from difflow.shallow_water.scheme.cells import CellState, ReconstructedCell, StepParameters
from difflow.shallow_water.scheme.face_passes import needs_face_passes, update_by_faces
from difflow.shallow_water.scheme.local_steps import (
    Pace,
    Waiting,
    begin_waiting,
    is_next_to_a_step,
    rest_ahead,
    run_ahead,
    step_or_wait,
    wait,
)
from difflow.shallow_water.scheme.reconstruction import Gradients, flat_cell, has_water, reconstruct_cell, with_slopes
from difflow.shallow_water.scheme.update import may_move, rate_of_cell, rest_cell, update_cell
from difflow.shallow_water.state import HISTORY_FIELDS, WaterState
from difflow.shallow_water.terms.custom import custom_faults
from difflow.shallow_water.terms.friction import MANNING_CURE, is_plausible
from difflow.shallow_water.terms.protocol import WaterTerm
from difflow.shallow_water.terms.rain import Rainfall
from difflow.shallow_water.terms.solutes import Tracer
from difflow.shallow_water.terms.viscosity import EddyViscosity
from difflow.shallow_water.terrain.bed import Ground


class WaterStepper(Stepper[WaterState]):
    """Its arrays by cell are in the kernels' order.

    Attributes:
        bed, floor: the mean and the lowest level of each cell's ground.
        constants: the StepParameters that do not change in time.
        least_rates: the inverses of the terms' limits on every step.
        dry_rate: the inverse of the step on a dry mesh.
        is_inside: at second order, 0 in the cells with an open face or a bridge, and else 1.
        tiles: the domain's, by column, with -1 for those that have an external flux; or None if none is skipped.
        tests_cells: whether the kernels look for dry cells themselves, with no tiles.
        leads: on the way to a steady flow, how many of the run's steps each cell may take at once.
    """

    domain: MeshDomain
    bed: Compensated
    floor: Compensated
    ground: Ground | None
    relief: Relief | None
    geometry: CellGeometry
    constants: StepParameters
    terms: tuple[WaterTerm, ...]
    least_rates: list[Array]
    dry_rate: Array
    courant: Array
    external: ExternalFluxes | None
    is_inside: Array | None
    tiles: Array | None
    solutes: tuple[str, ...] = eqx.field(static=True)
    backend: Backend = eqx.field(static=True)
    tests_cells: bool = eqx.field(static=True)
    waits: bool = eqx.field(static=True)
    leads: Array | None = None

    @property
    def has_local_steps(self) -> bool:
        return self.waits

    @property
    def crossing_steps(self) -> int:
        return max(64, 2 * math.isqrt(len(self.domain.mesh.areas)))

    @property
    def gravity(self) -> Array:
        return self.constants.gravity

    @property
    def viscosity(self) -> EddyViscosity | None:
        return next((term for term in self.terms if isinstance(term, EddyViscosity)), None)

    @property
    def accounts(self) -> list[str]:
        """The parts of the ledger of volume, in the order of `Volume.parts`."""
        has_sources = self.external is not None and self.external.has_sources
        others = ["sources"] * has_sources + ["local_steps"] * (self.leads is not None)
        return [term.account for term in self.terms if term.account] + others

    @property
    def boundaries(self) -> list[str]:
        """The open ones, in the order of the state's ledger."""
        return [] if self.external is None else self.external.boundaries

    @property
    def reads_ahead(self) -> bool:
        return any(term.reads_ahead for term in self.terms)

    def read_ahead(self, time: Compensated, steps: int) -> Self:
        return dataclasses.replace(self, terms=tuple(term.read_ahead(time, steps) for term in self.terms))

    def has_read(self, time: Compensated, steps: int) -> Array:
        return jnp.array([term.has_read(time, steps) for term in self.terms]).all()

    def parameters(self, time: Compensated) -> StepParameters:
        return self.constants._replace(terms=tuple(term.during(time) for term in self.terms))

    def piecewise_constant(self, cells: CellState) -> ReconstructedCell:
        centroids = self.domain.centroids if self.geometry.spacing is None else None
        return ReconstructedCell(cells.water, centroids, None, tuple(map(Tracer, cells.concentrations)), self.relief)

    def step_limit(self, state: WaterState, time: Compensated, horizon: Array) -> Array:
        if self.external is None and not self.least_rates:
            return self.courant / state.rate
        rates = [jnp.stack([state.rate, *self.least_rates])]
        if self.external is not None:
            end = time.plus(jnp.minimum(horizon, self.courant / state.rate))
            rates += self.external.limits(state.cells.water, state.rate, time, end, self.gravity).rates(state.rate)
        return self.courant / soft_maximum(joined(rates))

    def advance(self, state: WaterState, time: Compensated, dt: Array) -> WaterState:
        parameters, slopes = self.parameters(middle := time.plus(dt / 2))._replace(dt=dt), self._slopes(state)

        def stage(last: WaterState, lengths: tuple[Array, Array | None]) -> tuple[WaterState, None]:
            own = parameters._replace(dt=lengths[0], full_dt=lengths[1])
            return self._stage(state, last, slopes, (time, middle), own)._replace(time=time.plus(dt)), None

        if not self.domain.is_second_order:
            return stage(state, (dt, None))[0]
        # The midpoint rule. Both stages take the first state's slopes, which is still of second order.
        if self.backend.is_compiled_for_gpu or self.backend.is_native:
            return stage(stage(state, (dt / 2, dt))[0], (dt, 0 * dt))[0]
        # As a scan, it compiles in half the time.
        return lax.scan(stage, state, (jnp.stack([dt / 2, dt]), jnp.stack([dt, 0 * dt])))[0]

    def _slopes(self, state: WaterState) -> Gradients | None:
        if not (self.domain.is_second_order or self.viscosity or any(item.disperses for item in self.constants.mixing)):
            return None
        cells = Linked(self.piecewise_constant(state.cells), self.domain.links)
        arguments = cells, self.geometry, self.is_inside, self.gravity, self.viscosity
        (found, _), *_ = self._each_cell(reconstruct_cell, Rest(flat_cell, False, has_water), state.awake, *arguments)
        return self.domain.exchange_halo(found, self.backend)

    def _stage(
        self,
        state: WaterState,
        last: WaterState,
        slopes: Gradients | None,
        times: tuple[Compensated, Compensated],
        parameters: StepParameters,
        pace: Pace | None = None,
    ) -> WaterState:
        """A step from `state` at the first of the `times`, with the fluxes evaluated at `last` and at the second."""
        flat, exchange, waiting = self.piecewise_constant(last.cells), Exchange(None), None
        reconstructed = flat if slopes is None else with_slopes(flat, slopes)
        awake = state.awake if last is state else jax.tree.map(awake_in_either, state.awake, last.awake)
        if self.external is not None:
            exchange = self.external.exchange(last.cells, flat, state.rate, *times, parameters)

        own = state.cells if self.domain.is_second_order else state.cells._replace(water=None, concentrations=())
        linked, arguments = Linked(reconstructed, self.domain.links), (own, self.geometry, exchange.table, parameters)
        if state.waiting is not None:
            both, rest = linked._replace(values=(reconstructed, state.waiting[0])), Rest(wait, True, is_next_to_a_step)
            kernel = functools.partial(map_cells, step_or_wait, backend=self.backend, rest=rest)
            (cells, slack, held), internal, rate = self.domain.run(kernel, both, *arguments, state.waiting[1], pace)
            waiting = self.domain.exchange_halo(slack, self.backend), held
        elif self.leads is not None and state.runs_ahead is not None:
            pace = self._pace(0 * parameters.dt)
            pace = pace._replace(longest=jnp.where(state.runs_ahead, pace.longest, 0))
            rest, more = Rest(rest_ahead, True, may_move), (self.leads, pace)
            (cells, awake), internal, rate = self._each_cell(run_ahead, rest, awake, linked, *arguments, *more)
        elif needs_face_passes(self.geometry, self.backend):
            kernel = functools.partial(update_by_faces, backend=self.backend)
            cells, internal, rate = self.domain.run(kernel, linked, *arguments)
        else:
            rest = Rest(rest_cell, True, may_move)
            (cells, awake), internal, rate = self._each_cell(update_cell, rest, awake, linked, *arguments)
        water, concentrations = self.domain.exchange_halo((cells.water, cells.concentrations), self.backend)
        cells = cells._replace(water=water, concentrations=concentrations)
        ledgers = self._booked(state, exchange, internal, parameters.dt)
        return WaterState(
            cells, jnp.maximum(rate, self.dry_rate), awake, *ledgers, state.time, waiting, state.runs_ahead
        )

    def begin_block(self, state: WaterState, time: Compensated) -> WaterState:
        external, zeros = self.external, jnp.zeros_like(state.cells.water.depth)
        listed = external and Sparse(external.is_listed, external.row_of_cell, external.cells)
        cells = Linked(self.piecewise_constant(state.cells), self.domain.links)
        kernel = functools.partial(map_cells, begin_waiting, backend=self.backend)
        pace = self._pace(jnp.zeros_like(state.rate))
        slack, rate = self.domain.run(kernel, cells, self.geometry, listed, self.parameters(time), pace)[0]
        rain = zeros if any(isinstance(term, Rainfall) for term in self.terms) else None
        waiting = Waiting(zeros, zeros, (3 + len(self.solutes)) * (zeros,), rain, rate)
        return state._replace(waiting=(self.domain.exchange_halo(slack, self.backend), waiting))

    def advance_locally(self, state: WaterState, time: Compensated, dt: Array, ahead: Array) -> WaterState:
        parameters = self.parameters(middle := time.plus(dt / 2))._replace(dt=dt)
        found = self._stage(state, state, self._slopes(state), (time, middle), parameters, self._pace(ahead))
        return found._replace(time=time.plus(dt))

    def end_block(self, state: WaterState) -> WaterState:
        return state._replace(waiting=None)

    def _pace(self, ahead: Array) -> Pace:
        longest = self.courant / functools.reduce(jnp.maximum, self.least_rates, jnp.zeros_like(ahead))
        return lax.stop_gradient(Pace(self.courant, longest, ahead))

    def _booked(
        self, state: WaterState, exchange: Exchange, internal: Sequence[Array] | None, dt: Array
    ) -> tuple[Compensated | None, Compensated]:
        """The state's two ledgers after a stage. `internal` are the kernel's sums."""
        boundaries, sources = state.from_boundaries, state.from_sources
        if boundaries is not None and exchange.through_boundaries is not None:
            boundaries = boundaries.plus(jnp.where(dt > 0, dt * exchange.through_boundaries, 0))
        if internal is None:
            return boundaries, sources
        added = jnp.stack(internal)
        if exchange.from_sources is not None:
            added += jnp.pad(dt * exchange.from_sources, (1, len(self.accounts)))
        return boundaries, sources.plus(added)

    def _each_cell(self, update: Update, rest: Rest, awake: Array | None, *arguments: PyTree) -> PyTree:
        """As `map_awake`. Dry cells are found by their tiles' flags, or by the `rest`'s test, or not at all."""
        if awake is not None and self.tiles is not None:
            kernel = functools.partial(map_awake, update, rest._replace(test=None), backend=self.backend)
            return self.domain.run(kernel, awake, self.tiles, *arguments)
        kernel = functools.partial(map_cells, update, backend=self.backend, rest=rest if self.tests_cells else None)
        cells, *sums = self.domain.run(kernel, *arguments)
        return (cells, None), *sums

    @property
    def readings(self) -> Readings:
        terrain = self.bed, self.floor, self.ground, self.relief, self.geometry
        return Readings(self.domain, *terrain, self.external and self.external.openings, self.solutes)

    @property
    def reads_between_cells(self) -> bool:
        return self.ground is not None

    @property
    def terraces(self) -> tuple[Array, ...]:
        heights = () if self.geometry.subgrid is None else self.geometry.subgrid.ground.heights
        return heights and (jnp.zeros_like(heights[0]), *heights)

    def field(self, state: WaterState, name: str) -> Values:
        return self.readings.field(state.cells, name)

    def gauge(self, state: WaterState, name: str, points: np.ndarray) -> tuple[Values, Array]:
        return self.readings.gauge(state.cells, name, points)

    def peaks_at(self, name: str, peaks: Array, wetted: Array, points: np.ndarray) -> tuple[Array, Array]:
        return self.readings.peaks_at(name, peaks, wetted, points, super().peaks_at(name, peaks, wetted, points))

    def pool(self, state: WaterState, points: np.ndarray | None = None) -> Pool:
        return self.readings.pool(state.cells, points)

    def integrate(self, state: WaterState, integral: Integral) -> Array:
        return self.integrate_each(state, [integral])[0]

    def integrate_each(self, state: WaterState, integrals: Sequence[Integral]) -> Array:
        flow = Flow(self.piecewise_constant(state.cells), state.rate, state.time, self.gravity)
        places = tuple(integral.boundary for integral in integrals)
        return flow_rates(places, flow, self.domain, self.geometry, self.is_inside, self.external)

    def motion(self, state: WaterState) -> tuple[Values, Values]:
        # All are discharges per width: the flow's, that of a wave as high as the depth, and that scaled by each solute.
        (depth, u, v, *_), concentrations = state.cells.water, state.cells.concentrations
        depth = self.domain.without_ghosts(depth)
        wave = depth * safe_sqrt(self.gravity * depth)
        solutes = (wave * c / (lax.stop_gradient(c.max()) + 1e-30) for c in concentrations)
        return (depth * u, depth * v), (wave, *solutes)

    def steadied(self, state: WaterState) -> tuple[WaterState, Array]:
        if state.runs_ahead is None:
            return super().steadied(state)
        return state._replace(runs_ahead=jnp.zeros((), bool)), state.runs_ahead

    def is_wet(self, state: WaterState) -> Array:
        return state.cells.water.flow_depth > WET_DEPTH

    def restart(self, state: WaterState) -> dict[str, Array]:
        water, _, totals, concentrations = jax.tree.map(self.domain.publish, state.cells)
        fields = {"depth": water.depth, "velocity": jnp.stack([water.u, water.v], axis=-1)}
        fields |= {
            name: x
            for name, x in zip(HISTORY_FIELDS, (water.speed_up, water.staircase, water.sheet), strict=True)
            if x is not None
        }
        fields |= dict(zip(self.solutes, concentrations, strict=True))
        return fields | {name: taken.high for name, taken in totals.items()}

    def balance(self, first: WaterState, last: WaterState) -> dict[str, Balance]:
        def stored(cells: CellState, number: int) -> Array:
            volumes = cells.water.depth * self.domain.areas
            return jnp.sum(volumes * cells.concentrations[number - 1] if number else volumes)

        parts = dict(zip(self.accounts, last.from_sources.value[1 + len(self.solutes) :], strict=True))
        entered = last.from_boundaries and last.from_boundaries.value
        return {
            name: Balance(
                stored(first.cells, number),
                stored(last.cells, number),
                {}
                if entered is None
                else dict(sorted(zip(self.boundaries, jnp.unstack(entered[number]), strict=True))),
                last.from_sources.value[number],
                {} if number else parts,
            )
            for number, name in enumerate(("volume", *self.solutes))
        }

    def faults(self, state: WaterState) -> list[Fault]:
        depth, u, v, *_ = state.cells.water
        bed, speed, found = self.bed.high, u**2 + v**2, []
        for manning in jax.tree.leaves(self.constants.manning):
            manning = jnp.broadcast_to(manning, depth.shape)
            found.append(Fault("manning is {value:g} in {place}. " + MANNING_CURE, ~is_plausible(manning), manning))
        cure = (
            " at t = {time:.7g} s in {place}. Check the initial state, and the boundaries, sources and terms near it."
        )
        return [
            *found,
            *([] if self.viscosity is None else [self.viscosity.fault(depth.shape)]),
            Fault("the bed is {value:g} in {place}. It must be finite.", ~jnp.isfinite(bed), bed),
            *custom_faults(self.terms, state.cells.water, state.time, self.domain, self.backend),
            Fault("the depth is {value:g}" + cure, ~(jnp.isfinite(depth) & (depth >= 0)), depth),
            Fault("the speed is {value:g}" + cure, ~jnp.isfinite(speed), speed),
            *(Fault("a concentration is {value:g}" + cure, ~jnp.isfinite(c), c) for c in state.cells.concentrations),
        ]

    def final_faults(self, state: WaterState, has_run: Array) -> list[Fault]:
        if state.from_boundaries is None or self.external is None or self.external.openings is None:
            return []
        volume = jnp.sum(self.domain.without_ghosts(state.cells.water.depth) * self.domain.areas)
        passed = BoundaryTotals(state.from_boundaries.value[0], state.time.value, volume)
        faults = self.external.openings.final_faults(state.cells.water, passed, self.gravity)
        return [fault._replace(where=fault.where & has_run) for fault in faults]

    def limiting_cell(self, state: WaterState) -> Array:
        reconstructed = Linked(self.piecewise_constant(state.cells), self.domain.links)
        inverse_length = self.domain.inverse_length
        find = functools.partial(map_cells, rate_of_cell, backend=self.backend.unfused())
        rates = self.domain.run(find, reconstructed, self.geometry, self.parameters(state.time))[0]
        # A sliver's neighbours have its inverse length too, so name the smallest of the cells with that value.
        sharing = inverse_length == inverse_length[jnp.argmax(rates)]
        return jnp.argmax(jnp.where(sharing, rates / self.domain.areas, 0))
