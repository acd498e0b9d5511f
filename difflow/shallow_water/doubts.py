"""What is allowed, but is probably not what was meant: mostly slips of a datum or a unit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from difflow.base.fields import per_cell
from difflow.base.time_series import forcing_values
from difflow.core.model import Balance
from difflow.shallow_water.boundaries import Outflow, Radiation
from difflow.shallow_water.domain import host_tables
from difflow.shallow_water.preparation import of_kind
from difflow.shallow_water.stepper import WET_DEPTH
from difflow.shallow_water.structures import Culvert, Weir
from difflow.shallow_water.supply import mouths

if TYPE_CHECKING:
    from difflow.shallow_water.model import ShallowWater

# Metres. A coarse cell may well miss the ditch in which a culvert lies.
_BURIED = 3.0
_MOST_BARRELS = 10
_SLOW_FROUDE = 0.5
_DATUM = "Levels count from the bed's own datum, and are not heights above the ground."


def of_model(model: "ShallowWater") -> Iterator[str]:
    weirs, culverts = of_kind(Weir, model.structures), of_kind(Culvert, model.structures)
    seas = of_kind(Radiation, model.boundaries)
    if not (weirs or culverts or seas):
        return
    mesh, width = model.mesh, model.mesh.cells.shape[1]
    bed = np.asarray(per_cell(model.bed, mesh.areas.shape).high)
    for name, weir in weirs.items():
        sill = bed[host_tables(mesh, model._domain.cuts).cut_faces[name] // width].min()
        if (crest := _highest(weir.crest)) < sill:
            yield f'The crest of "{name}" is at most {crest:g} m, under a bed of {sill:g} m or more. {_DATUM}'
    for name, sea in seas.items():
        floor = bed[mesh._faces[name] // width].min()
        if (level := _highest(sea.stage) + _highest(sea.wave)) < floor:
            yield f'The open water at "{name}" is at most {level:g} m, under a bed of {floor:g} m or more. {_DATUM}'
    for name, culvert in culverts.items():
        ends = mouths(mesh, name, culvert, [weir.line.array for weir in weirs.values()])
        yield from _of_culvert(name, culvert, [bed[cells].min() for cells in ends], [mesh.areas[c].sum() for c in ends])


def of_results(model: "ShallowWater", fields: dict[str, Array], volume: Balance) -> Iterator[str]:
    for name in (name for name, item in of_kind(Outflow, model.boundaries).items() if item.froude is None):
        cells = model.mesh._faces[name] // model.mesh.cells.shape[1]
        depth, speed = (np.asarray(fields[field][cells]) for field in ("depth", "speed"))
        wet = depth > WET_DEPTH
        if not wet.any() or -volume.boundaries[name] < 0.01 * volume.final:
            continue
        froude = np.average(speed[wet] / np.sqrt(float(model.gravity) * depth[wet]), weights=depth[wet])
        if froude < _SLOW_FROUDE:
            yield (
                f'Water leaves by the Outflow "{name}" at a Froude number of {froude:.2g}. Nothing holds the '
                "level of water so slow, and it may drift or drain away. Use Stage or NormalDepth there."
            )


def _of_culvert(name: str, culvert: Culvert, floors: list[Any], areas: list[Any]) -> Iterator[str]:
    if culvert.inverts is not None and (cover := np.subtract(floors, culvert.inverts).max()) > _BURIED:
        yield f'An invert of "{name}" lies {cover:.3g} m under the bed. {_DATUM}'
    if (opening := _highest(culvert.opening)) > _MOST_BARRELS:
        yield f'The opening of "{name}" is {opening:g}, which counts as so many barrels. It is a share, as 0.5.'
    width = opening * _highest(culvert.diameter if culvert.width is None else culvert.width)
    if opening <= _MOST_BARRELS and width > 2 * (span := np.sqrt(min(areas))):
        yield (
            f'"{name}" is {width:g} m wide, but an end draws on cells only {span:.2g} m across, which cannot feed it. '
            "Give it a larger radius."
        )


def _highest(forcing: Any) -> float:
    return float(np.max(np.asarray(forcing_values(forcing))))
