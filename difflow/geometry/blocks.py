"""The cells of a grid that a user picks by index, and the values meant for them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import as_leaf
from difflow.base.errors import InputError
from difflow.geometry.grid import Grid


def checked_index(grid: Grid, at: Any) -> Any:
    """JAX would clip an index that is off the grid, and say nothing."""
    index = tuple(np.asarray(part) if isinstance(part, list | Array) else part for part in np.index_exp[at])
    try:
        chosen = np.broadcast_to(False, grid.cells)[index]
    except (IndexError, TypeError) as error:
        raise InputError(f"at={at!r:.80} does not index a grid of {grid.cells} cells: {error}.") from None
    if not np.size(chosen):
        raise InputError(f"at={at!r:.80} picks no cell of the {grid.cells} there are. Count in cells, not metres.")
    # An ellipsis stands for the grid's axes alone, and not for those of a vector.
    used = sum(np.ndim(part) if np.asarray(part).dtype == bool else 1 for part in index if part is not ...)
    return sum((((slice(None),) * (len(grid.cells) - used) if part is ... else (part,)) for part in index), ())


def fitted(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    value = as_leaf(value, f"The new {name}")
    try:
        return jnp.broadcast_to(value, shape)
    except ValueError:
        raise InputError(f"The new {name} has shape {value.shape}, but the cells chosen take {shape}.") from None
