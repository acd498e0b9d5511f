"""Finds crests: the highest inside each cell, and those that the sills of faces make together."""

import numpy as np

from difflow.base.arrays import maths_of
from difflow.geometry.terrain.lattices import Heights, Lattice, as_rows, ranked
from difflow.geometry.terrain.spill import RIDGE, lowest_point, spill_levels

# In metres: a line of ground so far above both its sides is a crest.
CREST = 0.25
# The slope at which a sample's weight in a crest's direction saturates; and the factor on a depression's depth.
_SATURATING_SLOPE, _DEPRESSION_WEIGHT = 0.2, 10
# The top of a crest is what stands above this share of its height.
_FLAT_TOP = 0.8
# In cells: how far a crest may bend from a straight line.
_WIDEST_BEND, _BEND_DAMPING = 0.15, 5e-4
# Sills that differ by this share of their height are not one crest.
_SILL_TOLERANCE = 0.5
# In metres.
_TINY = 1e-12


def may_have_crest(ground: Heights) -> Heights:
    """By cell, whether many rows of samples rise over both their ends."""
    maths, turns = maths_of(ground), (ground, ground.swapaxes(0, 1))
    shares = [(rows.max(axis=0) > maths.maximum(rows[0], rows[-1]) + CREST).mean(axis=0) for rows in turns]
    return maths.maximum(*shares) > 0.2


def beyond_crest(lattice: Lattice, ground: Heights) -> tuple[Heights, Heights]:
    """Each sample's distance past the line that stands highest over the ground on both its sides, counted away
    from the lowest point; and whether that line is a crest.
    """
    maths, (x, y) = maths_of(ground), (part.astype(ground.dtype) for part in lattice.offsets)
    *rises, spans = lattice.rises(ground)
    east, north = (rise / spans for rise in rises)
    # Across most of the contours, whichever way the ground falls. The cliffs of a breach count only for their area,
    # and a survey's noise for next to nothing.
    square = (east * east + north * north) / _SATURATING_SLOPE**2
    weights = spans * square / (1 + square * square)
    parts = 2 * east * north, east * east - north * north + _TINY
    angle = 0.5 * maths.arctan2(*((weights * part).sum(axis=(0, 1), keepdims=True) for part in parts))
    distance = maths.cos(angle) * x + maths.sin(angle) * y

    order, areas = ranked(distance), lattice.weights.astype(ground.dtype)
    # A hollow in a corner would be lost in the mean of its strip. But sinking it moves the crest, so that comes second.
    sunk = ground - _DEPRESSION_WEIGHT * maths.maximum(spill_levels(ground) - ground - RIDGE, 0)
    strips, *sums = (
        maths.take_along_axis(as_rows(areas * f), order, axis=0).reshape(areas.shape).sum(axis=1)
        for f in (1, distance, ground, sunk)
    )
    places, *profiles = (part / (strips + _TINY) for part in sums)
    plain, raised = map(_prominence, profiles)
    peak = _middle_of_peak(places, maths.where(plain.max(axis=0, keepdims=True) > 2 * RIDGE, plain, raised))
    distance, height = distance - peak[None, None], plain.max(axis=0)
    foot = maths.take_along_axis(profiles[0], plain.argmax(axis=0)[None], axis=0) - height[None]
    closeness = maths.clip((ground - foot[None]) / (height + RIDGE)[None, None], 0, 1) ** 4
    size = np.sqrt(lattice.areas).astype(ground.dtype)[None, None]
    along = (maths.cos(angle) * y - maths.sin(angle) * x) / size
    distance = distance - size * _bend(along, distance / size, areas * closeness * (height > 2 * RIDGE)[None, None])
    start = maths.where(lowest_point(ground), distance, 0).sum(axis=(0, 1), keepdims=True)
    return maths.where(start > 0, -distance, distance), raised.max(axis=0) > CREST


def crest_lines(edges: np.ndarray, twins: np.ndarray, sills: Heights, levels: Heights) -> tuple[Heights, Heights]:
    """The part of each face's sill that water cannot go round; and the sine of the angle from the face to that crest.

    All are by cell and face. `edges` are vectors, `twins` the flat number of each face as its other cell has it,
    `sills` heights above the ground beside them, and `levels` their elevations.
    """
    maths, width = maths_of(sills), twins.shape[1]
    edges, twins, sills, levels = edges.reshape(-1, 2), twins.ravel(), sills.ravel(), levels.ravel()
    faces = np.flatnonzero(sills > RIDGE) if maths is np else np.arange(len(twins))
    lengths, crests, slants = np.hypot(*edges.T), 0 * sills[faces], 0 * sills[faces]
    # Round the node at which each face ends. A crest goes on along the highest face there, and cuts the corner.
    arriving, is_round = faces, np.zeros(len(faces), bool)
    while not is_round.all():
        leaving = arriving - arriving % width + (arriving + 1) % width
        leaving = np.where(lengths[leaving] > 0, leaving, leaving - leaving % width + (leaving + 1) % width)
        is_round |= (leaving == twins[faces]) | (lengths[faces] == 0)
        is_outer, rise = twins[leaving] == leaving, (levels[leaving] - levels[faces]).astype(sills.dtype)
        height = maths.where(is_outer, sills[faces], sills[faces] + maths.minimum(rise, 0))
        crests = maths.where(is_round, crests, maths.maximum(crests, height))
        (x, y), (far_x, far_y) = edges[faces].T, edges[leaving].T
        chord = np.hypot(x + far_x, y + far_y) / (lengths[faces] + lengths[leaving])
        sine = np.sign(x * far_y - y * far_x) * np.sqrt(1 - np.minimum(chord, 1) ** 2) * ~(is_round | is_outer)
        likeness = 1 - maths.abs(rise) / (_SILL_TOLERANCE * maths.minimum(sills[faces], sills[leaving]) + _TINY)
        slants = _larger_in_magnitude(slants, sine.astype(sills.dtype) * maths.clip(2 * likeness, 0, 1))
        arriving, is_round = np.where(is_round, arriving, twins[leaving]), is_round | is_outer
    places = np.zeros(len(twins), np.int64)
    places[faces] = 1 + np.arange(len(faces))
    crests, slants = (maths.pad(part, (1, 0))[places] for part in (crests * (sills[faces] > RIDGE), slants))
    slants = _larger_in_magnitude(slants, slants[twins])[np.minimum(twins, np.arange(len(twins)))]
    return maths.minimum(crests, crests[twins]).reshape(-1, width), slants.reshape(-1, width)


def _larger_in_magnitude(first: Heights, second: Heights) -> Heights:
    return maths_of(first).where(abs(second) > abs(first), second, first)


def _bend(along: Heights, across: Heights, weights: Heights) -> Heights:
    """How far the crest lies from its straight line, by a parabola through its top. Lengths are in cells.

    A thin wall would else leave the line, and the ground beside it would count as a breach.
    """
    maths = maths_of(along)
    weights = maths.where(maths.abs(across) < _WIDEST_BEND, weights, 0)
    weights = weights / (weights.sum(axis=(0, 1), keepdims=True) + _TINY)
    along, bend = along - (weights * along).sum(axis=(0, 1), keepdims=True), 0 * across
    # One term at a time. Each is damped where the crest is too short to tell it.
    for term in (1 + bend, along, along**2 - (weights * along**2).sum(axis=(0, 1), keepdims=True)):
        overlap, square = ((weights * term * f).sum(axis=(0, 1), keepdims=True) for f in (across - bend, term))
        bend = bend + term * overlap / (square + _BEND_DAMPING)
    return maths.clip(bend, -_WIDEST_BEND, _WIDEST_BEND)


def _middle_of_peak(places: Heights, heights: Heights) -> Heights:
    """Along the first axis. The highest strip of a flat top may be at its edge, with half its samples off the crest."""
    maths = maths_of(heights)
    above = heights - _FLAT_TOP * heights.max(axis=0, keepdims=True) + _TINY
    stretches = maths.cumsum(above <= 0, axis=0)
    is_top = (above > 0) & (stretches == maths.take_along_axis(stretches, heights.argmax(axis=0)[None], axis=0))
    weights = maths.where(is_top, above, 0)
    return (weights * places).sum(axis=0) / weights.sum(axis=0)


def _prominence(heights: Heights) -> Heights:
    """Along the first axis, over the lowest ground on the higher side."""
    maths = maths_of(heights)
    return heights - maths.maximum(*(maths.minimum.accumulate(heights[::way], axis=0)[::way] for way in (1, -1)))
