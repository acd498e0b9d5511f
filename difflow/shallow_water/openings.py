"""An open boundary or a weir, made ready for one run."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from difflow.base.compensated import Compensated
from difflow.base.maths import positive_part
from difflow.kernels.backend import Backend
from difflow.kernels.map_cells import map_cells
from difflow.shallow_water.boundaries import OpenBoundary
from difflow.shallow_water.cells import Held
from difflow.shallow_water.domain import MeshDomain, Rim, at_cells
from difflow.shallow_water.ground import manning_at
from difflow.shallow_water.open_faces import Faces
from difflow.shallow_water.physics import Water


class Exchange(NamedTuple):
    """By face, as in a Supply; and the `totals` that come in a second, of volume and of each solute."""

    gains: tuple[Array, ...]
    totals: Array


class Opening(eqx.Module):
    """`datum` is its lowest bed."""

    condition: OpenBoundary
    cells: Array
    faces: Faces
    manning: Any
    datum: Compensated

    @classmethod
    def of(cls, condition: OpenBoundary, rim: Rim, domain: MeshDomain, bed: Compensated, manning: Any) -> "Opening":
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
            manning=None,
            span=rim.span,
        )
        return cls(condition, rim.cells, faces, at_cells(manning, rim.cells), datum)

    def setting(self, time: Compensated) -> Any:
        return self.condition._setting(time, self.datum)

    def apply(self, update: Any, setting: Any, water: Water, gravity: Array, backend: Backend) -> Any:
        faces = self.faces._replace(manning=manning_at(self.manning, water.depth))
        target = self.condition._target(setting, water, faces, gravity)
        return map_cells(update, water, faces, target, gravity, size=len(self.cells), backend=backend)

    def exchange(self, held: Held, solutes: Any, time: Compensated, gravity: Array, backend: Backend) -> Exchange:
        water, concentrations = at_cells((held.water, held.concentrations), self.cells)
        gains, inflow, _ = self.apply(self.condition._exchange, self.setting(time), water, gravity, backend)
        if not solutes:
            return Exchange(gains, inflow[None])
        entering, areas = positive_part(gains[0]), self.faces.length / self.faces.length_over_area
        loads = [
            entering * self.condition._brought(name, c, time) + (gains[0] - entering) * c
            for name, c in zip(solutes, concentrations, strict=False)
        ]
        return Exchange((*gains, *loads), jnp.stack([inflow, *(jnp.sum(areas * load) for load in loads)]))
