"""Points spread over a mesh's cells, at which terrain is sampled."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array

from difflow.base.arrays import is_traced, maths_of

Heights = np.ndarray | Array
Result = TypeVar("Result")

# The outermost samples lie this share of a cell inside it, so that a cliff along a face is seen from both sides.
_INSET = 1e-6
_SAMPLES_AT_ONCE, _MOST_THREADS = 2**18, 8
# The corners of the quarters of a quad and of a triangle. 0 to 3 are its own, 4 to 7 its faces' middles, 8 its centre.
_QUARTERS = np.array(
    [[[0, 4, 8, 7], [4, 1, 5, 8], [8, 5, 2, 6], [7, 8, 6, 3]], [[0, 4, 6, 0], [4, 1, 5, 4], [6, 5, 2, 6], [4, 5, 6, 4]]]
)


@dataclass(frozen=True)
class Lattice:
    """Points in each of some cells: `count` across, and a ring along the faces. Arrays are (s, t, cells).

    A triangle is a quad with its first corner twice. Face 0 lies at t = 0, and the others follow anticlockwise.
    """

    cells: np.ndarray
    corners: np.ndarray
    count: int

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Along s or t, from 0 to 1."""
        return _places(self.count)

    @functools.cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        x, y = (self.between(self.corners[..., axis]) for axis in (0, 1))
        return x, y

    @functools.cached_property
    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the points from their cell's centroid."""
        x, y = (part - (self.weights * part).sum(axis=(0, 1)) for part in self.points)
        return x, y

    @property
    def areas(self) -> np.ndarray:
        a, b, c, d = np.moveaxis(self.corners, 1, 0)
        return 0.5 * _cross(c - a, d - b)

    @property
    def face_lengths(self) -> np.ndarray:
        """(faces, cells)."""
        return np.linalg.norm(np.roll(self.corners, -1, axis=1) - self.corners, axis=-1).T

    def rises(self, values: Heights) -> tuple[Heights, Heights, Heights]:
        """Between each four samples, the two parts of the gradient of `values` times the area; and that area."""
        x, y = (part.astype(values.dtype) for part in self.offsets)
        (z_a, z_b), (x_a, x_b), (y_a, y_b) = (
            (f[1:, 1:] - f[:-1, :-1], f[:-1, 1:] - f[1:, :-1]) for f in (values, x, y)
        )
        return 0.5 * (z_a * y_b - z_b * y_a), 0.5 * (z_b * x_a - z_a * x_b), 0.5 * (x_a * y_b - x_b * y_a)

    @functools.cached_property
    def line_weights(self) -> np.ndarray:
        """Of the samples along a face, by the trapezoidal rule."""
        return np.convolve(np.diff(self.places), [0.5, 0.5]) / (1 - 2 * _INSET)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """Each sample's share of its cell, by the same rule."""
        return self._shares(self.line_weights, self.places)

    @functools.cached_property
    def mean_weights(self) -> np.ndarray:
        """Those that leave out the ring. They give the exact mean of a plane, and of a raster's own pixels."""
        # The plain midpoint rule would put the centroid of a tapering cell too near its middle.
        return self._shares(np.pad(np.ones(self.count), 1), 0.5 + (self.places - 0.5) / (1 - self.count**-2))

    def _shares(self, widths: np.ndarray, places: np.ndarray) -> np.ndarray:
        a, b, c, d = np.moveaxis(self.corners, 1, 0)
        at_corner, by_s, by_t = _cross(b - a, d - a), _cross(b - a, c - d), _cross(c - b, d - a)
        jacobian = (at_corner + places[:, None] * by_s)[:, None] + places[:, None] * by_t
        weights = np.maximum(jacobian, 0) * np.outer(widths, widths)[..., None]
        return weights / weights.sum(axis=(0, 1))

    def between(self, values: np.ndarray) -> np.ndarray:
        """Bilinear, from values at the corners shaped (cells, 4)."""
        (a, b, c, d), s = values.T, self.places[:, None]
        low, high = a + s * (b - a), d + s * (c - d)
        return low[:, None] + s * (high - low)[:, None]


def _places(count: int) -> np.ndarray:
    return np.concatenate([[_INSET], (np.arange(count) + 0.5) / count, [1 - _INSET]])


def sample_numbers(count: int, places: np.ndarray) -> np.ndarray:
    """Where places along s or t lie among the samples of a lattice, with fractions."""
    return np.interp(places, _places(count), np.arange(count + 2))


def along_faces(values: Heights) -> Heights:
    """(faces, samples, cells) of a lattice's ring, anticlockwise."""
    return maths_of(values).stack([values[:, 0], values[-1], values[::-1, -1], values[0, ::-1]])


def as_rows(values: Heights) -> Heights:
    """(samples, cells)."""
    return values.reshape(-1, values.shape[-1])


def ranked(values: Heights) -> Heights:
    """The order of each cell's samples, as rows. NumPy's default sort breaks ties differently on each processor."""
    return maths_of(values).argsort(as_rows(values), axis=0, stable=True)


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def in_blocks(items: np.ndarray, samples_each: int) -> list[np.ndarray]:
    """Few enough at a time to stay in the processor's cache."""
    return np.array_split(items, min(math.ceil(len(items) * samples_each / _SAMPLES_AT_ONCE), len(items)))


def in_threads(function: Callable[[np.ndarray], Result], parts: Sequence[np.ndarray]) -> list[Result]:
    """The first part shows whether the results are traced. A trace belongs to one thread."""
    first = function(parts[0])
    if len(parts) == 1 or is_traced(first):
        return [first, *map(function, parts[1:])]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return [first, *pool.map(function, parts[1:])]


def in_order(parts: Sequence[tuple[np.ndarray, Sequence[Heights]]]) -> list[Heights]:
    """Joins results that each come with their places along the last axis."""
    rank = np.argsort(np.concatenate([places for places, _ in parts]))
    columns = zip(*(arrays for _, arrays in parts), strict=True)
    return [maths_of(arrays[0]).concatenate(arrays, axis=-1)[..., rank] for arrays in columns]


def as_quads(corners: np.ndarray) -> np.ndarray:
    """Of anything by cell and corner."""
    return corners if corners.shape[1] == 4 else corners[:, [0, 1, 2, 0]]


class Outline(NamedTuple):
    """A mesh's cells, as nodes and four node numbers for each."""

    nodes: np.ndarray
    quads: np.ndarray

    def corners(self, cells: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        return self.nodes[self.quads[cells]]

    @property
    def is_triangle(self) -> np.ndarray:
        return self.quads[:, 3] == self.quads[:, 0]

    def at_quarters(self, values: np.ndarray) -> np.ndarray:
        """From values at the cells' corners to those at their quarters' corners."""
        places = np.column_stack([values, (values + np.roll(values, -1, axis=1)) / 2, values.mean(axis=1)])
        return self.quartered(places)

    def quartered(self, places: np.ndarray) -> np.ndarray:
        """The quarters' corners, from nine values for each cell: at its corners, its faces' middles and its centre."""
        return np.take_along_axis(places, _QUARTERS[self.is_triangle.astype(int)].reshape(-1, 16), 1).reshape(-1, 4)

    def each_lattice(
        self, function: Callable[[Lattice], Result], counts: np.ndarray, cells: np.ndarray | None = None
    ) -> list[tuple[np.ndarray, Result]]:
        """The cells and the result of each of some lattices that cover them, with `counts` samples across."""
        parts = []
        cells = np.arange(len(counts)) if cells is None else cells
        for count in np.unique(counts[cells]).tolist():
            parts += in_blocks(cells[counts[cells] == count], (count + 2) ** 2)

        def call(cells: np.ndarray) -> tuple[np.ndarray, Result]:
            return cells, function(Lattice(cells, self.corners(cells), int(counts[cells[0]])))

        return in_threads(call, parts)

    def each_cell(
        self, function: Callable[[Lattice], Sequence[Heights]], counts: np.ndarray, cells: np.ndarray | None = None
    ) -> list[Heights]:
        """For a function that gives arrays whose last axis is the cells."""
        return in_order(self.each_lattice(function, counts, cells))

    def parameters(self, cells: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The s and t of a point in each of the cells, by Newton's method."""
        a, b, c, d = np.moveaxis(self.corners(cells) - np.stack([x, y], axis=-1)[:, None], 1, 0)
        s, t = np.full((2, len(cells), 1), 0.5)
        for _ in range(6):
            by_s, by_t = (b - a) + t * (c - d - b + a), (d - a) + s * (c - b - d + a)
            miss, jacobian = a + s * (b - a) + t * by_t, np.maximum(_cross(by_s, by_t), 1e-300)
            steps = _cross(miss, by_t), _cross(by_s, miss)
            s, t = (np.clip(p - (step / jacobian)[:, None], _INSET, 1) for p, step in zip((s, t), steps, strict=True))
        return s[:, 0], t[:, 0]
