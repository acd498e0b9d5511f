"""The largest of many positive numbers, made smooth: their 256-norm.

It is never below the true maximum and at most 6.5 % above it on ten million equal numbers. A true
maximum has no derivative where cells tie, as they do in still water and in any symmetric case.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_SQUARINGS = 8
_POWER = 2**_SQUARINGS
LEAST = 1e-30


class Partial(NamedTuple):
    """Stands for `weight` numbers of size `scale`, which keeps the powers from overflowing."""

    scale: Array
    weight: Array


def rescaled(part: Partial, scale: Array) -> Partial:
    """To a scale that is no less than its own."""
    scale = jnp.maximum(scale, LEAST)
    return Partial(scale, part.weight * _power(part.scale * (1 / scale)))


def joined(first: Partial, second: Partial) -> Partial:
    scale = jnp.maximum(first.scale, second.scale)
    first, second = rescaled(first, scale), rescaled(second, scale)
    return Partial(first.scale, first.weight + second.weight)


def soft_maximum(values: Array) -> Array:
    scale, weights = rescaled(Partial(values, jnp.ones_like(values)), lax.stop_gradient(jnp.max(values)))
    return _finish(Partial(scale, jnp.sum(weights)))


def soft_maximum_of(parts: Partial) -> Array:
    """In one pass, and so one launch. It is not for differentiating."""
    zero = jnp.zeros((), parts.scale.dtype)
    return _finish(lax.reduce(parts, Partial(zero, zero), joined, (0,)))


def _finish(whole: Partial) -> Array:
    return whole.scale * jnp.maximum(whole.weight, 0.5) ** (1 / _POWER)


def influence(values: Array, result: Array) -> Array:
    """The derivative of the soft maximum `result` by each of its `values`."""
    return lax.integer_pow(values * (1 / result), _POWER - 1)


def _power(ratio: Array) -> Array:
    for _ in range(_SQUARINGS):
        ratio = ratio * ratio
    return ratio
