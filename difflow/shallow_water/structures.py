"""What people have built: weirs and levees, culverts and buildings."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import Hashed, as_leaf, read_fixed, read_number
from difflow.base.compensated import Compensated
from difflow.base.display import Described
from difflow.base.errors import InputError
from difflow.base.fields import check_values
from difflow.base.maths import maximum, minimum, positive_part, reciprocal, safe_power, safe_sqrt
from difflow.base.time_series import Forcing, TimeSeries, forcing_at, forcing_shape
from difflow.geometry.nodata import is_nodata
from difflow.shallow_water.boundaries import OpenBoundary
from difflow.shallow_water.open_faces import Faces, overfall
from difflow.shallow_water.physics import Side, Water, celerity, flowing_depth, rotate
from difflow.shallow_water.places import read_line, read_place

# Below these, as a share of the head and in metres, a drowned weir's and a culvert's discharge is linear in the fall.
_WEIR_CREEP, _CULVERT_CREEP = 1e-4, 1e-4
# Of a culvert's height: the jet behind a drowned inlet.
_CONTRACTION = 0.6


class Weir(OpenBoundary):
    """A thin levee, wall or weir along a line. Water crosses only over its crest, either way.

    A unit length passes C H₁^1.5 (1 - (H₂ / H₁)^1.5)^0.385 (Villemonte, 1947), where H₁ and H₂ are the higher and the
    lower level above the crest.

    Args:
        line: (points, 2) coordinates, or the name of one of `mesh.lines`. It is moved to the nearest edges.
        crest: a level; one for each point of the line; or a TimeSeries of either, for a gate or a breach.
            By default the line's own third column.
        coefficient: C, in m^0.5/s. The default is a broad crest's.
    """

    line: Any = eqx.field(static=True)
    crest: Any
    coefficient: Array

    def __init__(self, line: Any, crest: Any = None, *, coefficient: Any = 1.7) -> None:
        self.line = read_line(line, "A Weir's line")
        self.crest = crest if crest is None or isinstance(crest, TimeSeries) else as_leaf(crest, "A Weir's crest")
        self.coefficient = read_number(coefficient, "A Weir's coefficient", "in m^0.5/s, from 0 to 2.5", 0, 2.5)

    def _elevations(self) -> Any:
        return self.crest

    def _setting(self, time: Compensated, datum: Compensated) -> Array:
        return forcing_at(self.crest, time, datum)

    def _stronger(self, first: Array, second: Array) -> Array:
        return minimum(first, second)

    def _target(self, setting: Array, water: Water, faces: Faces, gravity: Array) -> Array:
        """The faces come in two halves, one on each side."""
        place, slant = faces.span
        crest = jnp.interp(place, jnp.arange(len(setting), dtype=place.dtype), setting) if setting.ndim else setting
        # With terrain inside the cells the two sides' wet lengths differ, so they must agree on the whole discharge.
        given = positive_part(self._flow(crest, self.coefficient * slant, water, faces, gravity)) * faces.length
        return (given - opposite(given)) * reciprocal(faces.length)

    @staticmethod
    def _flow(crest: Array, coefficient: Array, water: Water, faces: Faces, gravity: Array) -> Array:
        """Outward, for a unit length."""
        depth = flowing_depth(water.depth)
        inside = Side(depth, *rotate(water.u, water.v, faces.cos, faces.sin))
        sill = maximum(jnp.broadcast_to(crest, depth.shape), maximum(faces.height, opposite(faces.height)))
        head = positive_part((faces.height - sill) + depth)

        power, wave_speed = head * safe_sqrt(head), celerity(depth, gravity)
        higher, excess = maximum(power, opposite(power)) + 1e-12, power - opposite(power)
        fall = jnp.abs(excess) * reciprocal(higher)
        ease = coefficient * safe_power(fall + _WEIR_CREEP, 0.385 - 1, _WEIR_CREEP)
        # A drowned weir is stiff. So it answers the levels that its own flow leaves at the faces, which a steady
        # flow does not change.
        stiffness = 1.5 * ease * safe_power(higher, 1 / 3, 1e-12) * minimum(power, opposite(power)) * reciprocal(higher)
        give, arriving = stiffness * reciprocal(wave_speed), depth * inside.normal
        outward = ease * excess + (give * arriving - opposite(give * arriving))
        outward = outward * reciprocal(1 + (give + opposite(give)))
        most = overfall(inside, wave_speed)
        return maximum(minimum(outward, most), -opposite(most))

    def _brought(self, name: str, inside: Array, time: Compensated) -> Array:
        return opposite(inside)


def opposite(values: Array) -> Array:
    return jnp.roll(values, len(values) // 2)


class Culvert(Described):
    """A pipe or a box between two points, which passes the lesser of what its inlet and its barrel allow, either way.

    Args:
        start: (x, y) of one end.
        end: (x, y) of the other.
        diameter: of a pipe, in metres.
        width: of a box, in metres, in place of a diameter.
        height: of a box, in metres.
        inverts: the level of its floor at each end. By default the lowest bed there.
        manning: the barrel's.
        losses: at the entry and the exit together, in velocity heads.
        opening: the share that is not blocked or shut, or a TimeSeries of it. Several barrels are more than one.
        radius: each end draws on its own cell, and on those within so many metres on its side of any weir.
        one_way: a flap lets nothing flow from `end` to `start`.
    """

    start: tuple[float, float] = eqx.field(static=True)
    end: tuple[float, float] = eqx.field(static=True)
    diameter: Array | None
    width: Array | None
    height: Array | None
    inverts: Array | None
    manning: Array
    losses: Array
    opening: Forcing
    radius: float | None = eqx.field(static=True)
    one_way: bool = eqx.field(static=True)

    def __init__(
        self,
        start: Any,
        end: Any,
        *,
        diameter: Any = None,
        width: Any = None,
        height: Any = None,
        inverts: Any = None,
        manning: Any = 0.013,
        losses: Any = 1.5,
        opening: Any = 1.0,
        radius: float = 3.0,
        one_way: bool = False,
    ) -> None:
        self.start, self.end = read_place(start, "A Culvert's start"), read_place(end, "A Culvert's end")
        if not isinstance(self.start, tuple) or not isinstance(self.end, tuple):
            raise InputError(f"A Culvert runs between two points (x, y), not {start!r:.40} and {end!r:.40}.")
        if (width is None) != (height is None) or (diameter is None) == (width is None):
            raise InputError("A Culvert needs a diameter, or else a width and a height.")
        self.diameter, self.width, self.height = (
            None if size is None else read_number(size, f"A Culvert's {name}", "in metres, up to 50", 1e-3, 50)
            for name, size in (("diameter", diameter), ("width", width), ("height", height))
        )
        self.inverts = None if inverts is None else as_leaf(inverts, "A Culvert's inverts")
        if self.inverts is not None and self.inverts.shape != (2,):
            raise InputError(f"A Culvert's inverts must be two levels, at its start and its end, not {inverts!s:.60}.")
        self.manning = read_number(manning, "A Culvert's manning", "from 0 to 1, as 0.013", 0, 1)
        self.losses = read_number(losses, "A Culvert's losses", "at least 0.1, as 1.5", 0.1)
        is_series = isinstance(opening, TimeSeries) and opening.values.ndim == 1
        self.opening = opening if is_series else read_number(opening, "A Culvert's opening", "at least 0")
        self.radius, self.one_way = read_fixed(radius, "A Culvert's radius"), bool(one_way)


def barrel(culvert: Culvert, time: Compensated) -> tuple[Array, ...]:
    """What `culvert_flow` needs. A pipe counts as a box of its own height, area and hydraulic radius."""
    if culvert.diameter is not None:
        width, height, radius = np.pi / 4 * culvert.diameter, culvert.diameter, culvert.diameter / 4
    else:
        assert culvert.width is not None and culvert.height is not None
        width, height = culvert.width, culvert.height
        radius = width * height / (2 * (width + height))
    length = float(np.hypot(*np.subtract(culvert.end, culvert.start)))
    friction = 2 * culvert.manning**2 * length / radius ** (4 / 3)
    width = width * positive_part(forcing_at(culvert.opening, time))
    return width, height, culvert.losses, friction, jnp.full_like(width, not culvert.one_way)


def culvert_flow(heads: Array, drop: Array, barrels: tuple[Array, ...], gravity: Array) -> Array:
    """From start to end. `heads` are above the inverts, (2, culverts), and the invert falls by `drop`.

    The inlet passes critical flow, and once drowned is an orifice (Henderson, 1966).
    """
    width, height, losses, friction, returns = barrels

    def one_way(head: Array, tail: Array, drop: Array) -> Array:
        jet = minimum(2 / 3 * head, _CONTRACTION * height)
        inlet = width * jet * safe_sqrt(2 * gravity * (head - jet))
        fall = positive_part(head + drop - tail)
        speed = fall * safe_sqrt(2 * gravity * reciprocal((losses + gravity * friction) * (fall + _CULVERT_CREEP)))
        return minimum(inlet, width * minimum(head, height) * speed)

    return one_way(heads[0], heads[1], drop) - returns * one_way(heads[1], heads[0], -drop)


class Buildings(Described):
    """Raises the bed by `height` metres, so that roofs shed their rain and a deep flood passes over them.

    `footprint` is a region's name, polygons or their corners, a test f(x, y), or a mask of cells.
    """

    footprint: Any = eqx.field(static=True)
    height: Array

    def __init__(self, footprint: Any, height: Any = 10.0) -> None:
        self.footprint = read_place(footprint, "The footprint of Buildings")
        self.height = read_number(height, "The height of Buildings", "in metres above the ground")


def with_crest(weir: Weir, points: np.ndarray, name: str) -> Weir:
    """With its line's points, and a crest that fits them."""
    if weir.crest is None and points.shape[1] < 3:
        raise InputError(f'The Weir "{name}" has no crest, and its line has no third column. Give it a crest.')
    weir = Weir(Hashed(points), points[:, 2] if weir.crest is None else weir.crest, coefficient=weir.coefficient)
    cure = "That is a code for no data. Fill it in."
    check_values(weir.crest, lambda levels: ~is_nodata(np.atleast_1d(levels)), f'The crest of "{name}"', cure)
    if (shape := forcing_shape(weir.crest)) not in ((), (len(points),)):
        raise InputError(
            f'The crest of "{name}" has shape {shape}. Give one level, or {len(points)}: one for each point.'
        )
    return weir
