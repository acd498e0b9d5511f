"""Preconditioned conjugate gradients, differentiated by a second solve and not through the iterations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

Operator = Callable[[Array], Array]


class Effort(NamedTuple):
    """`residual` is a share of the first."""

    iterations: Array
    residual: Array


class Solver(NamedTuple):
    tolerance: Array
    max_iterations: Array

    def solve(self, exact: Operator, fast: Operator, precondition: Operator, load: Array) -> tuple[Array, Effort]:
        """`exact` and `fast` are one symmetric operator; only the first is differentiated. A failure gives NaN."""
        return lax.custom_linear_solve(
            exact, load, lambda _, load: self._iterate(fast, precondition, load), symmetric=True, has_aux=True
        )

    def _iterate(self, multiply: Operator, precondition: Operator, load: Array) -> tuple[Array, Effort]:
        # Squares of SI values may be out of float32's range.
        scale = jnp.maximum(jnp.max(jnp.abs(load)), 1e4 * jnp.finfo(load.dtype).tiny)
        load = load / scale

        def step(loop: Any) -> Any:
            count, solution, residual, direction, product, _, first = loop
            correction = precondition(residual)
            new_product = jnp.sum(residual * correction)
            direction = correction + (new_product / product) * direction
            image = multiply(direction)
            curvature = jnp.sum(direction * image)
            length = jnp.where(curvature > 0, new_product / curvature, 0)
            residual = residual - length * image
            return (
                count + 1,
                solution + length * direction,
                residual,
                direction,
                new_product,
                jnp.sum(residual**2),
                first,
            )

        def goes_on(loop: Any) -> Array:
            return (loop[5] > self.tolerance**2 * loop[6]) & (loop[0] < self.max_iterations)

        zero, first = jnp.zeros_like(load), jnp.sum(load**2)
        start = (jnp.zeros((), jnp.int32), zero, load, zero, jnp.ones_like(first), first, first)
        count, solution, *_, last, _ = lax.while_loop(goes_on, step, start)
        left = jnp.where(first == 0, 0, jnp.sqrt(last / first))
        return jnp.where(left <= 1.001 * self.tolerance, scale * solution, jnp.nan), Effort(count, left)
