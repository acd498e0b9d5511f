"""The native kernels' own elementary functions, against NumPy in extended precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from difflow.kernels.backend import choose_backend
from difflow.kernels.lowering.one_cell import entry_by_entry
from difflow.kernels.stencil.map_cells import map_cells

RANDOM = np.random.default_rng(0)
POSITIVE = np.concatenate(
    [10 ** RANDOM.uniform(-36, 36, 5000), 1 + RANDOM.normal(0, 0.01, 500), 2.0 ** np.arange(-9, 9)]
)
SMALL = np.concatenate(
    [RANDOM.uniform(-0.9, 3, 3000), 10 ** RANDOM.uniform(-20, 0, 500), -(10 ** RANDOM.uniform(-20, -1, 500))]
)
EDGES = np.array([0, np.inf, -np.inf, np.nan, -1, 1, -3])
# With each, the units of rounding that it may be off by; a GPU's own instructions lose some for each digit of a power.
CASES = {
    "division": (lambda x: 3 / x, lambda x: 3 / x, np.concatenate([POSITIVE, -POSITIVE]), 3),
    "root": (jnp.sqrt, np.sqrt, POSITIVE, 2),
    "inverse root": (jax.lax.rsqrt, lambda x: 1 / np.sqrt(x), POSITIVE, 3),
    "log": (jnp.log, np.log, POSITIVE, 3),
    "exp": (jnp.exp, np.exp, np.concatenate([RANDOM.uniform(-5, 5, 5000), [1e-9, -1e4, 1e4]]), 6),
    "log1p": (jnp.log1p, np.log1p, SMALL, 4),
    "expm1": (jnp.expm1, np.expm1, SMALL, 6),
    "tanh": (jnp.tanh, np.tanh, np.append(SMALL, [50, -1e9]), 6),
    "sin": (jnp.sin, np.sin, np.append(SMALL, RANDOM.uniform(-3000, 3000, 3000)), 3),
    "cos": (jnp.cos, np.cos, np.append(SMALL, RANDOM.uniform(-3000, 3000, 3000)), 3),
    "power": (lambda x: x**1.5, lambda x: x**1.5, 10 ** RANDOM.uniform(-2, 2, 3000), 12),
    "odd power": (lambda x: jnp.power(x, 3 + 0 * jnp.sign(x)), lambda x: x**3, RANDOM.uniform(-3, -0.1, 300), 12),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_within_a_few_units_of_rounding(name, dtype):
    function, exact, values, units = CASES[name]
    values = np.append(values, EDGES[-np.inf != EDGES] if name == "power" else EDGES).astype(dtype)

    def as_a_term(x):
        return entry_by_entry(lambda given: [function(given[0])], [x], [()])[0], None, None

    with jax.enable_x64(dtype == "float64"), np.errstate(all="ignore"):
        found = map_cells(as_a_term, values, size=len(values), backend=choose_backend("native", "reverse"))[0]
        expected, rounding = exact(values.astype(np.longdouble)).astype(dtype), np.finfo(dtype).eps
    assert_allclose(found, expected, rtol=units * rounding, atol=2 * rounding * (name in ("log", "sin", "cos")))
