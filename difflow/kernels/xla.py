"""Runs a kernel body on all cells at once, as ordinary array operations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.base.arrays import float_type
from difflow.kernels.backend import default_device
from difflow.kernels.body import Body, Placed, Results, check_addresses
from difflow.kernels.plain_maths import with_plain_maths
from difflow.kernels.soft_maximum import soft_maximum

# Fewer cells run for less long than the longer code takes to compile.
_FEWEST_FOR_PLAIN_MATHS = 2000


def launch(body: Body, arrays: list[Array], size: int, onto: Array | None = None) -> Results:
    check_addresses(arrays)
    ids = jnp.arange(size, dtype=jnp.int32)

    def load(array: Array, index: Any) -> Any:
        if isinstance(index, tuple):
            # Or else each of the loops that use them may gather them all again.
            return in_one_pass(tuple(load(array, part) for part in index))
        if index is ids:
            return array[:size]
        return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    run, addresses = functools.partial(body, ids, load, arrays), None
    results = with_plain_maths(run) if size >= _FEWEST_FOR_PLAIN_MATHS and _is_on_cpu() else run()
    if results.cells and isinstance(first := results.cells[0], Placed):
        results.cells[0], addresses = first.values, jnp.concatenate(first.addresses)
    alarm = results.largest is not None and results.largest.dtype == bool
    if results.largest is not None and alarm:
        results = results._replace(largest=results.largest.astype(float_type()))
    cells, totals, largest = in_one_pass(results)
    cells = [jnp.concatenate(values) if isinstance(values, tuple) else values for values in cells]
    if addresses is not None:
        target = (lax.empty(cells[0].shape, cells[0].dtype) if onto is None else onto).at[addresses]
        cells[0] = target.set(cells[0], mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    largest = None if largest is None else jnp.max(largest) if alarm else soft_maximum(largest)
    return Results(cells, [jnp.sum(values) for values in totals], largest)


def _is_on_cpu() -> bool:
    return default_device().platform == "cpu"


def in_one_pass(results: Any) -> Any:
    """The same values, computed in one loop.

    On a CPU, XLA gives each output a loop of its own that repeats all they share, which slowed the
    adjoint 7 to 70 times. A reduction is the one loop with several outputs, so each is summed from halves.
    """
    leaves, structure = jax.tree.flatten(results)
    if len(leaves) < 2 or not _is_on_cpu():
        return results
    halves = [jnp.broadcast_to(0.5 * leaf.astype(float_type())[:, None], (len(leaf), 2)) for leaf in leaves]
    sums = lax.reduce(halves, len(leaves) * [jnp.zeros((), float_type())], lambda a, b: list(map(lax.add, a, b)), (1,))
    return structure.unflatten([values.astype(leaf.dtype) for values, leaf in zip(sums, leaves, strict=True)])
