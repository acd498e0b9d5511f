"""Checks what a user gives for a shallow-water model, and fits it to the mesh."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from difflow.base.errors import InputError, unknown_name
from difflow.base.fields import check_amount
from difflow.base.names import ByName, by_name, initial_by_name
from difflow.base.zoned import Zoned
from difflow.geometry.meshes.mesh import Mesh
from difflow.shallow_water.boundaries.conditions import OpenBoundary, Wall
from difflow.shallow_water.boundaries.interpolation import weights_along
from difflow.shallow_water.places import cells_at, field_on, line_points, settled
from difflow.shallow_water.state import HISTORY_FIELDS, Initial
from difflow.shallow_water.structures.bridges import Bridge, with_line
from difflow.shallow_water.structures.buildings import Buildings
from difflow.shallow_water.structures.controls import find_controls
from difflow.shallow_water.structures.culverts import Culvert
from difflow.shallow_water.structures.pumps import Pump
from difflow.shallow_water.structures.sources import Source
from difflow.shallow_water.structures.weirs import Weir, with_crest
from difflow.shallow_water.terms.keywords import KEYWORDS, total_fields
from difflow.shallow_water.terms.solutes import Solute

Kind = TypeVar("Kind")
Boundary: TypeAlias = Wall | OpenBoundary
Structure: TypeAlias = Weir | Bridge | Culvert | Pump | Buildings

FIELD_UNITS = {"depth": "m", "stage": "m", "velocity": "m/s", "speed": "m/s", "hazard": "m²/s", "bed": "m"}
_TAKEN = (*FIELD_UNITS, *total_fields(KEYWORDS), "volume", *HISTORY_FIELDS)


def of_kind(kind: type[Kind], things: Mapping[str, object]) -> dict[str, Kind]:
    return {name: item for name in sorted(things) if isinstance(item := things[name], kind)}


def read_boundaries(given: ByName[Boundary] | None, mesh: Mesh) -> dict[str, Boundary]:
    conditions = by_name(given, "boundary")
    for name, condition in conditions.items():
        if name not in mesh.boundary_faces:
            raise unknown_name("Boundary", name, "the mesh", mesh.boundary_faces)
        if not isinstance(condition, Wall | OpenBoundary) or isinstance(condition, Weir):
            raise InputError(
                f'Boundary "{name}" is given {condition!r:.80}. Use a condition from difflow.shallow_water, '
                "such as Discharge(10.0), Stage(2.0) or Wall()."
            )
        if isinstance(condition, OpenBoundary) and condition._points is not None:
            weights_along(mesh, name, condition._points)
    for first, second in itertools.combinations(conditions, 2):
        shared = np.intersect1d(mesh.boundary_faces[first], mesh.boundary_faces[second])
        if shared.size and not all(isinstance(conditions[name], Wall) for name in (first, second)):
            cell = mesh.describe(shared[0] // mesh.cells.shape[1])
            raise InputError(
                f'Boundaries "{first}" and "{second}" share {shared.size} edges, the first on {cell}. '
                "An edge takes one condition: leave one of the two out (edges with none are walls)."
            )
    return conditions


def read_sources(sources: Sequence[Source], mesh: Mesh) -> tuple[Source, ...]:
    if not isinstance(sources, list | tuple) or not all(isinstance(source, Source) for source in sources):
        raise InputError(f"sources must be a list of shallow_water.Source, not {sources!r:.80}.")
    return tuple(
        Source(settled(s.position, mesh, f"Source {n}"), s.discharge, radius=s.radius, concentration=s.concentration)
        if callable(s.position)
        else s
        for n, s in enumerate(sources)
    )


def read_structures(given: ByName[Structure] | None, mesh: Mesh) -> dict[str, Structure]:
    structures = by_name(given, "structure")
    for name, item in structures.items():
        if name in mesh.boundary_faces:
            raise InputError(f'The structure "{name}" has the name of a boundary of the mesh. Give it another.')
        if isinstance(item, Weir):
            structures[name] = with_crest(item, line_points(item.line, mesh), name)
        elif isinstance(item, Bridge):
            structures[name] = with_line(item, line_points(item.line, mesh), name)
        elif isinstance(item, Buildings):
            structures[name] = Buildings(settled(item.footprint, mesh, name), item.height)
        elif not isinstance(item, Culvert | Pump):
            raise InputError(
                f'The structure "{name}" is {item!r:.80}. Use a Weir, Gate, Bridge, Culvert, Pump or Buildings.'
            )
        for control in find_controls(item):
            cells_at(control.gauge, mesh, f'The gauge that controls "{name}"')
    return structures


def structure_levels(structures: Mapping[str, Structure]) -> PyTree:
    """The elevations that structures hold, besides the crests of weirs."""
    parts = ("inverts", "soffit", "top", "start_level", "stop_level")
    levels = [getattr(item, part, None) for item in structures.values() for part in parts]
    return levels, [control.levels for control in find_controls(structures)]


def read_solutes(given: ByName[Solute] | None, carriers: Sequence[Boundary | Source]) -> dict[str, Solute]:
    """`carriers` are the boundaries and the sources."""
    solutes = by_name(given, "solute")
    for name, solute in solutes.items():
        if not isinstance(solute, Solute):
            raise InputError(f'Solute "{name}" is {solute!r:.80}. Give a shallow_water.Solute().')
        if name in _TAKEN:
            raise InputError(f'A solute is named "{name}", as a field or a ledger is. Give it another name.')
    for carrier in carriers:
        for name in getattr(carrier, "concentration", {}).keys() - solutes.keys():
            raise unknown_name("Solute", name, f"the model, but a {type(carrier).__name__} brings it", solutes)
    return solutes


def read_initial(initial: object, mesh: Mesh, others: Sequence[str]) -> Initial:
    """`others` name the model's solutes and its sinks' totals."""
    history = [name for name in HISTORY_FIELDS if isinstance(initial, Mapping) and name in initial]
    others = [*others, *history]
    given = initial_by_name(initial, sorted(["stage", "depth", "velocity", *others]))
    if "stage" in given and "depth" in given:
        raise InputError('initial has both "stage" and "depth". Give one; the bed supplies the other.')
    name = "stage" if "stage" in given else "depth"
    level, remainder = field_on(mesh, given.get(name, 0.0), f"The initial {name}")
    if name == "depth":
        check_amount(level, "The initial depth", 'It cannot be negative: for a level, use "stage".')
    is_moving = "velocity" in given
    velocity = field_on(mesh, given["velocity"], "The initial velocity", 2)[0] if is_moving else jnp.zeros(2)
    assert not isinstance(velocity, Zoned)
    fields = {other: field_on(mesh, given[other], f'The initial "{other}"')[0] for other in others if other in given}
    for other, values in fields.items():
        # The scheme wrote its own history, some of which has either sign.
        if other not in HISTORY_FIELDS:
            check_amount(values, f'The initial "{other}"')
    return Initial(level, remainder, velocity, fields, is_stage=name == "stage")
