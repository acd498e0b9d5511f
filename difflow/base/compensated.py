"""Numbers held in two floats, for clocks, running totals and elevations that outgrow float32."""

from types import EllipsisType
from typing import TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import float_type
from difflow.base.types import Numbers

_Index: TypeAlias = Array | np.ndarray | np.integer | int | slice | EllipsisType | None


class Compensated(eqx.Module):
    """The number `high + low`, where `low` is what rounding took from `high`."""

    high: Array
    low: Array

    @classmethod
    def of(cls, exact: Numbers) -> "Compensated":
        return jax.tree.map(jnp.asarray, cls.on_host(exact))

    @classmethod
    def on_host(cls, exact: Numbers) -> "Compensated":
        """In NumPy, as an argument of a compiled program, which takes it to the device far sooner than `of` does."""
        exact = np.asarray(exact, np.float64)
        high = exact.astype(float_type())
        return cls(cast(Array, high), cast(Array, np.asarray(exact - high, float_type())))

    @property
    def value(self) -> Array:
        return self.high + self.low

    def exact(self) -> np.ndarray:
        return np.asarray(self.high, np.float64) + np.asarray(self.low, np.float64)

    def plus(self, term: Array) -> "Compensated":
        """Add without losing the small digits (Knuth's two-sum)."""
        term = term + self.low
        high = self.high + term
        taken = high - self.high
        return Compensated(high, (self.high - (high - taken)) + (term - taken))

    def minus(self, other: "Compensated") -> Array:
        return (self.high - other.high) + (self.low - other.low)

    def at(self, index: _Index | tuple[_Index, ...]) -> "Compensated":
        return Compensated(self.high[index], self.low[index])

    def count_until(self, moment: "Compensated") -> Array:
        """How many of these numbers are at or below `moment`, along the last axis."""
        return jnp.sum(self.minus(moment) <= 0, axis=-1, dtype=jnp.int32)
