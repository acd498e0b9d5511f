"""The slope of the valley that leads to an outlet."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from difflow.shallow_water.domain import MeshDomain, Rim

# The ground is read in so many bands of distance from so many of the boundary's faces.
_BANDS, _FACES = 24, 32
# A slope is clear if it is so many times its standard error, and within this factor of that over half the way.
_CLEAR, _ALIKE = 4.0, 2.0
_LEVEL = 1e-6


def valley_slope(domain: MeshDomain, rim: Rim, floor: Array) -> Array:
    """That of the lowest ground over the nearer half of the mesh, or zero if it has no clear fall."""
    (x, y), cells = domain.centroids, rim.cells[np.linspace(0, len(rim.cells) - 1, _FACES).round().astype(int)]

    def nearer(squares: Array, cell: Array) -> tuple[Array, None]:
        return jnp.minimum(squares, (x - x[cell]) ** 2 + (y - y[cell]) ** 2), None

    is_own = domain.once(jnp.ones_like(x)) > 0
    distances = jnp.sqrt(jnp.where(is_own, lax.scan(nearer, jnp.full_like(x, jnp.inf), cells)[0], 0))
    span = jnp.maximum(0.5 * distances.max(), 4.5 * jnp.sqrt(domain.areas[cells]).mean())
    bands = jnp.where(is_own, jnp.minimum(distances * (_BANDS / span), _BANDS), _BANDS).astype(jnp.int32)
    # Of equally low cells in a band, the nearest.
    heights = lax.stop_gradient(floor)
    is_lowest = heights == jax.ops.segment_min(heights, bands, _BANDS + 1)[bands]
    chosen = jax.vmap(lambda band: jnp.argmin(jnp.where(is_lowest & (bands == band), distances, jnp.inf)))
    lowest = chosen(numbers := jnp.arange(_BANDS, dtype=jnp.int32))
    line, is_found = (distances[lowest], floor[lowest]), bands[lowest] == numbers
    (slope, error), (near, _) = _fitted(*line, is_found), _fitted(*line, is_found & (numbers < _BANDS // 2))
    is_clear = (slope > _LEVEL + _CLEAR * error) & (near < _ALIKE * slope) & (slope < _ALIKE * near)
    return jnp.where(is_clear, slope, 0)


def _fitted(x: Array, z: Array, counts: Array) -> tuple[Array, Array]:
    """The slope of a line by least squares, and its standard error."""
    x, z = (jnp.where(counts, part - jnp.sum(part * counts) / counts.sum(), 0) for part in (x, z))
    spread = jnp.sum(x * x) + 1e-12
    slope = jnp.sum(x * z) / spread
    return slope, lax.stop_gradient(
        jnp.sqrt(jnp.sum((z - slope * x) ** 2) / (spread * jnp.maximum(counts.sum() - 2, 1)))
    )
