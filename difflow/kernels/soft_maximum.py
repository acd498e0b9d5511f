"""The largest of many positive numbers, made smooth: their 256-norm.

It is never below the true maximum and at most 6.5 % above it on ten million equal numbers. A true
maximum has no derivative where cells tie, as they do in still water and in any symmetric case.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_SQUARINGS = 8
_POWER = 2**_SQUARINGS


class Partial(NamedTuple):
    """Stands for `weight` numbers of size `scale`, which keeps the powers from overflowing."""

    scale: Array
    weight: Array


def merge(parts: Partial) -> Partial:
    scale = jnp.maximum(lax.stop_gradient(jnp.max(parts.scale)), 1e-30)
    return Partial(scale, jnp.sum(parts.weight * _power(parts.scale * (1 / scale))))


def finish(whole: Partial) -> Array:
    return whole.scale * jnp.maximum(whole.weight, 0.5) ** (1 / _POWER)


def soft_maximum(values: Array) -> Array:
    return finish(merge(Partial(values, jnp.ones_like(values))))


def influence(values: Array, result: Array) -> Array:
    """The derivative of the soft maximum `result` by each of its `values`."""
    return lax.integer_pow(values * (1 / result), _POWER - 1)


def _power(ratio: Array) -> Array:
    for _ in range(_SQUARINGS):
        ratio = ratio * ratio
    return ratio
