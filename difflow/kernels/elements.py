"""Runs a function of whole elements as one Pallas kernel, a few elements to a program, on Triton."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.kernels.triton import pallas_call

# Points to a program, and to a warp.
_POINTS, _WARP_POINTS = 2048, 256


def contract(matrix: Array, values: Array, axis: int, dimensions: int) -> Array:
    """`polynomials.along` without a matrix product, which Triton has only from 16 rows up."""
    rows = matrix.reshape((1,) * axis + matrix.shape + (1,) * (dimensions - axis))
    return jnp.sum(rows * jnp.expand_dims(values, axis), axis=axis + 1)


def map_elements(
    function: Callable[..., Array], matrix: Array, arrays: Sequence[Array], *, interpret: bool, name: str
) -> Array:
    """`function((matrix, its transpose), *arrays)`, for an (n, n) matrix and arrays of shape (n, n[, n], elements).

    Triton's blocks are powers of two. Places past an element's last node repeat it, and the matrix is zero there.
    """
    from jax.experimental import pallas as pl

    *sides, count = shape = arrays[0].shape
    width = pl.next_power_of_2(sides[0])
    together = max(1, _POINTS // width ** len(sides))
    block = (*len(sides) * [width], together)

    def kernel(matrix: Any, *refs: Any) -> None:
        index = jnp.zeros(block, jnp.int32)
        for axis, size in enumerate(shape):
            first = pl.program_id(0) * together if axis == len(sides) else 0
            index = index * size + jnp.minimum(first + lax.broadcasted_iota(jnp.int32, block, axis), size - 1)
        square = [lax.broadcasted_iota(jnp.int32, (width, width), axis) for axis in (0, 1)]
        row, column = (jnp.minimum(side, sides[0] - 1) for side in square)
        rows, columns = (
            jnp.where(square[1] < sides[0], matrix[place], 0)
            for place in (row * sides[0] + column, column * sides[0] + row)
        )
        refs[-1][index] = function((rows, columns), *(ref[index] for ref in refs[:-1]))

    warps = min(16, max(1, together * width ** len(sides) // _WARP_POINTS))
    result = jax.ShapeDtypeStruct((arrays[0].size,), arrays[0].dtype)
    flat = [array.ravel() for array in (matrix, *arrays)]
    return pallas_call(kernel, flat, [result], -(-count // together), warps, interpret, name, {})[0].reshape(shape)
