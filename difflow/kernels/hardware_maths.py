"""Swaps a traced function's costly operations for NVIDIA's own instructions.

The library routines spend most of their time on subnormal and infinite arguments, which the guards in
`base.maths` rule out. The instructions are approximate: on a GPU, the tests hold them against XLA.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def on_hardware(function: Callable[..., Any], *arguments: Any) -> Any:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.structure(shapes).unflatten(_evaluate(traced, jax.tree.leaves(arguments)))


def _evaluate(traced: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else known[variable]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(read, equation.invars))
        result = equation.outvars[0].aval if equation.outvars else None
        if name in _CALLS:
            outputs = _evaluate(equation.params[_CALLS[name]], inputs)
        elif result is not None and name in _SWAPS and result.shape and (name, result.dtype) in _SWAPPED:
            outputs = [_SWAPS[name](*(jnp.broadcast_to(value, result.shape) for value in inputs))]
        else:
            outputs = equation.primitive.bind(*inputs, **equation.params)
            outputs = outputs if equation.primitive.multiple_results else [outputs]
        known.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _approximate(instruction: str, x: Array) -> Array:
    from jax.experimental.pallas import triton

    bits, register = (32, "f") if x.dtype == jnp.float32 else (64, "d")
    return triton.elementwise_inline_asm(
        f"{instruction}.approx.ftz.f{bits} $0, $1;",
        args=[x],
        constraints=f"={register},{register}",
        pack=1,
        result_shape_dtypes=[jax.ShapeDtypeStruct(x.shape, x.dtype)],
    )[0]


def _divide(a: Array, b: Array) -> Array:
    inverse = _approximate("rcp", b)
    if b.dtype == jnp.float64:
        # The instruction gives 20 bits; one step of third order gives the rest.
        error = 1 - b * inverse
        inverse = inverse + inverse * (error + error * error)
    return a * inverse


def _rsqrt(x: Array) -> Array:
    root = _approximate("rsqrt", x)
    if x.dtype == jnp.float64:
        error = 1 - (x * root) * root
        root = root + (root * error) * (0.5 + 0.375 * error)
    return root


_SWAPS: dict[str, Callable[..., Array]] = {
    "div": _divide,
    # Triton subtracts from zero, which is an instruction. A product with -1 becomes a sign on the next one.
    "neg": lambda x: x * -1.0,
    "rsqrt": _rsqrt,
    "log": lambda x: math.log(2) * _approximate("lg2", x),
    "exp": lambda x: _approximate("ex2", x * (1 / math.log(2))),
}
_SWAPPED = {(name, jnp.dtype("float32")) for name in _SWAPS} | {
    (name, jnp.dtype("float64")) for name in ("div", "rsqrt")
}
