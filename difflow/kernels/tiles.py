"""Lets a mesh's kernels pass quickly over tiles of cells in which, and next to which, nothing moves."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from difflow.kernels import programs
from difflow.kernels.backend import Backend
from difflow.kernels.body import BLOCK, TILE, Load, Results
from difflow.kernels.inputs import linked_cell
from difflow.kernels.map_cells import apply
from difflow.kernels.soft_maximum import LEAST
from difflow.kernels.stencil import Rest, Stencil

# A tile with more neighbours than this never rests.
_MOST_NEIGHBOURS = 15


def tile_count(cells: int) -> int:
    return -(-cells // TILE)


def tiles_around(links: np.ndarray) -> np.ndarray:
    """From links by face and cell, a row for each tile: itself and those it touches; or -1 if they are too many."""
    count, own = tile_count(links.shape[1]), np.arange(links.shape[1], dtype=np.int32) // TILE
    pairs = [np.zeros(0, np.int64)]
    for link in links:
        differs = np.flatnonzero((far := linked_cell(link) // TILE) != own)
        pairs.append(own[differs].astype(np.int64) * count + far[differs])
    tile, other = np.divmod(np.unique(np.concatenate(pairs)), count)
    column = 1 + np.arange(len(tile)) - np.searchsorted(tile, tile)
    rows = np.tile(np.arange(count, dtype=np.int32)[:, None], 1 + min(column.max(initial=0), _MOST_NEIGHBOURS))
    fits = column <= _MOST_NEIGHBOURS
    rows[tile[fits], column[fits]] = other[fits]
    rows[tile[~fits]] = -1
    return rows


@jax.custom_jvp
def known_zero(values: Array) -> Array:
    """Of values that are zero. A kernel need not load or compute them, but their derivatives pass."""
    return jnp.zeros_like(values)


known_zero.defjvp(lambda primals, tangents: (jnp.zeros_like(primals[0]), tangents[0]))


@functools.partial(jax.jit, static_argnames=("update", "rest", "size", "backend"))
def map_awake(
    update: Callable[..., Any], rest: Rest, awake: Array, around: Array, *arguments: Any, size: int, backend: Backend
) -> Any:
    """As `map_cells`, on a GPU's kernels. Tiles that are not `awake` take `rest.update`.

    If the update gives a soft maximum, the cells' results come paired with the tiles that are awake next: those with a
    value above zero in any tile `around` them. If not, they come paired with None.
    """
    stencil, arrays = Stencil.of(update, arguments, size, backend, rest=rest)
    structure = stencil.result_structure(arrays)
    results = apply(_WithWarps(stencil), [*arrays, awake], backend)
    woken = None if results.largest is None else _woken(lax.stop_gradient(results.cells.pop()), around, awake, backend)
    cells, totals, largest = structure.unflatten(jax.tree.leaves(results))
    return (cells, woken), totals, largest


def _woken(by_warp: Array, around: Array, awake: Array, backend: Backend) -> Array:
    (count, width), warps = around.shape, TILE // BLOCK

    def body(ids: Array, load: Load, refs: list[Any]) -> Results:
        others = [load(refs[1], ids * width + column) for column in range(width)]
        values = [load(refs[0], jnp.maximum(other, 0) * warps + warp) for other in others for warp in range(warps)]
        is_awake = (others[0] < 0) | (functools.reduce(jnp.maximum, values) > LEAST)
        return Results([is_awake.astype(jnp.int8) | ((load(refs[2], 0) & 2) ^ 2)], [])

    return programs.launch(
        body, [by_warp, around.ravel(), awake], count, backend=backend, block=TILE, name="wake"
    ).cells[0]


@dataclass(frozen=True)
class _WithWarps:
    """Keeps the launcher's value for each warp, which has no derivative, from the stencil."""

    stencil: Stencil

    def forward(self, arrays: list[Array]) -> Results:
        return self.stencil.forward(arrays)

    def tangent(self, arrays: list[Array], largest: Array | None, tangents: dict[int, Array]) -> Results:
        found = self.stencil.tangent(arrays, largest, tangents)
        if largest is not None:
            found.cells.append(jnp.zeros(len(arrays[-1]) * TILE // BLOCK, largest.dtype))
        return found

    def adjoint(self, arrays: list[Array], largest: Array | None, seeds: Results, places: Any) -> dict[int, Array]:
        seeds = seeds if largest is None else seeds._replace(cells=seeds.cells[:-1])
        return self.stencil.adjoint(arrays, largest, seeds, places)
