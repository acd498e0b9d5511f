"""Elementary functions from sums, products and bits, for kernels that can call no library.

They are good to a few units of rounding, and NaN stays NaN. Subnormal numbers count as zero.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# In parts, of which all but the last are exact in a product with a small whole number.
_LOG_OF_2 = (0.693359375, -2.121944400546905827679e-4)
_HALF_PI = (1.5703125, 4.837512969970703125e-4, 7.549533620476723e-8, 2.563344151594519e-12)
# The lengths of the series, by the bytes of a float.
_ODD_TERMS, _TERMS = {4: 5, 8: 11}, {4: 8, 8: 14}


def logarithm(x: Array) -> Array:
    """Of a positive, finite number. Of a mantissa m near 1 it is 2 artanh((m - 1) / (m + 1))."""
    digits = np.finfo(x.dtype).nmant
    exponent = (_bits(x) - _bits(jnp.full_like(x, 0.5**0.5))) >> digits
    mantissa, exponent = _from_bits(_bits(x) - (exponent << digits), x), exponent.astype(jnp.int32).astype(x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    rest = ratio * _series(ratio * ratio, [2 / (2 * n + 1) for n in range(_ODD_TERMS[x.itemsize])])
    return jnp.where(x > 0, (rest + exponent * _LOG_OF_2[1]) + exponent * _LOG_OF_2[0], jnp.nan)


def exponential(x: Array) -> Array:
    """It stays among the normal numbers."""
    limits = np.finfo(x.dtype)
    least, most = limits.minexp * math.log(2), (limits.maxexp - 0.51) * math.log(2)
    x = jnp.where(x < least, least, jnp.where(x > most, most, x))
    exponent = jnp.floor(x * (1 / math.log(2)) + 0.5)
    rest = (x - exponent * _LOG_OF_2[0]) - exponent * _LOG_OF_2[1]
    scale = _from_bits((exponent.astype(jnp.int32).astype(_bits(x).dtype) + (limits.maxexp - 1)) << limits.nmant, x)
    return scale * _series(rest, [1 / math.factorial(n) for n in range(_TERMS[x.itemsize])])


def integer_power(x: Array, exponent: int) -> Array:
    if exponent < 2:
        return x if exponent == 1 else jnp.ones_like(x) if exponent == 0 else 1 / integer_power(x, -exponent)
    half = integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _log(x: Array) -> Array:
    return jnp.where(jnp.abs(x) < np.finfo(x.dtype).tiny, -jnp.inf, jnp.where(x == jnp.inf, x, logarithm(x)))


def _exp(x: Array) -> Array:
    least, most = (math.log(limit) for limit in (np.finfo(x.dtype).tiny, np.finfo(x.dtype).max / 2))
    return jnp.where(x < least, 0, jnp.where(x > most, jnp.inf, exponential(x)))


def _log1p(x: Array) -> Array:
    """The quotient undoes the rounding of the sum (Goldberg, 1991)."""
    rounded = 1 + x
    return jnp.where((rounded == 1) | (x == jnp.inf), x, _log(rounded) * (x / (rounded - 1)))


def _expm1(x: Array) -> Array:
    series = x * _series(x, [1 / math.factorial(n + 1) for n in range(_TERMS[x.itemsize] + 1)])
    return jnp.where(jnp.abs(x) < 0.5, series, jnp.exp(x) - 1)


def _tanh(x: Array) -> Array:
    change = _expm1(-2 * jnp.abs(x))
    return jnp.where(x < 0, change, -change) / (2 + change)


def _pow(x: Array, y: Array) -> Array:
    size, half = _exp(y * _log(jnp.abs(x))), 0.5 * y
    of_negative = jnp.where(jnp.floor(y) != y, jnp.nan, jnp.where(jnp.floor(half) != half, -size, size))
    return jnp.where((y == 0) | (x == 1), 1, jnp.where(x < 0, of_negative, size))


def _sine(x: Array, quarter_turns: int) -> Array:
    """Of x plus so many right angles."""
    turns, rest = jnp.floor(x * (2 / math.pi) + 0.5), x
    for part in _HALF_PI:
        rest = rest - turns * part
    # Where rounding has left no digit of the angle, the result must still be bounded.
    rest = jnp.where(jnp.abs(rest) > 1, 0 * rest, rest)
    quadrant, terms = turns - 4 * jnp.floor(0.25 * (turns + quarter_turns)) + quarter_turns, _TERMS[x.itemsize] // 2 + 2
    odd, even = (
        _series(rest * rest, [(-1) ** n / math.factorial(2 * n + first) for n in range(terms)]) for first in (1, 0)
    )
    found = jnp.where((quadrant == 1) | (quadrant == 3), even, rest * odd)
    return jnp.where(quadrant >= 2, -found, found)


def _series(x: Array, factors: list[float]) -> Array | float:
    return factors[0] if len(factors) == 1 else factors[0] + x * _series(x, factors[1:])


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"int{8 * x.itemsize}")


def _from_bits(bits: Array, like: Array) -> Array:
    return lax.bitcast_convert_type(bits, like.dtype)


_ON_NUMBERS: dict[str, Callable[..., Array]] = {
    "square": lambda x: x * x,
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
}
# By the names of JAX's operations.
ON_INTEGERS = _ON_NUMBERS | {
    "neg": lambda x: 0 - x,
    "not": lambda x: x ^ np.invert(np.zeros((), x.dtype)),
    "abs": lambda x: jnp.maximum(x, -x),
}
ON_FLOATS = _ON_NUMBERS | {
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    **{"log": _log, "exp": _exp, "log1p": _log1p, "expm1": _expm1, "tanh": _tanh, "pow": _pow},
}
# Shorter forms, for the arguments that the guards of `base.maths` allow.
GUARDED: dict[str, Callable[..., Array]] = {"log": logarithm, "exp": exponential}
