"""Makes the tables of `subgrid` from terrain: in NumPy, or under JAX if a function of position is traced."""

import itertools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from difflow.base.arrays import float_type, is_traced, maths_of
from difflow.geometry.meshes.mesh import Mesh
from difflow.geometry.terrain.breaches import CLOSED, Crest
from difflow.geometry.terrain.crests import crest_lines, may_have_crest
from difflow.geometry.terrain.heights import Terrain
from difflow.geometry.terrain.lattices import Heights, Lattice, along_faces, in_blocks, in_order, in_threads
from difflow.geometry.terrain.spill import RIDGE, spill_levels

Table = TypeVar("Table")

CELL_TERRACES, FACE_TERRACES = 7, 6
# Terraces are chosen among so many heights.
_CANDIDATES = 20
# A cell stores at least this share of its faces' mean depth, or its narrowest wet parts would set the step.
_LEAST_STORED = 0.5
_LEAST_SHARE, _NARROWEST = 1e-3, 0.005
# In metres.
_TINY = 1e-12


class Tables(NamedTuple, Generic[Table]):
    """By cell, on the last axis and in the user's order. Heights are in metres above the cell's floor.

    Attributes:
        floor: the lowest point, above the cell's value of the bed.
        mean, planarity, fall: as in `Relief` and `Subgrid`.
        cut_off: the share of the cell that a crest parts from its lowest point.
        heights, shares: (terraces - 1, cells), as in a `Hypsometry`.
        sills, crests, slants, face_heights, face_shares: those of a `Section`, with an axis of faces before the cells.
    """

    floor: Table
    mean: Table
    planarity: Table
    fall: Table
    cut_off: Table
    heights: Table
    shares: Table
    sills: Table
    crests: Table
    slants: Table
    face_heights: Table
    face_shares: Table


def ground_on(lattice: Lattice, terrain: Terrain, bed: Heights) -> Heights:
    """The samples, above the bed. Where there are no data the ground is at the bed."""
    heights = terrain.on(lattice) - bed[None, None, lattice.cells]
    return maths_of(heights).nan_to_num(heights.astype(float_type()))


def make_tables(mesh: Mesh, terrain: Terrain, bed: Heights) -> Tables:
    counts = terrain.counts(mesh.outline)
    parts = mesh.outline.each_lattice(lambda lattice: _cell_tables(lattice, ground_on(lattice, terrain, bed)), counts)
    floor, mean, planarity, fall, cut_off, heights, depths, is_ridged = in_order([(n, found[1:]) for n, found in parts])
    maths, starts = maths_of(mean), np.zeros(len(counts), np.int64)
    order = np.concatenate([cells for cells, _ in parts])
    starts[order] = _starts(counts[order])
    sides = _Sides(maths.concatenate([found[0] for _, found in parts]), starts, counts)
    del parts
    parted = np.arange(len(counts)) if is_traced(cut_off) else np.flatnonzero((cut_off > 0) | is_ridged)
    sides = _narrowed(mesh, terrain, sides, bed, floor, parted) if parted.size else sides
    sills, face_heights, face_shares = _sections(mesh, sides, bed, floor)

    twins, corners = mesh.twin_faces.reshape(len(counts), -1), mesh.nodes[mesh.corners]
    edges = np.roll(corners, -1, axis=1) - corners
    tops = sills + maths.maximum(_floor_rise(bed, floor, np.arange(len(counts))[None], twins.T // len(sills)), 0)
    crests, slants = (part.T for part in crest_lines(edges, twins, sills.T, (bed[None] + (floor[None] + tops)).T))

    def widened(cells: np.ndarray) -> tuple[np.ndarray, tuple[Heights, Heights]]:
        lengths, faces = np.hypot(*edges[cells].T), [table[..., cells] for table in (tops, face_heights, face_shares)]
        return cells, _widened(heights[:, cells], depths[:, cells], tuple(faces), lengths / lengths.sum(axis=0))

    heights, shares = in_order(in_threads(widened, in_blocks(np.arange(len(counts)), 16)))
    return Tables(
        floor, mean, planarity, fall, cut_off, heights, shares, sills, crests, slants, face_heights, face_shares
    )


def _floor_rise(bed: Heights, floor: Heights, near: np.ndarray, far: np.ndarray) -> Heights:
    return (bed[far] - bed[near]).astype(floor.dtype) + (floor[far] - floor[near])


def _cell_tables(lattice: Lattice, ground: Heights) -> tuple[Heights, ...]:
    """The levels at which a cell's water reaches its faces, flattened; then the Tables of its own samples."""
    maths, weights = maths_of(ground), lattice.weights.astype(ground.dtype)
    lowest = ground.min(axis=(0, 1))
    ground = ground - lowest[None, None]
    reached = spill_levels(ground)
    sides = along_faces(reached)
    flat = ground.reshape(-1, ground.shape[-1])
    ranked = maths.sort(flat.T, axis=-1).T
    heights, depths = _terraces(flat, weights.reshape(flat.shape), ranked, CELL_TERRACES - 1)
    planarity, fall = _drainage(lattice, ground, ranked[len(ranked) // 4])
    mean = (lattice.mean_weights.astype(ground.dtype) * ground).sum(axis=(0, 1))
    cut_off = (weights * (reached > ground + RIDGE)).sum(axis=(0, 1))
    stretch = ((mean + _TINY) / (heights[-1] - depths[-1] + _TINY))[None]
    own = lowest, mean, planarity, fall, cut_off, stretch * heights, stretch * depths, may_have_crest(ground)
    return sides.transpose(2, 0, 1).ravel(), *own


def _drainage(lattice: Lattice, ground: Heights, low: Heights) -> tuple[Heights, Heights]:
    """The planarity and the fall, from the mean gradient of the ground under `low`.

    In a valley the two sides cancel, and that is the gradient of its floor.
    """
    maths = maths_of(ground)
    (x, y), (*rises, spans) = (part.astype(ground.dtype) for part in lattice.offsets), lattice.rises(ground)
    wet = maths.maximum(low[None, None] - ground, 0) + _TINY
    wet = (wet[1:, 1:] + wet[:-1, :-1]) + (wet[:-1, 1:] + wet[1:, :-1])
    area = (wet * spans).sum(axis=(0, 1), keepdims=True)
    east, north = ((wet * rise).sum(axis=(0, 1), keepdims=True) / area for rise in rises)
    rest = ground - east * x - north * y
    residual = (lattice.weights.astype(ground.dtype) * rest).sum(axis=(0, 1)) - rest.min(axis=(0, 1))
    fall = maths.sqrt((east * east + north * north)[0, 0] * spans.sum(axis=(0, 1)) + _TINY**2)
    return fall / (fall + 2 * maths.maximum(residual, 0)), fall


def _terraces(ground: Heights, weights: Heights, ranked: Heights, count: int) -> tuple[Heights, Heights]:
    """`count` heights from the lowest to the highest, and the mean depth under each. Arrays are (samples, items).

    Each new height goes where the line between its neighbours errs most, which finds the bank of a ditch.
    """
    maths = maths_of(ground)
    rows = np.unique(np.round(np.linspace(0, 1, _CANDIDATES) ** 1.5 * (len(ranked) - 1)).astype(int))
    levels = ranked[rows] if len(ranked) > _CANDIDATES else ranked
    depths = maths.stack([(weights * maths.maximum(level[None] - ground, 0)).sum(axis=0) for level in levels])
    # An error matters more in shallow water.
    error_weights = 1 / maths.sqrt(depths + 1e-3 * depths[-1:] + _TINY)
    numbers, items = np.arange(len(levels))[:, None], np.arange(levels.shape[1])[None]
    chosen = maths.asarray(np.broadcast_to(numbers[[0, -1]], (2, levels.shape[1])))

    def errors(chosen: Heights) -> tuple[Heights, Heights]:
        """Of each candidate, and the number of its interval."""
        heights, under = levels[chosen, items], depths[chosen, items]
        slopes = (under[1:] - under[:-1]) / (heights[1:] - heights[:-1] + _TINY)
        rises = maths.clip(levels[None], heights[:-1, None], heights[1:, None]) - heights[:-1, None]
        return (slopes[:, None] * rises).sum(axis=0) - depths, (numbers[None] > chosen[1:-1, None]).sum(axis=0)

    for _ in range(count - 2):
        worst = (errors(chosen)[0] * error_weights).argmax(axis=0)
        chosen = maths.sort(maths.concatenate([chosen, worst[None].astype(chosen.dtype)]), axis=0)
    # The chords of a convex curve all lie above it. They are lowered so that their errors have both signs.
    error, interval = errors(chosen)
    sags = maths.stack([maths.where(interval == number, error, 0).max(axis=0) for number in range(count - 1)])
    lowering = maths.pad(2 / 3 * maths.minimum(sags[:-1], sags[1:]), ((1, 1), (0, 0)))
    under = depths[chosen, items]
    return levels[chosen, items], maths.maximum(under - lowering, 0.5 * under)


def _shares(heights: Heights, depths: Heights) -> Heights:
    maths = maths_of(heights)
    return maths.clip((depths[1:] - depths[:-1] + _TINY) / (heights[1:] - heights[:-1] + _TINY), _LEAST_SHARE, 1)


class _Sides(NamedTuple):
    """Each cell's four rows of samples, end to end from its place in `starts`."""

    levels: Heights
    starts: np.ndarray
    counts: np.ndarray

    def along(self, cells: np.ndarray, faces: np.ndarray, count: int) -> Heights:
        """(samples, faces), at the places of a lattice that is no coarser than theirs."""
        own, places = self.counts[cells], Lattice(cells, cells, count).places[:, None]
        first = self.starts[cells] + faces * (own + 2)
        if (own == count).all():
            return self.levels[first + np.arange(count + 2)[:, None]]
        spot = places * own + 0.5
        spot = spot + np.minimum(spot - 1, 0) + np.maximum(spot - own, 0)
        before = np.clip(spot.astype(np.int64), 0, own)
        share = (spot - before).astype(self.levels.dtype)
        return (1 - share) * self.levels[first + before] + share * self.levels[first + before + 1]


def _narrowed(mesh: Mesh, terrain: Terrain, sides: _Sides, bed: Heights, floor: Heights, cells: np.ndarray) -> _Sides:
    """With the faces of those cells no wider than the crest that water must cross to reach them."""
    maths, width = maths_of(floor), mesh.corners.shape[1]

    def across(near: np.ndarray, sides: _Sides, unmatched: Heights | float = CLOSED) -> Heights:
        """(faces, samples, cells) of the neighbours' levels, with `unmatched` where there is no neighbour."""
        faces, is_unmatched = [], []
        for side in range(4):
            far, far_side = np.divmod(mesh.twin_faces[near * width + min(side, width - 1)], width)
            levels = sides.along(far, far_side, int(sides.counts[near[0]]))[::-1]
            faces.append(levels + _floor_rise(bed, floor, near, far)[None])
            is_unmatched.append((far == near) | (side == width))
        return maths.where(np.stack(is_unmatched)[:, None], unmatched, maths.stack(faces))

    def crest_in(lattice: Lattice) -> Crest:
        near = lattice.cells
        inside = maths.stack([sides.along(near, np.full_like(near, side), lattice.count) for side in range(4)])
        ground = ground_on(lattice, terrain, bed) - floor[None, None, near]
        return Crest.of(lattice, ground, inside, across(near, sides, inside))

    crests, starts = mesh.outline.each_lattice(crest_in, sides.counts, cells), sides.starts.copy()
    order = np.concatenate([near for near, _ in crests])
    starts[order] = len(sides.levels) + _starts(sides.counts[order])

    def with_levels(function: Callable[..., Heights], *neighbours: _Sides) -> _Sides:
        parts = (function(crest, *(across(near, item) for item in neighbours)) for near, crest in crests)
        levels = [part.transpose(2, 0, 1).ravel() for part in parts]
        return _Sides(maths.concatenate([sides.levels, *levels]), starts, sides.counts)

    held = with_levels(Crest.held)
    passed_on = with_levels(Crest.passed_on, held, with_levels(Crest.exits, held))
    return with_levels(Crest.narrowed, held, passed_on)


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(4 * (counts + 2)) - 4 * (counts + 2)


def _sections(mesh: Mesh, sides: _Sides, bed: Heights, floor: Heights) -> list[Heights]:
    """Water must come from the lowest point of one cell to that of the other, so a crest in either counts."""
    maths, width = maths_of(floor), mesh.corners.shape[1]
    faces = np.flatnonzero(mesh.twin_faces >= np.arange(mesh.twin_faces.size))
    counts = np.maximum(*(sides.counts[side // width] for side in (faces, mesh.twin_faces[faces])))

    def section(numbers: np.ndarray) -> tuple[np.ndarray, tuple[Heights, ...]]:
        (near, side), (far, far_side) = (
            np.divmod(part, width) for part in (faces[numbers], mesh.twin_faces[faces[numbers]])
        )
        count, rise = int(counts[numbers[0]]), _floor_rise(bed, floor, near, far)[None]
        own, other = sides.along(near, side, count), sides.along(far, far_side, count)[::-1]
        ground = maths.maximum(own, maths.where((near == far)[None], own, other + rise)) - maths.maximum(rise, 0)
        ground = maths.maximum(ground, 0)
        sill, weights = ground.min(axis=0, keepdims=True), Lattice(near, near, count).line_weights[:, None]
        ground = ground - sill
        heights, depths = _terraces(ground, weights.astype(ground.dtype), maths.sort(ground, axis=0), FACE_TERRACES)
        return numbers, (sill[0], heights[1:], _shares(heights, depths))

    blocks = (in_blocks(np.flatnonzero(counts == count), 4 * count) for count in np.unique(counts).tolist())
    found = in_order(in_threads(section, list(itertools.chain(*blocks))))
    number = np.searchsorted(faces, np.minimum(mesh.twin_faces, np.arange(mesh.twin_faces.size))).reshape(-1, width).T
    return [table[..., number] for table in found]


def _widened(
    heights: Heights, depths: Heights, faces: tuple[Heights, ...], lengths: np.ndarray
) -> tuple[Heights, Heights]:
    """A cell's hypsometry, widened to `_LEAST_STORED`. One more terrace restores the terrain's volume above it."""
    maths, (sills, face_heights, face_shares) = maths_of(heights), faces
    terraces = sills[None] + maths.pad(face_heights, ((1, 0), (0, 0), (0, 0)))
    parts = maths.diff(
        maths.pad(face_shares, ((1, 1), (0, 0), (0, 0)), constant_values=((0, 1), (0, 0), (0, 0))), axis=0
    )
    parts = parts * (_LEAST_STORED * lengths).astype(heights.dtype)[None]
    least = maths.stack(
        [(parts * maths.maximum(level[None, None] - terraces, 0)).sum(axis=(0, 1)) for level in heights]
    )
    least = maths.maximum(least, _NARROWEST * maths.minimum(heights, heights[1:2]))
    gap = maths.maximum(least[-1:] - depths[-1:], 0) / (1 - _LEAST_STORED)
    heights = maths.concatenate([heights, heights[-1:] + gap])
    return heights[1:], _shares(heights, maths.concatenate([maths.maximum(depths, least), depths[-1:] + gap]))
