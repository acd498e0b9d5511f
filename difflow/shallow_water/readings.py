"""What observers read of the water: its fields by cell, and their values at points on the terrain inside the cells."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from difflow.base.compensated import Compensated
from difflow.core.protocols.model import Values
from difflow.core.protocols.pools import Pool
from difflow.shallow_water.domain.geometry import CellGeometry
from difflow.shallow_water.domain.mesh_domain import MeshDomain, at_cells
from difflow.shallow_water.domain.subgrid import Relief
from difflow.shallow_water.external.openings import Openings
from difflow.shallow_water.physics import FILM, WET_DEPTH
from difflow.shallow_water.scheme.cells import CellState
from difflow.shallow_water.terrain.bed import Ground
from difflow.shallow_water.terrain.marks import dry_marks
from difflow.shallow_water.terrain.surface import GaugePoints, pool_of


class Readings(NamedTuple):
    """Of one run, with the parts of its stepper that have these names."""

    domain: MeshDomain
    bed: Compensated
    floor: Compensated
    ground: Ground | None
    relief: Relief | None
    geometry: CellGeometry
    openings: Openings | None
    solutes: tuple[str, ...]

    def field(self, cells: CellState, name: str, pick: Callable[[PyTree], PyTree] = lambda values: values) -> Values:
        """In the cells that `pick` takes from each array of a tree, and computed in no others."""
        if name in self.solutes:
            return jnp.where(pick(cells.water.depth) > FILM, pick(cells.concentrations[self.solutes.index(name)]), 0)
        if name == "stage":
            return pick(self.floor.high) + (pick(self.floor.low) + pick(cells.water.height))
        if name in ("speed", "hazard"):
            water = pick(cells.water)
            return water.speed if name == "speed" else water.depth * water.speed
        if name in cells.totals:
            return pick(cells.totals[name].high)
        return pick(
            {"depth": cells.water.depth, "velocity": (cells.water.u, cells.water.v), "bed": self.bed.high}[name]
        )

    def gauge(self, cells: CellState, name: str, points: np.ndarray) -> tuple[Values, Array]:
        """The values, and whether each point is wet."""
        if self.ground is None:
            pick = functools.partial(at_cells, cells=self.domain.cells_at(points))
            return self.field(cells, name, pick), pick(cells.water.depth) > WET_DEPTH
        gauges, water = self._gauge_points(points), cells.water
        depth = gauges.depth_under(water.height, water)
        pick = functools.partial(at_cells, cells=gauges.cells)
        is_wet = (depth > WET_DEPTH) & (pick(water).flow_depth > WET_DEPTH)
        depth = jnp.where(depth > 0, depth, 0)
        if name in ("depth", "stage", "bed"):
            return {"depth": depth, "stage": gauges.stage(depth), "bed": gauges.stage(0 * depth)}[name], is_wet
        if name == "hazard":
            return depth * pick(water).speed, is_wet
        values = self.field(cells, name, pick)
        if name in cells.totals:
            return values, is_wet
        return jax.tree.map(lambda x: jnp.where(depth > 0, x, 0), values), is_wet

    def peaks_at(
        self, name: str, peaks: Array, wetted: Array, points: np.ndarray, of_cells: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """As `Stepper.peaks_at`, from what that gives for the points' cells."""
        values, is_near = of_cells
        ground, is_wetted = self.domain.sample(self.bed.high, points), is_near
        if self.geometry.subgrid is not None and name in ("depth", "stage"):
            gauges, as_stage = self._gauge_points(points), Compensated(peaks, 0 * peaks).minus(self.floor)
            depth = gauges.depth_under(as_stage if name == "stage" else self.geometry.subgrid.ground.level(peaks))
            values = gauges.stage(depth) if name == "stage" else jnp.where(depth > 0, depth, 0)
            ground, is_near = gauges.stage(0 * depth), gauges.of(wetted)
            is_wetted = is_near & (depth > WET_DEPTH)
        if name == "stage":
            values = jnp.where(is_near, values, self._dry_marks(peaks, wetted, points, ground))
        return values, is_wetted

    def pool(self, cells: CellState, points: np.ndarray | None) -> Pool:
        assert self.relief is not None and self.geometry.subgrid is not None
        parts = cells.water, self.relief, self.geometry.subgrid
        return pool_of(*parts if points is None else at_cells(parts, self._gauge_points(points).cells))

    def _dry_marks(self, peaks: Array, wetted: Array, points: np.ndarray, ground: Array) -> Array:
        floor = self.floor.value
        weirs = [] if self.openings is None else self.openings.weir_faces(jnp.where(wetted, peaks - floor, 0))
        return dry_marks(self.domain, floor, self.geometry, weirs, peaks, wetted, points, ground)

    def _gauge_points(self, points: np.ndarray) -> GaugePoints:
        assert self.ground is not None and self.relief is not None
        return GaugePoints.at(points, self.domain, self.ground, self.floor, self.relief, self.geometry)
