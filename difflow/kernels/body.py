"""What a kernel body is, whichever launcher runs it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.errors import InputError

# The cells of one warp on a GPU, whose sums need no barrier.
BLOCK = 32
# The cells that rest or wake together.
TILE = 128
_MOST_ADDRESSES = 2**31 - 1


class Placed(NamedTuple):
    """Values to store at addresses of the body's choosing."""

    values: tuple[Array, ...]
    addresses: tuple[Array, ...]


class Results(NamedTuple):
    """What a body gives for its cells.

    Attributes:
        cells: values to store for each cell. A tuple of them is stored end to end in one array.
            The first may be `Placed`: into the launch's `onto` if there is one, or else filling a new array.
        totals: values to sum over all cells.
        largest: values whose soft maximum is wanted, or None. Of booleans, it is whether any is true, as a float.
    """

    cells: list[Any]
    totals: list[Array]
    largest: Array | None = None


# A tuple of indices gives a tuple of values.
Load = Callable[[Any, Any], Any]

# body(ids, load, refs): `refs` stand for flat arrays, which only `load(ref, index)` may read.
Body = Callable[[Array, Load, list[Any]], Results]


def check_addresses(arrays: list[Any]) -> None:
    """They are int32, and would wrap round in silence."""
    if (longest := max((array.size for array in arrays), default=0)) > _MOST_ADDRESSES:
        raise InputError(
            f"This run needs an array of {longest:,} values, over the limit of {_MOST_ADDRESSES:,} on each device. "
            "Use fewer cells, or more devices."
        )


def lane_ids() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((BLOCK,), jnp.int32)


def stand_in(array: Array, index: Any) -> Any:
    """A `load` that reads nothing, for finding the shapes of a body's results."""
    return jax.tree.map(lambda part: jnp.zeros(jnp.shape(part), array.dtype), index)
