"""Finds the curved element that holds a point, and the place in it."""

import numpy as np

from difflow.geometry.polynomials import along_all, at_places, interpolation, slopes

_NEWTON_STEPS = 12
# In half widths of an element. It admits a point on a true curve, which second-order elements only come near.
_SLACK = 5e-3


class Search:
    """`shape` is (axes, 3, 3[, 3], elements): the offsets of each element's nodes from its centre."""

    def __init__(self, shape: np.ndarray, centres: np.ndarray) -> None:
        self._shape, self._centres = shape, centres
        # The Bézier points of a parabola bound it.
        hull = along_all(np.array([[1, 0, 0], [-0.5, 2, -0.5], [0, 0, 1]]), shape, len(shape))
        hull = (1 + 2 * _SLACK) * hull.reshape(len(shape), -1, len(centres))
        self._low, self._high = centres + hull.min(axis=1).T, centres + hull.max(axis=1).T

    def find(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's element, or -1 outside the mesh; and its (axes, points) reference coordinates."""
        from scipy.spatial import KDTree

        middles, reach = (self._low + self._high) / 2, (self._high - self._low).max(axis=1) / 2
        near = KDTree(points).query_ball_point(middles, reach, p=np.inf)
        elements, wanted = np.repeat(np.arange(len(near)), list(map(len, near))), np.concatenate(near).astype(int)
        boxed = ((points[wanted] >= self._low[elements]) & (points[wanted] <= self._high[elements])).all(axis=1)
        elements, wanted = elements[boxed], wanted[boxed]
        places, excess = self._invert(elements, (points[wanted] - self._centres[elements]).T)
        # The best candidate for each point is written last.
        order = np.lexsort((-elements, -np.maximum(excess, 1e-9)))
        order = order[excess[order] < _SLACK]
        found, where = np.full(len(points), -1), np.zeros(points.shape[::-1])
        found[wanted[order]], where[:, wanted[order]] = elements[order], places[:, order]
        return found, where

    def _invert(self, elements: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By Newton's method. Also says how far outside its element each point is."""
        dimensions, places = len(offsets), np.zeros(offsets.shape)
        maps = np.array([self._shape, *slopes(self._shape, dimensions)])
        moving = np.arange(len(elements))
        for _ in range(_NEWTON_STEPS):
            values = at_places(maps[..., elements[moving]], [interpolation(2, row).T for row in places[:, moving]])
            jacobians, misses = values[1:].T, (offsets[:, moving] - values[0]).T
            # Beyond its element a map may fold.
            jacobians[np.linalg.det(jacobians) == 0] = np.eye(dimensions)
            change = np.linalg.solve(jacobians, misses[..., None])[..., 0].T
            places[:, moving] = np.clip(places[:, moving] + change, -1.2, 1.2)
            moving = moving[np.abs(change).max(axis=0) > 1e-9]
        excess = np.abs(places).max(axis=0) - 1
        excess[moving] = np.inf
        return places, excess
