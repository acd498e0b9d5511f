"""What a kernel body is, whichever launcher runs it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array


class Results(NamedTuple):
    """What a body gives for its cells.

    Attributes:
        cells: values to store for each cell. A tuple of them is stored end to end in one array.
        totals: values to sum over all cells.
        largest: values whose soft maximum is wanted, or None.
    """

    cells: list[Any]
    totals: list[Array]
    largest: Array | None = None


Load = Callable[[Any, Array | int], Array]

# body(ids, load, refs): `refs` stand for flat arrays, which only `load(ref, index)` may read.
Body = Callable[[Array, Load, list[Any]], Results]
