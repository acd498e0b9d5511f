"""Warnings about input that is allowed but probably not meant: mostly a wrong datum or unit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jax import Array

from difflow.base.arrays import holds, is_traced
from difflow.base.errors import quoted
from difflow.base.fields import Field
from difflow.geometry.meshes.mesh import Mesh
from difflow.shallow_water.arguments import Boundary, Structure, of_kind
from difflow.shallow_water.boundaries.inlets import Discharge, Radiation, Stage
from difflow.shallow_water.boundaries.levels import highest_level
from difflow.shallow_water.boundaries.outlets import NormalDepth, RatingCurve
from difflow.shallow_water.domain.mesh_domain import Cuts, host_tables
from difflow.shallow_water.state import Initial
from difflow.shallow_water.structures.bridge_faces import bridge_crossings
from difflow.shallow_water.structures.bridges import Bridge
from difflow.shallow_water.structures.buildings import Buildings
from difflow.shallow_water.structures.conduits import end_cells
from difflow.shallow_water.structures.controls import Setting, find_controls, setting_values
from difflow.shallow_water.structures.culverts import Culvert, barrel_width
from difflow.shallow_water.structures.pumps import Pump
from difflow.shallow_water.structures.weirs import Weir
from difflow.shallow_water.terrain.bed import Ground, lowest_points
from difflow.shallow_water.terrain.resolution import HasTerrain

# Metres. A coarse cell may well miss the ditch in which a culvert lies.
_BURIED = 3.0
# Metres. A level so far from the ground counts from another datum; a nearer one may be an overfall.
_FAR = 10.0
_STEEP = 0.5
_MOST_BARRELS = 10
_DATUM = "Levels count from the bed's own datum, and are not heights above the ground."


def of_model(
    mesh: Mesh,
    bed: Field,
    ground: Ground | None,
    boundaries: Mapping[str, Boundary],
    structures: Mapping[str, Structure],
    cuts: Cuts,
) -> Iterator[str]:
    weirs, culverts = of_kind(Weir, structures), of_kind(Culvert, structures)
    for name, outlet in of_kind(NormalDepth, boundaries).items():
        if (slope := _highest(outlet.slope)) > _STEEP:
            yield f'The slope at "{name}" is {slope:g}. It is the fall per metre: 1 in 1,000 is 0.001.'
    levels = {name: found for name, item in boundaries.items() if (found := _level_of(item))}
    if not (levels or any(not isinstance(item, Buildings) for item in structures.values())):
        return
    width, lowest = mesh.cells.shape[1], lowest_points(mesh, bed, ground)
    for name, weir in weirs.items():
        sill = lowest[host_tables(mesh, cuts).cut_faces[name] // width].min()
        if weir.crest is not None and (crest := _highest(weir.crest)) < sill:
            yield f'The crest of "{name}" is at most {crest:g} m, under a bed of {sill:g} m or more. {_DATUM}'
    bridges = of_kind(Bridge, structures)
    for name, found in bridge_crossings(mesh, cuts, bridges).items():
        sill, soffit = lowest[found.faces // width].min(), bridges[name].soffit
        if soffit is not None and (level := _highest(soffit)) < sill:
            yield f'The soffit of "{name}" is at most {level:g} m, under a bed of {sill:g} m or more. {_DATUM}'
    for name, item in structures.items():
        switches = [("control level", control.gauge, control.levels) for control in find_controls(item)]
        if isinstance(item, Pump) and item.start_level is not None:
            switches.append(("start level", item.intake, item.start_level))
        for what, point, values in switches:
            if (level := _highest(values)) < (floor := lowest[mesh.locate([point])[0]]) - _BURIED:
                yield f'The {what} of "{name}" is at most {level:g} m, under a bed of {floor:g} m. {_DATUM}'
    for name, (what, level, slack) in levels.items():
        if level < (floor := lowest[mesh.cells_along(name)].min()) - slack:
            yield f'The {what} at "{name}" is at most {level:g} m, under a bed of {floor:g} m or more. {_DATUM}'
    for name, culvert in culverts.items():
        ends = end_cells(mesh, name, culvert, [line.array for _, line in cuts])
        yield from _of_culvert(
            name, culvert, [lowest[cells].min() for cells in ends], [mesh.areas[c].sum() for c in ends]
        )


def of_initial(initial: Initial, mesh: Mesh, bed: Field, ground: Ground | None) -> Iterator[str]:
    """Checks a uniform level. A large bed is copied from its device only if there may be a warning."""
    level = initial.level
    if not (isinstance(level, Array) and isinstance(bed, Array)) or level.ndim or is_traced((level, bed, ground)):
        return
    if initial.is_stage:
        high = float(level) + _FAR
        if holds(lambda bed: bed > high, bed) and (lowest := lowest_points(mesh, bed, ground).min()) > high:
            yield f"The initial stage is {level:g} m, under a bed of {lowest:g} m or more. {_DATUM}"
    elif float(level) > _FAR and _is_level(float(level), beds := lowest_points(mesh, bed, ground)):
        yield (
            f"The initial depth is {level:g} m, over a bed of {beds.min():g} to {beds.max():g} m. "
            'If that is a level, give it as "stage".'
        )


def of_readings(
    model: HasTerrain, field: str, points: np.ndarray, values: np.ndarray, names: Sequence[str]
) -> Iterator[str]:
    highest = np.fmax.reduce(values.reshape(-1, len(points)))
    rows = list(zip(names, highest, lowest_ground(model)[model.mesh.locate(points)], strict=True))
    if field == "stage" and (low := [row for row in rows if row[1] < row[2] - _BURIED]):
        yield (
            f'the stages at {quoted(row[0] for row in low)} lie under the bed: "{low[0][0]}" reads at most '
            f'{low[0][1]:g} m, on a bed of {low[0][2]:g} m. Add the gauge\'s datum; or for depths, field = "depth".'
        )
    if field == "depth" and (deep := [row for row in rows if _is_level(row[1], row[2])]):
        yield (
            f'the depths at {quoted(row[0] for row in deep)} look like levels: "{deep[0][0]}" reads {deep[0][1]:g} m, '
            f'on a bed of {deep[0][2]:g} m. If so, they need field = "stage".'
        )


def _of_culvert(name: str, culvert: Culvert, floors: list[float], areas: list[float]) -> Iterator[str]:
    if culvert.inverts is not None and (cover := np.subtract(floors, culvert.inverts).max()) > _BURIED:
        yield f'An invert of "{name}" lies {cover:.3g} m under the bed. {_DATUM}'
    if (opening := _highest(culvert.opening)) > _MOST_BARRELS:
        yield f'The opening of "{name}" is {opening:g}, which counts as so many barrels. It is a share, as 0.5.'
    width = opening * _highest(barrel_width(culvert))
    if opening <= _MOST_BARRELS and width > 2 * (span := np.sqrt(min(areas))):
        yield (
            f'"{name}" is {width:g} m wide, but an end draws on cells only {span:.2g} m across, which cannot feed it. '
            "Move that end to where the mesh is wider."
        )


def _level_of(condition: Boundary) -> tuple[str, float, float] | None:
    """What a boundary calls its level, the highest that it gives, and how far under the bed that may be."""
    if isinstance(condition, Radiation):
        return "open water", condition.highest_stage() + highest_level(condition.wave), 0.0
    if isinstance(condition, RatingCurve):
        return "rating's stage", _highest(condition.stages), 0.0
    if isinstance(condition, Stage):
        return "stage", condition.highest_stage(), _FAR
    if isinstance(condition, Discharge) and condition.stage is not None:
        return "stage", highest_level(condition.stage), _FAR
    return None


def _is_level(depth: float, bed: np.ndarray | float) -> bool:
    return _FAR < np.min(bed) <= depth <= np.max(bed) + _FAR


def lowest_ground(model: HasTerrain) -> np.ndarray:
    return lowest_points(model.mesh, model.bed, model._ground)


def _highest(setting: Setting) -> float:
    return float(np.max(np.asarray(setting_values(setting))))
