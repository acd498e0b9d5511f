"""Copies values into elements, and sums what elements share. The sum only gathers, so it repeats bit for bit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


def sorted_by_sharing(numbers: np.ndarray) -> np.ndarray:
    """New numbers that put values with equally many copies together, each group in the order of its first copies."""
    _, firsts, copies = np.unique(numbers, return_index=True, return_counts=True)
    return np.argsort(np.lexsort((firsts, copies))).astype(np.int32)


class Assembly(NamedTuple):
    """`copies` has a (copies, values) table of flat places for each group of `sorted_by_sharing`."""

    numbers: Any
    copies: tuple[Any, ...]

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Assembly":
        widths, counts = np.unique(np.bincount(numbers.ravel()), return_counts=True)
        groups = np.split(np.argsort(numbers.ravel(), kind="stable"), np.cumsum(widths * counts)[:-1])
        return cls(numbers, tuple(group.reshape(count, -1).T for group, count in zip(groups, counts, strict=True)))

    def spread(self, values: Array) -> Array:
        return take(values, self.numbers)

    def add_up(self, local: Array) -> Array:
        flat = local.reshape(*local.shape[: -self.numbers.ndim], -1)
        return jnp.concatenate([take(flat, table).sum(axis=-2) for table in self.copies], axis=-1)


def take(values: Array, index: Any) -> Array:
    return values.at[..., index].get(mode="promise_in_bounds", wrap_negative_indices=False)
