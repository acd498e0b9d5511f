"""What the kernels know of a cell. None stands for what a model does not use, and costs nothing."""

from typing import Any, NamedTuple

from jax import Array

from difflow.base.compensated import Compensated
from difflow.shallow_water.physics import Water

Pair = tuple[Array, Array]


class Held(NamedTuple):
    """A cell's state. `remainder` is what rounding took from the depth, and `soaked` what the soil has taken."""

    water: Water
    remainder: Array | None
    soaked: Compensated | None
    concentrations: tuple[Array, ...]


class Slopes(NamedTuple):
    """Limited gradients. `share` falls to zero where they fade."""

    depth: Pair
    surface: Pair
    u: Pair
    v: Pair
    share: Array


class Tracer(NamedTuple):
    """A concentration with its whole gradient, and the share of that which the flow may carry."""

    value: Array
    gradient: Pair | None = None
    share: Array | None = None


class Seen(NamedTuple):
    """A cell as its faces see it."""

    water: Water
    centroid: Pair
    slopes: Slopes | None
    tracers: tuple[Tracer, ...]


class Shape(NamedTuple):
    """A cell's geometry and bed.

    Attributes:
        normals: of all faces but the last, times length over area. The last one closes the cell.
        rises: of the bed, from this cell to each neighbour. A wall has none, so to save memory traffic
            its entry holds its offset instead (see `wall_push`).
        skews: at second order, from halfway between two centroids to their face's midpoint. Both cells hold
            the same numbers, so they find the same flux.
        crowding: the most perimeter over twice the area, among the cell and its neighbours. Times a wave
            speed it gives the inverse of a step that keeps all their depths positive.
        area: if a ledger needs it.
    """

    normals: tuple[Pair, ...]
    rises: tuple[Array, ...]
    skews: tuple[Any, ...]
    crowding: Array
    area: Array | None

    @property
    def all_normals(self) -> tuple[Any, ...]:
        return *self.normals, tuple(-sum(parts[1:], parts[0]) for parts in zip(*self.normals, strict=True))


class Supply(NamedTuple):
    """What boundaries, structures and sources bring to a cell, per unit area and time.

    Attributes:
        source, sink: both positive. A sink takes no more than there is.
        loads: of each solute, in `depth` and in `source`.
    """

    depth: Array
    discharge_x: Array
    discharge_y: Array
    source: Array | None
    sink: Array | None
    loads: tuple[Array, ...]


class Weather(NamedTuple):
    """`stress` is the wind's, over the water's density."""

    rain: Array | None
    stress: Pair | None
    coriolis: Array | None


class Setting(NamedTuple):
    """`manning` is a value or a DepthManning, and `mixing` has a Mixing for each solute.

    At second order a step is taken from the fluxes at its middle, which a trial of half its length finds. `whole` is
    the whole step's length in that trial, and zero after it.
    """

    dt: Array
    whole: Array | None
    gravity: Array
    manning: Any
    soil: Any
    weather: Weather
    mixing: tuple[Any, ...]
