"""Reads and changes the particles of a state, between runs."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import ndimage
from scipy.spatial import KDTree

from difflow.base.arrays import concrete, is_traced
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, unknown_name
from difflow.core.model import join_components
from difflow.core.observer import check_field
from difflow.core.request import as_arrays, read_start
from difflow.core.run import State
from difflow.geometry.locate import as_points
from difflow.geometry.solids import Shape
from difflow.kernels.backend import Backend
from difflow.sph.starting import read_values

if TYPE_CHECKING:
    from difflow.sph.model import Fluid

# In spacings: how near a new particle may be to one that is there.
_ROOM = 0.8


class Editor:
    """A state on the host. `fields` have a row for each slot and marker."""

    def __init__(self, model: "Fluid", state: Any) -> None:
        initial, self._clock, self._time = read_start(model, state)
        if is_traced((model, initial, jnp.negative(self._clock.high))):
            raise InputError("Particles are read and changed between runs, outside jit, grad and vmap. Use initial.")
        self._model, self._layout, self._tank = model, model._layout, model.geometry
        saved, self._fields = jax.device_get(_unpacked(as_arrays(model), initial, self._clock))
        self._saved = {name: np.array(values) for name, values in saved.items()}

    def read(self, field: str, at: Any) -> Array:
        check_field(self._model, field)
        return jnp.asarray(self._fields[field][self._slots(at)])

    def set(self, field: str, value: Any, at: Any) -> State:
        if field not in ("velocity", "pressure"):
            raise unknown_name("Field", field, "what can be set", ("velocity", "pressure"))
        slots = self._slots(at)
        self._write(field, value, slots, self._fields["position"][slots])
        return self._state()

    def remove(self, at: Any) -> State:
        slots = self._slots(at)
        for name, value in {"_is_live": False, "velocity": 0, "pressure": 0, "_place": self._layout.parking}.items():
            self._saved[name][slots] = value
        return self._state()

    def insert(self, where: Any, velocity: Any, pressure: Any) -> State:
        grid = self._layout.grid
        if isinstance(where, Shape):
            points = self._layout.centres_of(where.mask(grid) & ~self._tank.solid) + grid.origin
            points = points[self._has_room(points)]
        else:
            points = as_points(where, "The new particles")
            grid.locate(points)
        slots = np.flatnonzero(~self._saved["_is_live"])
        if len(points) > len(slots):
            raise InputError(
                f"{len(points):,} particles are to be added, but {len(slots):,} of {self._tank.capacity:,} slots are "
                f"free. Build the model with capacity={self._tank.capacity + len(points) - len(slots)} or more."
            )
        slots = slots[: len(points)]
        for name, value in {"_is_live": True, "_place": points - grid.origin, "_remainder": 0}.items():
            self._saved[name][slots] = value
        self._write("velocity", np.zeros(len(grid.cells)) if velocity is None else velocity, slots, points)
        self._write("pressure", pressure, slots, points)
        return self._state()

    def _has_room(self, points: np.ndarray) -> np.ndarray:
        """Clear of the water and of the bodies, whose markers are only a shell."""
        grid, tank, position = self._layout.grid, self._tank, self._fields["position"]
        is_there = np.pad(self._saved["_is_live"], (0, tank.rows - tank.capacity), constant_values=True)
        box, room = np.multiply(grid.size, np.where(grid._wraps, 1, 10)), _ROOM * min(grid.spacing)
        # Twice, since the remainder of a tiny negative number is the whole box.
        places = np.subtract(position[is_there], grid.origin) % box % box
        has_room = KDTree(places, boxsize=box).query(points - grid.origin, distance_upper_bound=room)[0] >= room
        for rows in tank.bodies.values():
            has_room &= ~_is_within(self._layout, position[rows], points)
        return has_room

    def _slots(self, at: Any) -> np.ndarray:
        """Of the live particles that are in a shape, or that a mask or an index of the rows picks."""
        tank, picked = self._tank, np.zeros(self._tank.rows, bool)
        if isinstance(at, Shape):
            low, size = tank.grid.origin, tank.grid.size
            points = np.clip(tank.wrapped(self._fields["position"]), low, np.add(low, size))
            picked = at.mask(tank.grid)[tank.grid.locate(points)]
        else:
            try:
                picked[... if at is None else at if isinstance(at, slice) else np.asarray(at)] = True
            except IndexError as error:
                raise InputError(
                    f"at is {at!r:.60}, which does not pick from {tank.rows:,} rows: {error}. Give a shape, a mask "
                    "made from run.fields, or row numbers."
                ) from None
        return np.flatnonzero(picked[: tank.capacity] & self._saved["_is_live"])

    def _write(self, field: str, value: Any, slots: np.ndarray, points: np.ndarray) -> None:
        tail = self._saved[field].shape[1:]
        values = read_values(value, f"The {field}", points, len(slots), len(slots), tail)
        self._saved[field][slots] = concrete(values, f"The {field}")

    def _state(self) -> State:
        return State(jax.tree.map(jnp.asarray, self._saved), self._clock, self._time)


def _is_within(layout: Any, markers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Inside the closed shell that the markers form."""
    grid, shell = layout.grid, np.zeros(layout.grid.cells, bool)
    shell[grid.locate(np.clip(layout.tank.wrapped(markers), grid.origin, np.add(grid.origin, grid.size)))] = True
    return ndimage.binary_fill_holes(shell)[grid.locate(points)]  # pyright: ignore[reportOptionalSubscript]


@jax.jit
def _unpacked(model: "Fluid", initial: Any, clock: Compensated) -> Any:
    stepper, state = model.begin(initial, clock, Backend("xla"))
    return stepper.restart(state), {name: join_components(stepper.field(state, name)) for name in model.field_units}
