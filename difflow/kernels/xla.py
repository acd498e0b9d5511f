"""Runs a kernel body on all cells at once, as ordinary array operations."""

import jax.numpy as jnp
from jax import Array

from difflow.kernels.body import Body, Results
from difflow.kernels.soft_maximum import soft_maximum


def launch(body: Body, arrays: list[Array], size: int) -> Results:
    ids = jnp.arange(size, dtype=jnp.int32)

    def load(array: Array, index: Array | int) -> Array:
        if index is ids:
            return array[:size]
        return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    cells, totals, largest = body(ids, load, arrays)
    return Results(
        [jnp.concatenate(values) if isinstance(values, tuple) else values for values in cells],
        [jnp.sum(values) for values in totals],
        None if largest is None else soft_maximum(largest),
    )
