"""Solves roughly on the elements' corners: one algebraic V-cycle, down to a size that is inverted outright."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from difflow.spectral.assembly import take

_MOST_INVERTED = 1000


class Rows(NamedTuple):
    """A sparse matrix, with its rows filled up to one length: (entries, rows)."""

    columns: Any
    entries: Any

    @classmethod
    def of(cls, matrix: Any) -> "Rows":
        matrix = matrix.tocsr()
        lengths = np.diff(matrix.indptr)
        is_real = np.arange(lengths.max()) < lengths[:, None]
        columns, entries = np.zeros(is_real.shape, np.int32), np.zeros(is_real.shape)
        columns[is_real], entries[is_real] = matrix.indices, matrix.data
        return cls(columns.T, entries.T)

    def __call__(self, vector: Array) -> Array:
        return jnp.sum(self.entries * take(vector, self.columns), axis=0)


class Level(NamedTuple):
    matrix: Rows
    relaxation: Any
    down: Rows
    up: Rows


class Multigrid(NamedTuple):
    is_free: Any
    levels: tuple[Level, ...]
    inverse: Any

    @classmethod
    def of(cls, matrix: Any, is_free: np.ndarray) -> "Multigrid":
        from scipy.sparse import csr_array, diags_array

        free = diags_array(is_free.astype(float))
        size = max(abs(matrix).max(), np.finfo(float).tiny)
        matrix, levels = csr_array(free @ matrix @ free + diags_array(size * ~is_free)), []
        matrix.eliminate_zeros()
        if len(is_free) > _MOST_INVERTED:
            from pyamg import smoothed_aggregation_solver

            # Local weights need no random estimate of an eigenvalue.
            options: Any = {"smooth": ("jacobi", {"weighting": "local"}), "improve_candidates": None}
            *finer, last = smoothed_aggregation_solver(matrix, max_coarse=_MOST_INVERTED, **options).levels
            for level in finer:
                relaxation = 1.6 / np.ravel(abs(level.A.tocsr()).sum(axis=1))
                levels.append(Level(Rows.of(level.A), relaxation, Rows.of(level.R), Rows.of(level.P)))
            matrix = last.A
        strengths, modes = np.linalg.eigh(matrix.toarray())
        # With no outflow a constant has no strength, and gets no answer.
        is_kept = strengths > 1e-11 * size
        return cls(is_free, tuple(levels), (modes[:, is_kept] / strengths[is_kept]) @ modes[:, is_kept].T)

    def __call__(self, load: Array) -> Array:
        return jnp.where(self.is_free, self._cycle(self.levels, jnp.where(self.is_free, load, 0)), 0)

    def _cycle(self, levels: tuple[Level, ...], load: Array) -> Array:
        if not levels:
            return jnp.dot(self.inverse, load, precision=lax.Precision.HIGHEST)
        matrix, relaxation, down, up = levels[0]
        solution = relaxation * load
        solution += up(self._cycle(levels[1:], down(load - matrix(solution))))
        return solution + relaxation * (load - matrix(solution))
