"""What a crest inside a cell lets through to the faces behind it.

A breach lets water reach all that lies behind it, but passes only what its own width can. So a crest's opening is
dealt out to the faces behind it. There may be none, as when the breach leads into the corner of a neighbour whose
water is on the same side. What is left of the opening is therefore passed on to such neighbours.
"""

from typing import NamedTuple

import numpy as np

from difflow.base.arrays import maths_of
from difflow.geometry.terrain.crests import beyond_crest
from difflow.geometry.terrain.lattices import Heights, Lattice, along_faces, as_rows, ranked
from difflow.geometry.terrain.spill import RIDGE, spill_levels

# In metres: a level that no water reaches.
CLOSED = 1e6
# The highest part of a crest, such as a house on it, does not count for the rest.
_CREST_QUANTILE = 0.75
# The samples that are kept of a crest, in rows of its lattice. They crowd in one corner of a triangle.
_CREST_ROWS = 8


class Crest(NamedTuple):
    """A cell's highest crest, as its faces see it. Arrays are (faces, samples, cells) unless said.

    Each method gives levels along the faces, and takes those that the neighbours gave by the methods before it.

    Attributes:
        inside, outside: the spill levels by paths within the cell, and the neighbours' at the same places.
        levels: the spill levels by paths through the neighbours too.
        remoteness: how far a sample is from the crest's lowest point, as a small height.
        heights, lengths: (samples, cells) along the crest, from its lowest up.
        top: (1, cells), the height of its unbroken part.
    """

    inside: Heights
    outside: Heights
    levels: Heights
    widths: Heights
    remoteness: Heights
    is_beyond: Heights
    heights: Heights
    lengths: Heights
    top: Heights

    @classmethod
    def of(cls, lattice: Lattice, ground: Heights, inside: Heights, outside: Heights) -> "Crest":
        maths, levels = maths_of(ground), along_faces(_spills_through_neighbours(outside, ground, inside))
        x, y = (part.astype(ground.dtype) for part in lattice.offsets)
        beyond, is_crest = beyond_crest(lattice, ground)

        spacing = (np.sqrt(lattice.areas) / lattice.count).astype(ground.dtype)[None, None]
        shares = maths.maximum(1 - maths.abs(beyond) / spacing, 0)
        lengths = shares * lattice.weights.astype(ground.dtype) * spacing * lattice.count**2
        counted = _CREST_QUANTILE * lengths.sum(axis=(0, 1))[None]
        order = ranked(maths.where(shares > 0, ground, np.inf))[: _CREST_ROWS * len(ground)]
        heights, lengths, *places = (maths.take_along_axis(as_rows(f), order, axis=0) for f in (ground, lengths, x, y))
        heights = maths.where(lengths > 0, heights, maths.where(lengths > 0, heights, 0).max(axis=0, keepdims=True))

        gaps = sum((along_faces(f) - place[None, :1]) ** 2 for f, place in zip((x, y), places, strict=True))
        remoteness = RIDGE * gaps / (spacing * lattice.count) ** 2
        widths = (lattice.line_weights[None, :, None] * lattice.face_lengths[:, None]).astype(ground.dtype)
        is_beyond = along_faces((beyond > 0) & is_crest[None, None]) & (widths > 0)
        top = _height_at(heights, lengths, counted)
        return cls(inside, outside, levels, widths, remoteness, is_beyond, heights, lengths, top)

    def held(self) -> Heights:
        """The spill levels on the side of the crest that has the cell's lowest point."""
        return maths_of(self.inside).where(self.is_beyond, CLOSED, self.inside)

    def exits(self, held: Heights) -> Heights:
        """Everywhere, the lowest level at which water beyond the crest can leave by a face behind it."""
        maths, is_behind = maths_of(held), self.is_beyond & ~self._is_shared(held)
        passing = maths.where(is_behind, maths.maximum(self.levels, self.outside), CLOSED)
        return maths.broadcast_to(passing.min(axis=(0, 1), keepdims=True), passing.shape)

    def passed_on(self, held: Heights, exits: Heights) -> Heights:
        """Beyond the crest, its opening. Faces behind it come first, then neighbours that have such a face."""
        maths, is_shared = maths_of(held), self._is_shared(held)
        onward = maths.where(is_shared, maths.where(held > CLOSED / 2, exits, CLOSED), self.outside)
        is_taking = self.is_beyond & (onward < CLOSED / 2)
        passing = maths.where(is_shared, 3 * RIDGE, 0).astype(held.dtype) + maths.maximum(self.levels, onward)
        crest = self._dealt(self.heights, self.lengths, maths.where(is_taking, passing + self.remoteness, np.inf))
        opened = maths.where(is_taking & (crest < self.top[None]), maths.maximum(crest, self.levels), CLOSED)
        return maths.where(self.is_beyond, opened, self.inside)

    def narrowed(self, held: Heights, passed_on: Heights) -> Heights:
        """The spill levels, with the faces behind the crest together no wetter than the ways to them."""
        maths, is_shared = maths_of(held), self._is_shared(held)
        is_behind = self.is_beyond & ~is_shared
        heights = maths.concatenate([self.heights, as_rows(maths.where(self.is_beyond & is_shared, passed_on, CLOSED))])
        lengths, order = maths.concatenate([self.lengths, as_rows(self.widths)]), ranked(heights)
        turns = maths.where(is_behind, maths.maximum(self.levels, self.outside) + self.remoteness, np.inf)
        heights, lengths = (maths.take_along_axis(f, order, axis=0) for f in (heights, lengths))
        crest = self._dealt(heights, lengths, turns)
        # However narrow a breach, it stays open.
        is_first = turns == turns.min(axis=(0, 1), keepdims=True)
        crest = maths.minimum(maths.where(is_first, maths.minimum(crest, self.inside), crest), self.top[None])
        unchanged = maths.where(is_shared, self.inside, self.levels)
        return maths.where(is_behind, maths.maximum(crest, self.levels), unchanged)

    def _is_shared(self, held: Heights) -> Heights:
        """By face, whether the neighbour's water is mostly on this side of the crest."""
        maths = maths_of(held)
        areas = self.widths * maths.maximum(self.top[None] - held, 0)
        return maths.where(self.is_beyond, -areas, areas).sum(axis=1, keepdims=True) > 0

    def _dealt(self, heights: Heights, lengths: Heights, turns: Heights) -> Heights:
        """The height that each sample gets of an opening. Those with the least `turns` get its lowest part."""
        maths = maths_of(turns)
        # An opening that is split between two faces would be taken for a crest that cuts their corner.
        is_other_face = turns.min(axis=1, keepdims=True) > turns.min(axis=(0, 1), keepdims=True)
        order = ranked(maths.where(is_other_face, turns + RIDGE, turns))
        widths = maths.take_along_axis(as_rows(self.widths), order, axis=0)
        crest = _height_at(heights, lengths, maths.cumsum(widths, axis=0) - 0.5 * widths)
        return maths.take_along_axis(crest, ranked(order), axis=0).reshape(turns.shape)


def _height_at(heights: Heights, lengths: Heights, widths: Heights) -> Heights:
    """The level at which a crest is wet for each of the widths. Both rise along the first axis."""
    maths = maths_of(heights)
    ranks = ranked(ranked(maths.concatenate([widths, maths.cumsum(lengths, axis=0)[:-1]])))[: len(widths)]
    return maths.take_along_axis(heights, maths.clip(ranks - np.arange(len(widths))[:, None], 0, len(heights) - 1), 0)


def _spills_through_neighbours(outside: Heights, ground: Heights, inside: Heights) -> Heights:
    """Paths may go out through a neighbour and back, as a channel does that only cuts a corner of the cell."""
    maths, inward = maths_of(ground), ((0, 0), (0, len(ground) - 1), (0, 0))
    returning = maths.maximum(outside, maths.maximum(inside, outside).min(axis=1, keepdims=True))
    entries = [maths.pad(face[:, None], inward, constant_values=np.inf) for face in returning]
    return spill_levels(ground, maths.stack([maths.rot90(part, turn) for turn, part in enumerate(entries)]).min(axis=0))
