"""A mesh's cells and faces in the private order that kernels read them in."""

import numpy as np

from difflow.geometry.mesh import Mesh


def morton_order(points: np.ndarray) -> np.ndarray:
    """An order along a space-filling curve, so that neighbours in space are near in memory."""
    offsets = points - points.min(axis=0)
    scaled = (offsets * ((2**26 - 1) / max(offsets.max(), 1e-300))).astype(np.uint64)
    for shift, mask in (
        (16, 0x0000FFFF0000FFFF),
        (8, 0x00FF00FF00FF00FF),
        (4, 0x0F0F0F0F0F0F0F0F),
        (2, 0x3333333333333333),
        (1, 0x5555555555555555),
    ):
        scaled = (scaled | (scaled << np.uint64(shift))) & np.uint64(mask)
    return np.argsort((scaled[:, 0] << np.uint64(1)) | scaled[:, 1], kind="stable")


class Layout:
    """Per-face tables are (faces of a cell, cells). A cell's longest face comes last.

    Attributes:
        order: the user's number of each private cell. `rank` is its inverse.
        centroids: relative to the middle of the mesh.
        neighbour, far_side: the cell across each face and that face's place in it. An outer face
            points to itself.
        normal_x, normal_y: the outward normal times the face's length, over the cell's area.
        wall_offsets: how far along an outer face its midpoint lies from the centroid; zero for others.
    """

    def __init__(self, mesh: Mesh) -> None:
        count, width = mesh._corners.shape
        self.origin = (mesh.nodes.min(axis=0) + mesh.nodes.max(axis=0)) / 2
        self.order = morton_order(mesh.centroids)
        self.rank = np.empty(count, np.int64)
        self.rank[self.order] = np.arange(count)
        self.areas = mesh.areas[self.order]
        self.centroids = mesh.centroids[self.order] - self.origin

        corners = mesh._corners[self.order].T
        x, y = mesh.nodes[:, 0][corners], mesh.nodes[:, 1][corners]
        dx, dy = np.roll(x, -1, axis=0) - x, np.roll(y, -1, axis=0) - y
        lengths = np.sqrt(dx * dx + dy * dy)
        self.perimeters = lengths.sum(axis=0)
        first = np.argmax(lengths, axis=0) + 1
        face = (np.arange(width)[:, None] + first) % width
        self.normal_x = np.take_along_axis(dy, face, axis=0) / self.areas
        self.normal_y = -np.take_along_axis(dx, face, axis=0) / self.areas
        far_cell, far_face = np.divmod(mesh._twin[self.order * width + face], width)
        self.neighbour = self.rank[far_cell]
        self.far_side = (far_face - first[self.neighbour]) % width

        side, cell = np.nonzero(self.neighbour == np.arange(count))
        outer = (face[side, cell], cell)
        centre = mesh.centroids[self.order[cell]]
        reach_x, reach_y = x[outer] + dx[outer] / 2 - centre[:, 0], y[outer] + dy[outer] / 2 - centre[:, 1]
        self.wall_offsets = np.zeros((width, count))
        along = reach_x * dx[outer] + reach_y * dy[outer]
        self.wall_offsets[side, cell] = along / np.maximum(lengths[outer], 1e-300)

    def slope_weights(self, cells: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cells and weights that extrapolate a field from each of `cells` by its offset.

        The change is the weighted sum of the differences from the cell's own value: a least-squares
        plane through two rings of neighbours, since a corner triangle has only one neighbour.
        """
        ring = self.neighbour[:, cells]
        around = np.concatenate([ring, self.neighbour[:, ring].reshape(-1, len(cells))]).T
        spokes = self.centroids[around] - self.centroids[cells][:, None]
        return around, np.einsum("fd,fdk->fk", offsets, np.linalg.pinv(spokes, rcond=1e-6))
