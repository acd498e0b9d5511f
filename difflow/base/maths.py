"""Elementary functions whose derivatives are finite everywhere and cheap inside a kernel."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_TINY = 1e-24


@jax.tree_util.register_static
class Zero:
    """Known while tracing, so that its products are left out of a kernel. Compilers must keep those of 0.0."""

    __array_ufunc__ = None

    def __add__(self, other: Any) -> Any:
        return other

    def __sub__(self, other: Any) -> Any:
        return -other

    def __mul__(self, other: Any = None) -> "Zero":
        return self

    __radd__ = __rsub__ = __add__
    __rmul__ = __neg__ = __mul__


ZERO: Any = Zero()


def total(terms: Iterable[Any]) -> Any:
    """A sum with no zero at its start, which a kernel would add."""
    terms = list(terms)
    return functools.reduce(operator.add, terms) if terms else 0.0


def dot(first: Any, second: Any) -> Array:
    """Of two vectors, each a sequence of components."""
    return total(map(operator.mul, first, second))


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1/x. Its derivative reuses the quotient, where division's own rule divides again."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = reciprocal(primals[0])
    return result, -(tangents[0] * result) * result


@jax.custom_jvp
def safe_sqrt(x: Array) -> Array:
    """The square root of x >= 0, with a finite derivative at zero. NaN stays NaN."""
    return x * lax.rsqrt(x + _TINY)


@safe_sqrt.defjvp
def _safe_sqrt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse_root = lax.rsqrt(primals[0] + _TINY)
    return primals[0] * inverse_root, tangents[0] * (0.5 * inverse_root)


def safe_power(x: Array, exponent: float, floor: float) -> Array:
    """max(x, floor) ** exponent, for a positive floor."""
    return jnp.exp(exponent * jnp.log(at_least(x, floor)))


def at_least(x: Array, floor: float) -> Array:
    """max(x, floor), with no derivative at the floor itself. NaN stays NaN."""
    return jnp.where(x <= floor, floor, x)


def at_most(x: Array, ceiling: float) -> Array:
    return jnp.where(x >= ceiling, ceiling, x)


def towards(start: Array | float, end: Array | float, share: Array) -> Array:
    """That share of the way from one to the other."""
    return start + share * (end - start)


@jax.custom_jvp
def maximum(a: Array, b: Array) -> Array:
    """max(a, b). At a tie the derivative is the mean of both sides, as a central difference finds.

    `jnp.maximum` does the same, but spends two divisions on it. In a GPU's kernels both pass over a NaN.
    """
    return jnp.maximum(a, b)


@maximum.defjvp
def _maximum_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    a, b = primals
    result = jnp.maximum(a, b)
    one = jnp.ones_like(result)
    share = jnp.where(a > b, one, jnp.where(a < b, 0 * one, 0.5 * one))
    return result, share * tangents[0] + (1 - share) * tangents[1]


def minimum(a: Array, b: Array) -> Array:
    return -maximum(-a, -b)


def magnitude(x: Array) -> Array:
    """|x|, with no derivative at zero. `jnp.abs` takes that of the positive side."""
    return maximum(x, -x)


def positive_part(x: Array) -> Array:
    """max(x, 0), with half the derivative at zero."""
    return maximum(x, jnp.zeros_like(x))


@jax.custom_jvp
def above_zero(x: Array) -> Array:
    """As `at_least(x, 0)`, in one instruction, which in a GPU's kernels passes over a NaN."""
    return jnp.maximum(x, jnp.zeros_like(x))


above_zero.defjvp(lambda x, change: (above_zero(x[0]), jnp.where(x[0] > 0, change[0], 0)))


def ramp(x: Array, start: float, end: float) -> Array:
    """0 up to `start` and 1 from `end` on, with no corner at either."""
    share = 1 - above_zero(1 - above_zero((x - start) * (1 / (end - start))))
    return share * share * (3 - 2 * share)


def choose(condition: Array, first: Any, second: Any) -> Any:
    """`jnp.where` on each leaf of two trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
