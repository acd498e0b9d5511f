"""The shallow-water model: what the user describes, checked, and prepared for a run."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import Frozen, as_leaf, holds, is_traced, require, thawed
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, unknown_name, warn
from difflow.base.fields import Field, as_field, per_cell
from difflow.base.names import by_name
from difflow.base.zoned import Zoned
from difflow.core.model import Balance, Model
from difflow.geometry.mesh import Mesh
from difflow.kernels.backend import Backend
from difflow.kernels.inputs import linked_cell
from difflow.shallow_water.boundaries import NormalDepth, OpenBoundary, Outflow, Wall
from difflow.shallow_water.domain import MeshDomain, Rim, host_tables, indices, make_domain
from difflow.shallow_water.open_faces import Faces
from difflow.shallow_water.sources import Source
from difflow.shallow_water.stepper import (
    MANNING_CURE,
    WET_DEPTH,
    Initial,
    Opening,
    SupplyRows,
    WaterStepper,
    is_plausible,
)
from difflow.shallow_water.update import Shape

_SLOW_FROUDE = 0.5


class ShallowWater(Model):
    """Depth-averaged flow over a bed, with Manning friction, wetting and drying.

        ∂h/∂t + ∇·(h u) = sources
        ∂(h u)/∂t + ∇·(h u⊗u) + g h ∇(h + z) = -g n² |u| u / h^(1/3)

    A field is a number, an array per cell, a function f(x, y) or a Zoned. A run's `initial` takes
    "stage" or "depth", and "velocity"; by default the mesh is dry. Its fields are "depth", "stage",
    "velocity" and "speed", and its ledger is `run.balance["volume"]`.

    Args:
        bed: a field of elevations in metres. By default the mesh's own, or zero if it has none.
        manning: a field of Manning's n, in s/m^(1/3).
        boundaries: conditions by the mesh's boundary names. All other outer edges are walls.
        sources: point sources and sinks.
        rain: must be 0.
        order: of the scheme; must be 1.
        gravity: in m/s².
    """

    mesh: Mesh = eqx.field(static=True)
    bed: Field
    manning: Field
    boundaries: dict[str, Any]
    sources: tuple[Source, ...]
    gravity: Array
    _bed_remainder: Frozen = eqx.field(repr=False)
    _domain: MeshDomain = eqx.field(repr=False)
    _rows: SupplyRows | None = eqx.field(repr=False)
    # What `_rows` was built for.
    _supplied: tuple[Any, ...] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        mesh: Mesh,
        *,
        bed: Any = None,
        manning: Any = 0.0,
        boundaries: Mapping[Any, Any] | None = None,
        sources: Sequence[Source] = (),
        rain: Any = 0.0,
        order: int = 1,
        gravity: Any = 9.81,
    ) -> None:
        if not isinstance(mesh, Mesh):
            raise InputError(f"ShallowWater needs a Mesh, not {mesh!r:.80}. For a file, use difflow.read_mesh.")
        if order != 1:
            raise InputError(f"order is {order!r}, but only the first-order scheme exists. Use order=1.")
        if not isinstance(rain, numbers.Real) or rain != 0:
            raise InputError(f"rain is {rain!r:.80}, but rain is not supported. Add water with sources.")
        if bed is None:
            bed = 0.0 if mesh.bed is None else mesh.bed
        self.mesh = mesh
        self.gravity = _read_gravity(gravity)
        self.bed, self._bed_remainder = as_field(bed, "bed", mesh.centroids)
        self.manning = _read_manning(manning, mesh)
        self.boundaries = _read_boundaries(boundaries, mesh)
        self.sources = _read_sources(sources)
        self._supplied = self._supply_places()
        if isinstance(manning, int | float) and manning == 0 and self._names_of(NormalDepth):
            raise InputError("NormalDepth needs friction, but manning is 0. Give the model a manning value.")
        self._domain = make_domain(mesh)
        self._rows = _supply_rows(mesh, self._names_of(OpenBoundary), self.sources)

    @property
    def geometry(self) -> Mesh:
        return self.mesh

    @property
    def field_units(self) -> Mapping[str, str]:
        return {"depth": "m", "stage": "m", "velocity": "m/s", "speed": "m/s"}

    def read_initial(self, initial: Any) -> Initial:
        if isinstance(initial, Initial):
            return initial
        given = by_name(initial, "initial field")
        for name in given.keys() - {"stage", "depth", "velocity"}:
            raise unknown_name("Field", name, "what initial takes", ("stage", "depth", "velocity"))
        if "stage" in given and "depth" in given:
            raise InputError('initial has both "stage" and "depth". Give one; the bed supplies the other.')
        name, centres = "stage" if "stage" in given else "depth", self.mesh.centroids
        level, remainder = as_field(given.get(name, 0.0), f"The initial {name}", centres)
        if name == "depth" and isinstance(level, jax.Array) and not is_traced(level) and not holds(lambda: level >= 0):
            depth = np.asarray(level)
            require(depth >= 0, depth, "The initial depth", 'It cannot be negative: for a level, use "stage".')
        velocity, _ = as_field(given.get("velocity", (0.0, 0.0)), "The initial velocity", centres, 2)
        assert not isinstance(velocity, Zoned)
        return Initial(level, remainder, velocity, is_stage=name == "stage")

    def begin(self, initial: Initial, time: Compensated, backend: Backend, key: Array | None = None) -> Any:
        stepper = self._prepare(backend)
        return stepper, stepper.start(initial, time)

    def _prepare(self, backend: Backend) -> WaterStepper:
        if self._supply_places() != self._supplied:
            raise InputError("Which boundaries are open, and where sources lie, cannot be edited. Build a new model.")
        domain = thawed(self._domain)
        bed = jax.tree.map(domain.adopt, per_cell(self.bed, (domain.size,), self._bed_remainder))
        # One value for all cells is read once, not once a cell.
        is_uniform = not isinstance(self.manning, Zoned) and not self.manning.ndim
        manning = self.manning if is_uniform else domain.adopt(per_cell(self.manning, (domain.size,)).high)
        assert not isinstance(manning, Zoned)
        rises = tuple(
            bed.at(linked_cell(link)).minus(bed) + offset
            for link, offset in zip(domain.links, domain.wall_offsets, strict=True)
        )
        openings = {
            name: _opening(self.boundaries[name], domain.rims[name], domain, bed, manning)
            for name in self._names_of(OpenBoundary)
        }
        shape = Shape(domain.normals, rises, domain.crowding)
        return WaterStepper(domain, bed, shape, manning, self.gravity, openings, self.sources, self._rows, backend)

    def elevations(self) -> Any:
        return self.bed, [self.boundaries[name].elevations() for name in self._names_of(OpenBoundary)]

    def review(self, fields: dict[str, Array], balance: dict[str, Balance]) -> None:
        volume = balance["volume"]
        for name in self._names_of(Outflow):
            cells = self.mesh._faces[name] // self.mesh.cells.shape[1]
            depth, speed = (np.asarray(fields[field][cells]) for field in ("depth", "speed"))
            wet = depth > WET_DEPTH
            if not wet.any() or -volume.boundaries[name] < 0.01 * volume.final:
                continue
            froude = np.average(speed[wet] / np.sqrt(float(self.gravity) * depth[wet]), weights=depth[wet])
            if froude < _SLOW_FROUDE:
                warn(
                    f'Water leaves by the Outflow "{name}" at a Froude number of {froude:.2g}. Nothing holds the '
                    "level of water so slow, and it may drift or drain away. Use Stage or NormalDepth there."
                )

    def _names_of(self, kind: type) -> tuple[str, ...]:
        return tuple(sorted(name for name, condition in self.boundaries.items() if isinstance(condition, kind)))

    def _supply_places(self) -> tuple[Any, ...]:
        return self._names_of(OpenBoundary), tuple(source.position for source in self.sources)


def _opening(condition: OpenBoundary, rim: Rim, domain: MeshDomain, bed: Compensated, manning: Array) -> Opening:
    own = bed.at(rim.cells)
    datum = own.at(jnp.argmin(own.minus(own.at(0))))
    rises = bed.at(rim.around).minus(own.at((slice(None), None)))
    faces = Faces(
        cos=rim.normal[0],
        sin=rim.normal[1],
        length=rim.length,
        length_over_area=rim.length / domain.areas[rim.cells],
        reach_x=rim.reach[0],
        reach_y=rim.reach[1],
        crowding=domain.crowding[rim.cells],
        bed_rise=jnp.sum(rim.weights * rises, axis=1),
        height=own.minus(datum),
        manning=manning[rim.cells] if manning.ndim else manning,
    )
    return Opening(condition, rim.cells, faces, datum)


def _read_gravity(value: Any) -> Array:
    gravity = as_leaf(value, "gravity")
    if gravity.ndim or (not is_traced(value) and float(value) <= 0):
        raise InputError(f"gravity is {value}, but must be one positive number, such as 9.81.")
    return gravity


def _read_manning(value: Any, mesh: Mesh) -> Field:
    manning, _ = as_field(value, "manning", mesh.centroids)
    zones = manning.values if isinstance(manning, Zoned) else {}
    for name, leaf in ({f'manning in zone "{zone}"': n for zone, n in zones.items()} or {"manning": manning}).items():
        if not is_traced(leaf):
            require(is_plausible(np.asarray(leaf)), np.asarray(leaf), name, MANNING_CURE)
    return manning


def _read_boundaries(given: Mapping[Any, Any] | None, mesh: Mesh) -> dict[str, Any]:
    conditions = by_name(given, "boundary")
    for name, condition in conditions.items():
        if name not in mesh._faces:
            raise unknown_name("Boundary", name, "the mesh", mesh._faces)
        if not isinstance(condition, Wall | OpenBoundary):
            raise InputError(
                f'Boundary "{name}" is given {condition!r:.80}. Use a condition from difflow.shallow_water, '
                "such as Discharge(10.0), Stage(2.0) or Wall()."
            )
    for first, second in itertools.combinations(conditions, 2):
        shared = np.intersect1d(mesh._faces[first], mesh._faces[second])
        if shared.size and not all(isinstance(conditions[name], Wall) for name in (first, second)):
            cell = mesh.describe(shared[0] // mesh.cells.shape[1])
            raise InputError(
                f'Boundaries "{first}" and "{second}" share {shared.size} edges, the first on {cell}. '
                "An edge takes one condition: leave one of the two out (edges with none are walls)."
            )
    return conditions


def _read_sources(sources: Any) -> tuple[Source, ...]:
    if not isinstance(sources, list | tuple) or not all(isinstance(source, Source) for source in sources):
        raise InputError(f"sources must be a list of shallow_water.Source, not {sources!r:.80}.")
    return tuple(sources)


def _supply_rows(mesh: Mesh, open_names: tuple[str, ...], sources: tuple[Source, ...]) -> SupplyRows | None:
    of_faces = [mesh._faces[name] // mesh.cells.shape[1] for name in open_names]
    of_sources = [mesh.locate([source.position for source in sources])] if sources else []
    if not of_faces and not of_sources:
        return None
    cells, rows = np.unique(host_tables(mesh).rank[np.concatenate(of_faces + of_sources)], return_inverse=True)
    row_of_cell = np.full(len(mesh.areas), -1)
    row_of_cell[cells] = np.arange(len(cells))
    face_count = len(rows) - len(sources)
    return SupplyRows(*map(indices, (row_of_cell, cells, rows[:face_count], rows[face_count:])))
