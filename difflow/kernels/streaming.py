"""Streams populations along a lattice's links and updates each cell, differentiably, on any back end.

Streaming only permutes, so an update needs no neighbours and its adjoint writes where it read. One
kernel takes all cells, bouncing back on blocked links. A second redoes the few on the rim, which have
tables of their own, so no boundary rule slows the first.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.kernels.backend import Backend
from difflow.kernels.body import Load, Results
from difflow.kernels.inputs import Addresses, Arrivals, Routed, Stacked
from difflow.kernels.map_cells import apply
from difflow.kernels.stencil import Stencil

_BULK_BLOCK = 128
# Each direction's row starts on a line of the cache, whatever the number of cells.
_ALIGNMENT = 32
MOST_POPULATIONS = 2**31 - 2**16


@dataclass(frozen=True)
class Streams:
    """Populations on a grid, flat: a row of `size` for each direction, with the last axis running fastest.

    `directions` begin with the one at rest, and go on in opposite pairs.
    """

    cells: tuple[int, ...]
    periodic: tuple[bool, ...]
    directions: tuple[tuple[int, ...], ...]

    @property
    def size(self) -> int:
        return -(-math.prod(self.cells) // _ALIGNMENT) * _ALIGNMENT

    def blocked_links(self, solid: Array | None, rim_cells: Array | None) -> Array:
        """A word for each cell. Bit i says that population i bounces back; bit 0, that the cell is passed over."""
        ids = jnp.arange(self.size, dtype=jnp.int32)
        closed = ids >= math.prod(self.cells)
        closed = closed if solid is None else closed | solid
        words, positions = closed.astype(jnp.int32), self._positions(ids)
        for number, (direction, source) in enumerate(zip(self.directions, self._upstream(ids, 1), strict=True)):
            blocked = closed if solid is None else closed | solid.at[source].get(mode="clip")
            for position, step, count, wraps in zip(positions, direction, self.cells, self.periodic, strict=True):
                if step and not wraps:
                    blocked = blocked | (position == (0 if step > 0 else count - 1))
            words = words | (blocked.astype(jnp.int32) << number)
        return words if rim_cells is None else words.at[rim_cells].set(words[rim_cells] | 1, unique_indices=True)

    def __call__(self, ids: Array, load: Load, words: Any, moving: Any) -> Addresses:
        """The route of the first kernel. When nothing is moving, each cell reads its own populations."""
        word, moving = load(words, ids), load(moving, 0)
        blocked = word * moving
        sources = tuple(
            jnp.where(blocked & (1 << i) != 0, ids + opposite(i) * self.size, source + i * self.size) if i else ids
            for i, source in enumerate(self._upstream(ids, moving))
        )
        return Addresses(sources, (), ids, (word | (1 - moving)) & 1 != 0)

    def _positions(self, ids: Array) -> list[Array]:
        strides = self._strides
        return [lax.rem(lax.div(ids, jnp.int32(s)), jnp.int32(n)) for s, n in zip(strides, self.cells, strict=True)]

    def _upstream(self, ids: Array, moving: Any) -> list[Array]:
        """The cell that each population comes from."""
        offsets = []
        for position, stride, count, wraps in zip(
            self._positions(ids), self._strides, self.cells, self.periodic, strict=True
        ):
            back, on = -stride * moving, stride * moving
            if wraps:
                back = jnp.where(position == 0, (count - 1) * on, back)
                on = jnp.where(position == count - 1, (1 - count) * on, on)
            offsets.append({1: back, -1: on})
        return [sum((offsets[axis][c] for axis, c in enumerate(d) if c), ids) for d in self.directions]

    @property
    def _strides(self) -> list[int]:
        return [math.prod(self.cells[axis + 1 :]) for axis in range(len(self.cells))]


def opposite(number: Any) -> Any:
    """The number of the opposite direction; for integers or arrays of them."""
    return (number + 1 - 2 * ((number + 1) % 2)) * (number > 0)


class Rim(NamedTuple):
    """Cells that take an update of their own. `sources` is a row of addresses for each direction.

    Between them they must read the addresses that they would have read by bouncing back on blocked links.
    """

    cells: Array
    sources: Array


@functools.partial(jax.jit, static_argnames=("streams", "update", "backend"))
def stream_cells(
    streams: Streams,
    update: Callable[..., Any],
    populations: Array,
    words: Array,
    moving: Array,
    arguments: tuple[Any, ...],
    rim: Rim | None,
    rim_arguments: tuple[Any, ...],
    *,
    backend: Backend,
) -> tuple[Array, Any, Any, Any]:
    """Call `update(arrivals, *arguments)` in each open cell, or with `rim_arguments` on the rim.

    `update` returns `(populations, cells, totals)`, where `cells` must be None off the rim. The results are
    the populations, the totals off the rim, and the rim's cells and totals. Unless `moving`, the populations
    stay as they are and the totals are zero.
    """
    update, moving = _Idling(update), moving.astype(jnp.int32)
    given = (Routed(populations, (words, moving)), *arguments)
    bulk, arrays = Stencil.of(update, given, streams.size, backend, route=streams, block=_BULK_BLOCK)
    bulk_shape = bulk.result_structure(arrays)
    if rim is None:
        (populations, _), totals, _ = bulk_shape.unflatten(jax.tree.leaves(apply(_Both(bulk), arrays, backend)))
        return populations, totals, None, None

    rows = len(rim.cells)
    given = (Routed(populations, (*rim, moving)), *rim_arguments)
    patch, more = Stencil.of(update, given, rows, backend, route=_RimRoute(streams, rows))
    count = bulk_shape.num_leaves - 1
    cells, totals, _ = apply(_Both(bulk, patch, count), arrays + more[1:], backend)
    (populations, kept), rim_totals, _ = patch.result_structure(more).unflatten(cells + totals[count:])
    return populations, bulk_shape.unflatten([populations, *totals[:count]])[1], kept, rim_totals


@dataclass(frozen=True)
class _Idling:
    """An update that passes idle cells through."""

    update: Callable[..., Any]

    def __call__(self, arrivals: Arrivals, *arguments: Any) -> Any:
        populations, cells, totals = self.update(arrivals, *arguments)
        kept = tuple(jnp.where(arrivals.is_idle, *pair) for pair in zip(arrivals.values, populations, strict=True))
        return (Stacked(kept), cells), jax.tree.map(lambda term: jnp.where(arrivals.is_idle, 0, term), totals), None


@dataclass(frozen=True)
class _RimRoute:
    streams: Streams
    rows: int

    def __call__(self, ids: Array, load: Load, cells: Any, sources: Any, moving: Any) -> Addresses:
        cell, is_idle = load(cells, ids), jnp.broadcast_to(load(moving, 0), ids.shape) == 0
        own = tuple(cell + i * self.streams.size for i in range(len(self.streams.directions)))
        routed = tuple(jnp.where(is_idle, at, load(sources, ids + i * self.rows)) for i, at in enumerate(own))
        return Addresses(routed, own, cell, is_idle)


@dataclass(frozen=True)
class _Both:
    """Two stencils that share their first array, the second writing over the first one's result."""

    bulk: Stencil
    patch: Stencil | None = None
    bulk_totals: int = 0

    def forward(self, arrays: list[Array]) -> Results:
        own, more = self._split(arrays)
        first = self.bulk.forward(own)
        return first if self.patch is None else _joined(first, self.patch.forward(more, first.cells[0]))

    def tangent(self, arrays: list[Array], _: None, tangents: dict[int, Array]) -> Results:
        (own, more), tangents = self._split(arrays), {0: jnp.zeros_like(arrays[0])} | tangents
        own_places, more_places = self._places(tangents)
        first = self.bulk.tangent(own, None, {place: tangents[place] for place in own_places})
        if self.patch is None:
            return first
        changes = {place: tangents[outer] for place, outer in more_places.items()}
        return _joined(first, self.patch.tangent(more, None, changes, first.cells[0]))

    def adjoint(self, arrays: list[Array], _: None, seeds: Results, places: tuple[int, ...]) -> dict[int, Array]:
        (own, more), (own_places, more_places) = self._split(arrays), self._places(places)
        if self.patch is None:
            return self.bulk.adjoint(own, None, seeds, own_places)
        pulled = self.bulk.adjoint(own, None, Results(seeds.cells[:1], seeds.totals[: self.bulk_totals]), own_places)
        seeds = Results(seeds.cells, seeds.totals[self.bulk_totals :])
        patched = self.patch.adjoint(more, None, seeds, tuple(more_places), pulled[0])
        return pulled | {more_places[place]: cotangent for place, cotangent in patched.items()}

    def _split(self, arrays: list[Array]) -> tuple[list[Array], list[Array]]:
        count = len(self.bulk.readings)
        return arrays[:count], [arrays[0], *arrays[count:]]

    def _places(self, places: Any) -> tuple[tuple[int, ...], dict[int, int]]:
        """The bulk's places; and the patch's own, each with its place in the whole list."""
        count, places = len(self.bulk.readings), sorted({0, *places})
        return tuple(p for p in places if p < count), {0: 0} | {p - count + 1: p for p in places if p >= count}


def _joined(first: Results, second: Results) -> Results:
    return Results(second.cells, first.totals + second.totals)
