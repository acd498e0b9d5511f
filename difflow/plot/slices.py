"""Values on a grid, drawn on a plane through it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from difflow.base.arrays import concrete
from difflow.base.errors import InputError
from difflow.geometry.grid import AXES, Grid


class Plane(NamedTuple):
    """The two `axes` that are drawn, and the index that picks the `layer` of cells."""

    grid: Grid
    axes: tuple[int, ...]
    layer: tuple[Any, ...]

    @classmethod
    def of(cls, grid: Grid, plane: Mapping[str, float] | None) -> "Plane":
        if len(grid.cells) == 2 and plane is None:
            return cls(grid, (0, 1), ())
        plane = {"z": grid.origin[-1] + grid.size[-1] / 2} if plane is None else plane
        if len(grid.cells) == 2 or not isinstance(plane, Mapping) or [*plane] not in (["x"], ["y"], ["z"]):
            raise InputError(f'plane is {plane!r}. For a 3-D grid give one axis and a position, as {{"z": 0.1}}.')
        ((name, position),) = plane.items()
        normal, point = AXES.index(name), list(grid.origin)
        point[normal] = position
        index = (*normal * [slice(None)], int(grid.locate(point)[normal][0]))
        return cls(grid, tuple(axis for axis in range(3) if axis != normal), index)

    def cut(self, values: Any, name: str, tails: tuple[tuple[int, ...], ...]) -> np.ndarray:
        """With rows upward, as matplotlib wants."""
        if np.shape(values) not in (shapes := [(*self.grid.cells, *tail) for tail in tails]):
            raise InputError(
                f"{name} has shape {np.shape(values)}, but this grid needs {' or '.join(map(str, shapes))}."
            )
        values = values if hasattr(values, "shape") else np.asarray(values)
        return concrete(values[self.layer], name, finite=False).swapaxes(0, 1)

    def draw(self, ax: Axes, values: np.ndarray, **style: Any) -> Any:
        ends = [self.grid.origin[axis] + share * self.grid.size[axis] for axis in self.axes for share in (0, 1)]
        style = {"origin": "lower", "extent": ends, "interpolation": "nearest"} | style
        return ax.imshow(values, **style)

    def finish(self, ax: Axes, solid: Any) -> None:
        if solid is not None:
            mask = self.cut(solid, "solid", ((),))
            self.draw(ax, np.where(mask, 1, np.nan), cmap=ListedColormap(["0.75"]), zorder=2.5)
        for axis, limit, label in zip(
            self.axes, (ax.set_xlim, ax.set_ylim), (ax.set_xlabel, ax.set_ylabel), strict=True
        ):
            limit(self.grid.origin[axis], self.grid.origin[axis] + self.grid.size[axis])
            label(f"{AXES[axis]} (m)")
        ax.ticklabel_format(scilimits=(-2, 6))
        ax.set_aspect("equal")
