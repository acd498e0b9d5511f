"""A grid's cells as the kernels hold them: flat, and padded at the end."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import Hashed
from difflow.core.model import Domain
from difflow.geometry.interpolation import Weights, interpolation_weights
from difflow.lbm.links import Layout


class GridDomain(Domain):
    layout: Layout = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.layout.streams.size

    def adopt(self, values: Array) -> Array:
        """One number for all cells stays one number."""
        return jnp.pad(values.ravel(), (0, self.size - values.size)) if values.ndim else values

    def publish(self, values: Array) -> Array:
        grid = self.layout.grid
        return values[..., : grid._count].reshape(*values.shape[:-1], *grid.cells)

    def weights(self, points: np.ndarray) -> Weights:
        return _weights(self.layout, Hashed(points))

    def sample(self, values: Array, points: np.ndarray) -> Array:
        weights = self.weights(points)
        if values.dtype == bool:
            return (values[weights.cells] & (weights.weights != 0)).any(axis=1)
        return weighted(values[weights.cells], weights)

    def nearest(self, allowed: Array, points: np.ndarray) -> Array:
        weights = self.weights(points)
        return jnp.asarray(weights.cells[np.arange(len(points)), weights.weights.argmax(axis=1)])

    def user_number(self, cell: Array) -> Array:
        return cell.astype(jnp.int32)


def weighted(values: Array, weights: Weights) -> Array:
    return jnp.sum(values * weights.weights.astype(values.dtype), axis=1)


@functools.lru_cache(maxsize=16)
def _weights(layout: Layout, points: Hashed) -> Weights:
    found = interpolation_weights(layout.grid, points.array, layout.solid if layout.bodies else None)
    # JAX remembers what an array became, so a kept one must not depend on the precision.
    return found._replace(cells=found.cells.astype(np.int32))
