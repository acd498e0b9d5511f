"""The shallow-water model: what the user describes."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from difflow.base.arrays import Frozen, Hashed, is_traced, read_fixed, read_positive, thawed
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, warn
from difflow.base.fields import Field, FieldLike
from difflow.base.names import ByName, by_name
from difflow.base.types import Number
from difflow.core.protocols.model import Integral, Model, Split
from difflow.core.protocols.term import Term, methods_of
from difflow.core.terms.arguments import obstacle_to_fusing, read_terms
from difflow.core.terms.signature import with_fields
from difflow.geometry.gis.reference import refuse_stretch
from difflow.geometry.meshes.mesh import Mesh
from difflow.kernels.backend import Backend
from difflow.kernels.distributed.device_mesh import DeviceMesh
from difflow.kernels.stencil.tiles import tile_count
from difflow.shallow_water import arguments, checks, flow_rates, refinement
from difflow.shallow_water.arguments import Boundary, Structure, of_kind
from difflow.shallow_water.boundaries.conditions import OpenBoundary
from difflow.shallow_water.boundaries.outlets import NormalDepth
from difflow.shallow_water.domain.mesh_domain import MeshDomain, make_domain
from difflow.shallow_water.domain.partition import partition
from difflow.shallow_water.external.rows import TableRows, table_rows
from difflow.shallow_water.places import cells_at, field_on, line_points
from difflow.shallow_water.preparation import first_state, make_stepper, prepare_bed, running_ahead
from difflow.shallow_water.refinement import repeated
from difflow.shallow_water.state import Initial, WaterState
from difflow.shallow_water.step_choice import outlets_among
from difflow.shallow_water.stepper import WaterStepper
from difflow.shallow_water.structures.buildings import Buildings
from difflow.shallow_water.structures.mesh_weirs import MeshWeirs, with_weirs
from difflow.shallow_water.structures.sources import Source
from difflow.shallow_water.structures.weirs import Weir
from difflow.shallow_water.terms.coriolis import read_coriolis
from difflow.shallow_water.terms.custom import custom_terms, support
from difflow.shallow_water.terms.friction import Manning, ManningLike, read_manning
from difflow.shallow_water.terms.infiltration import Soil, read_soil
from difflow.shallow_water.terms.keywords import KEYWORDS, total_fields
from difflow.shallow_water.terms.rain import RainField, RainLike, read_rain
from difflow.shallow_water.terms.solutes import Solute
from difflow.shallow_water.terms.viscosity import Viscosity, ViscosityLike, read_viscosity
from difflow.shallow_water.terms.wind import Wind, read_wind
from difflow.shallow_water.terrain.bed import Ground, read_bed, read_ground
from difflow.shallow_water.terrain.roofs import to_build
from difflow.shallow_water.terrain.roughness import FineRoughness

# The Courant number by order, relative to the longest step that keeps first-order depths positive.
_COURANT = {1: 0.95, 2: 0.75}


class _Places(NamedTuple):
    """Which boundaries and weirs are open, and where the sources and structures lie."""

    openings: tuple[str, ...]
    sources: tuple[Hashable, ...]
    structures: tuple[tuple[str, Hashable], ...]


class ShallowWater(Model[Initial]):
    """Depth-averaged flow over a bed, with Manning friction, wetting and drying.

        ∂h/∂t + ∇·(h u) = rain - infiltration + sources
        ∂(h u)/∂t + ∇·(h u⊗u) + g h ∇(h + z) = -g n² |u| u / h^(1/3) + ∇·(h ν ∇u) + wind + Coriolis + terms
        ∂(h c)/∂t + ∇·(h u c) = ∇·(h K ∇c) - decay h c

    A field is a number, an array per cell, a function f(x, y) or a Zoned. A run's `initial` takes "stage" or
    "depth", "velocity", each solute and "infiltrated"; by default the mesh is dry. Its fields are those, "speed",
    "hazard" (depth × speed) and "bed". `run.balance` has a ledger of "volume" and of each solute.

    Args:
        bed: a field of elevations in metres. By default the mesh's own, or zero if it has none. A Raster, a function
            and a mesh's own terrain are followed inside the cells.
        manning: a field of Manning's n, in s/m^(1/3), a DepthManning or a NetworkManning. A Raster, a function and a
            Zoned of the mesh's regions are followed inside the cells.
        boundaries: conditions by the mesh's boundary names. All other outer edges are walls, or the mesh's weirs.
        sources: and sinks, at points or over areas.
        rain: in m/s: a field, a TimeSeries, a Rain or a GriddedRain; or a rate with its unit, as "10 mm/h".
        order: of the scheme, 1 or 2, in space and in time.
        gravity: in m/s².
        infiltration: a GreenAmpt soil, an InitialContinuingLoss or a CurveNumber. By default none soaks in.
        structures: Weirs, Gates, Bridges, Culverts, Pumps and Buildings, by name.
        solutes: a Solute by name.
        wind: a Wind.
        coriolis: a field of 2Ω sin(latitude), in 1/s.
        eddy_viscosity: ν: a field in m²/s, a ParabolicViscosity or a Smagorinsky. By default there is none.
        step_factor: shortens every step to this share of the stable one.
        terms: physics of your own: a `Term` by name.
        local_steps: whether each cell takes steps of its own length, at first order. By default, where that is quicker.

    Example:
        ```python
        mesh = dfl.Mesh.rectangle(size=(200, 10), cells=(20, 1))
        ends = {"left": sw.Discharge(10.0), "right": sw.NormalDepth(0.001)}
        river = sw.ShallowWater(mesh, bed=-0.001 * mesh.centroids[:, 0], manning=0.03, boundaries=ends)
        depth = dfl.simulate(river, until="1 h").fields["depth"]  # the normal depth, 0.97 m
        ```
    """

    level_fields: ClassVar[tuple[str, ...]] = ("stage",)
    needs_whole_series: ClassVar[bool] = True

    mesh: Mesh = eqx.field(static=True)
    bed: Field
    manning: Manning
    boundaries: dict[str, Boundary]
    sources: tuple[Source, ...]
    rain: RainField | None
    order: int = eqx.field(static=True)
    gravity: Array
    infiltration: Soil | None
    structures: dict[str, Structure]
    solutes: dict[str, Solute]
    wind: Wind | None
    coriolis: Field | None
    eddy_viscosity: Viscosity | None
    terms: dict[str, Term]
    local_steps: bool | None = eqx.field(static=True)
    _courant: Frozen = eqx.field(repr=False)
    _bed_remainder: Frozen = eqx.field(repr=False)
    _ground: Ground | None = eqx.field(repr=False)
    _roughness: FineRoughness | None = eqx.field(repr=False)
    _footprints: dict[str, Array] = eqx.field(repr=False)
    _domain: MeshDomain = eqx.field(repr=False)
    _rows: TableRows | None = eqx.field(repr=False)
    # The places that those tables were built for.
    _places: _Places = eqx.field(static=True, repr=False)

    def __init__(
        self,
        mesh: Mesh,
        *,
        bed: FieldLike | None = None,
        manning: ManningLike = 0.0,
        boundaries: ByName[Boundary] | None = None,
        sources: Sequence[Source] = (),
        rain: RainLike = 0.0,
        order: int = 1,
        gravity: Number = 9.81,
        infiltration: Soil | None = None,
        structures: Mapping[str, Structure] | None = None,
        solutes: Mapping[str, Solute] | None = None,
        wind: Wind | None = None,
        coriolis: FieldLike | None = None,
        eddy_viscosity: ViscosityLike | None = None,
        step_factor: float = 1.0,
        terms: Mapping[str, Term] | None = None,
        local_steps: bool | None = None,
    ) -> None:
        if not isinstance(mesh, Mesh):
            raise InputError(f"ShallowWater needs a Mesh, not {mesh!r:.80}. For a file, use difflow.read_mesh.")
        if mesh.crs is not None:
            refuse_stretch(mesh.crs, tuple(mesh.centroids[len(mesh.areas) // 2].tolist()))
        if order not in _COURANT:
            raise InputError(f"order is {order!r}, but must be 1 or 2.")
        if (factor := read_fixed(step_factor, "step_factor") or 1.0) > 1:
            raise InputError(f"step_factor is {step_factor}, but a step above 1 of the stable one is not stable.")
        if local_steps not in (None, False, True) or (local_steps and order != 1):
            raise InputError(
                f"local_steps is {local_steps!r:.40} at order {order}. Give False or None; or True, at order 1."
            )
        self.local_steps = None if local_steps is None else bool(local_steps)
        self.order, self._courant = int(order), Frozen.of(np.array(factor * _COURANT[order]))
        self.gravity = read_positive(gravity, "gravity", "in m/s², as 9.81")
        self.bed, self._bed_remainder = read_bed(bed, mesh)
        self.manning = read_manning(manning, mesh)
        self.infiltration = read_soil(infiltration, mesh)
        self.rain = read_rain(rain, mesh)
        self.wind = read_wind(wind)
        self.coriolis = read_coriolis(coriolis, mesh)
        self.eddy_viscosity = read_viscosity(eddy_viscosity, mesh)
        self.terms = read_terms(terms, support(mesh), lambda value, name: field_on(mesh, value, name)[0])
        mesh, self.boundaries = with_weirs(mesh, arguments.read_boundaries(boundaries, mesh))
        self.mesh = mesh
        self.sources = arguments.read_sources(sources, mesh)
        self.structures = arguments.read_structures(structures, mesh)
        self.solutes = arguments.read_solutes(solutes, [*self.boundaries.values(), *self.sources])
        has_drag = any("acceleration" in methods_of(type(term)) for term in self.terms.values())
        if isinstance(manning, int | float) and manning == 0 and not has_drag and of_kind(NormalDepth, self.boundaries):
            raise InputError("NormalDepth needs friction, but manning is 0. Give the model a manning value.")

        self._places, self._footprints = self._find_places(), {}
        has_terrain = callable(bed) or ((bed is None or bed is mesh.bed) and mesh.terrain is not None)
        buildings = of_kind(Buildings, by_name(structures, "structure")) if has_terrain else {}
        roofs = to_build({name: (item.footprint, item.height) for name, item in buildings.items()}, mesh)
        terrain, self._ground = read_ground(bed, mesh, roofs)
        tables = None if self._ground is None else self._ground.tables
        self._roughness = FineRoughness.of(manning, mesh, terrain, tables)
        for name, item in of_kind(Buildings, self.structures).items():
            if self._ground is not None and self._ground.roofs is not None and name in self._ground.roofs.heights:
                continue
            cells = cells_at(item.footprint, mesh, f'The footprint of "{name}"')
            self._footprints[name] = jnp.asarray(np.bincount(cells, minlength=len(mesh.areas)), jnp.int8)
        cuts = tuple(
            (name, Hashed(line_points(weir.line, mesh))) for name, weir in of_kind(Weir, self.structures).items()
        )
        self._domain = make_domain(mesh, cuts, self.order)
        self._ground = self._ground and dataclasses.replace(self._ground, cuts=cuts)
        self._rows = table_rows(mesh, cuts, self._places.openings, self.sources, self.structures)
        if not is_traced((self.bed, self._ground, self.boundaries, self.structures)):
            warn(*self.input_warnings())

    @property
    def geometry(self) -> Mesh:
        """The mesh."""
        return self.mesh

    @property
    def field_units(self) -> Mapping[str, str]:
        """The unit of each field that a run gives, by name."""
        totals = dict.fromkeys(total_fields(self._keywords), "m")
        return arguments.FIELD_UNITS | totals | dict.fromkeys(sorted(self.solutes), "kg/m³")

    @property
    def step_factor(self) -> float:
        """The share of the stable step that is taken."""
        return round(self.courant / _COURANT[self.order], 6)

    @property
    def courant(self) -> float:
        return float(self._courant.on_host())

    @property
    def obstacle_to_kernels(self) -> str | None:
        return obstacle_to_fusing(self.terms, support(self.mesh))

    @property
    def launchers(self) -> tuple[str, ...]:
        # With subgrid tables, only Mosaic can run a step as one kernel.
        return super().launchers if self._ground is None else ("cpu", "cuda", "mosaic", "triton")

    def integral_unit(self, integral: Integral) -> str:
        passing = [name for name, item in self.structures.items() if not isinstance(item, Weir | Buildings)]
        return flow_rates.integral_unit(self.mesh, [*self._places.openings, *passing], integral)

    def read_initial(self, initial: object) -> Initial:
        if not isinstance(initial, Initial):
            initial = arguments.read_initial(initial, self.mesh, [*self.solutes, *total_fields(self._keywords)])
            with jax.ensure_compile_time_eval():
                warn(*checks.of_initial(initial, self.mesh, self.bed, self._ground))
        return initial

    def initial_fields(self, initial: Initial) -> dict[str, Field]:
        return {"stage" if initial.is_stage else "depth": initial.level, "velocity": initial.velocity} | initial.others

    def begin(
        self, initial: Initial, time: Compensated, backend: Backend, key: Array | None = None
    ) -> tuple[WaterStepper, WaterState]:
        return self._begin(initial, time, backend, self.local_steps)

    def begin_steady(self, initial: Initial, time: Compensated, backend: Backend) -> tuple[WaterStepper, WaterState]:
        found = self._begin(initial, time, backend, False)
        is_wanted = backend.is_native if self.local_steps is None else self.local_steps
        return running_ahead(*found, outlets_among(of_kind(OpenBoundary, self.boundaries))) if is_wanted else found

    def _begin(
        self, initial: Initial, time: Compensated, backend: Backend, local_steps: bool | None
    ) -> tuple[WaterStepper, WaterState]:
        if self._find_places() != self._places:
            raise InputError(
                "Which boundaries are open, and where sources and structures lie, cannot be edited. Build a new model."
            )
        domain, buildings = thawed(self._domain), of_kind(Buildings, self.structures)
        raised = [(cells, buildings[name].height) for name, cells in self._footprints.items()]
        terms = [KEYWORDS[name].of(value, domain) for name, value in self._keywords.items()]
        stepper = make_stepper(
            domain,
            prepare_bed(domain, self.bed, self._bed_remainder, raised, self.terrain()),
            manning=self.manning,
            roughness=self._roughness,
            terms=[*terms, *custom_terms(self.terms, domain, backend)],
            solutes=self.solutes,
            conditions=of_kind(OpenBoundary, self.boundaries | self.structures),
            structures=self.structures,
            sources=self.sources,
            rows=self._rows,
            gravity=self.gravity,
            courant=self._courant.thaw(),
            local_steps=local_steps,
            backend=backend,
        )
        return stepper, first_state(stepper, initial, time)

    def split(self, device_mesh: DeviceMesh) -> Split:
        domain = partition(self.mesh, self._domain.cuts, self.order, device_mesh)
        return Split(
            {"_domain": domain}, (device_mesh.size * domain.block, device_mesh.size * tile_count(domain.block))
        )

    def refined(self, initial: Initial) -> tuple["ShallowWater", Initial]:
        mesh = refinement.finer_mesh(self.mesh, self.bed, self._bed_remainder, self._ground)
        finer = type(self)(
            mesh,
            bed=None if self._ground else refinement.finer_bed(self.mesh, mesh, self.bed, self._bed_remainder),
            manning=repeated(self.manning),
            boundaries={name: item for name, item in self.boundaries.items() if not isinstance(item, MeshWeirs)},
            sources=list(map(refinement.finer_source, self.sources)),
            order=self.order,
            local_steps=self.local_steps,
            gravity=self.gravity,
            structures=refinement.finer_structures(self.structures, self._footprints),
            solutes=self.solutes,
            terms={name: with_fields(term, self.mesh.areas.shape, repeated) for name, term in self.terms.items()},
            **{name: KEYWORDS[name].with_fields(value, repeated) for name, value in self._keywords.items()},
        )
        # The constructor cannot be given these, which an edit may have changed.
        parts: dict[str, object] = {"_courant": self._courant}
        if self._ground is not None:
            parts |= {"bed": repeated(self.bed), "_bed_remainder": repeated(self._bed_remainder)}
        if self._roughness is not None and self._roughness.zones is None:
            parts["_roughness"] = self._roughness.in_quarters(self.mesh, finer.mesh, finer._ground)
        finer = eqx.tree_at(
            lambda old: [getattr(old, name) for name in parts], finer, parts.values(), is_leaf=lambda node: node is None
        )
        for name, weirs in of_kind(MeshWeirs, self.boundaries).items():
            finer.boundaries[name] = weirs.in_halves(finer.boundaries[name])
        return finer, finer.read_initial(refinement.finer_initial(self, initial, self.mesh, mesh))

    def terrain(self) -> Ground | None:
        if self._ground is None or self._ground.roofs is None:
            return self._ground
        heights = {name: of_kind(Buildings, self.structures)[name].height for name in self._ground.roofs.heights}
        return eqx.tree_at(lambda ground: ground.roofs.heights, self._ground, heights)

    def elevations(self) -> PyTree:
        openings = of_kind(OpenBoundary, self.boundaries | self.structures).values()
        return self.bed, [item.elevations() for item in openings], arguments.structure_levels(self.structures)

    def input_warnings(self) -> list[str]:
        with jax.ensure_compile_time_eval():
            return list(
                checks.of_model(self.mesh, self.bed, self._ground, self.boundaries, self.structures, self._domain.cuts)
            )

    @property
    def _keywords(self) -> dict[str, PyTree]:
        """The terms that were given by keyword."""
        return {name: value for name in KEYWORDS if (value := getattr(self, name)) is not None}

    def _find_places(self) -> _Places:
        def where(item: Source | Structure) -> Hashable:
            parts = ("position", "line", "footprint", "start", "end", "intake", "outlet", "radius")
            return type(item), *(getattr(item, part, None) for part in parts)

        structures = tuple((name, where(item)) for name, item in sorted(self.structures.items()))
        opened = tuple(of_kind(OpenBoundary, self.boundaries | self.structures))
        return _Places(opened, tuple(map(where, self.sources)), structures)
