"""Swaps a traced function's costly operations for NVIDIA's own instructions.

The library routines spend most of their time on subnormal and infinite arguments, which the guards in
`base.maths` rule out. The instructions are approximate: on a GPU, the tests hold them against XLA.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}

# inline(text, constraints, x) is a launcher's way to write one instruction.
Inline = Callable[[str, str, Array], Array]


def swap_for(name: str, dtype: Any, inline: Inline) -> Callable[..., Array] | None:
    is_swapped = name in _SWAPS and (dtype == jnp.float32 or (dtype == jnp.float64 and name in ("div", "rsqrt")))
    return functools.partial(_SWAPS[name], functools.partial(_approximate, inline)) if is_swapped else None


def on_hardware(inline: Inline, function: Callable[..., Any], *arguments: Any) -> Any:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.structure(shapes).unflatten(_evaluate(inline, traced, jax.tree.leaves(arguments)))


def _evaluate(inline: Inline, traced: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else known[variable]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(read, equation.invars))
        result = equation.outvars[0].aval if equation.outvars else None
        if name in CALLS:
            outputs = _evaluate(inline, equation.params[CALLS[name]], inputs)
        elif result is not None and result.shape and (swap := swap_for(name, result.dtype, inline)):
            outputs = [swap(*(jnp.broadcast_to(value, result.shape) for value in inputs))]
        else:
            outputs = equation.primitive.bind(*inputs, **equation.params)
            outputs = outputs if equation.primitive.multiple_results else [outputs]
        known.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _approximate(inline: Inline, instruction: str, x: Array) -> Array:
    bits, register = (32, "f") if x.dtype == jnp.float32 else (64, "d")
    return inline(f"{instruction}.approx.ftz.f{bits} $0, $1;", f"={register},{register}", x)


def _divide(approximate: Any, a: Array, b: Array) -> Array:
    inverse = approximate("rcp", b)
    if b.dtype == jnp.float64:
        # The instruction gives 20 bits; one step of third order gives the rest.
        error = 1 - b * inverse
        inverse = inverse + inverse * (error + error * error)
    return a * inverse


def _rsqrt(approximate: Any, x: Array) -> Array:
    root = approximate("rsqrt", x)
    if x.dtype == jnp.float64:
        error = 1 - (x * root) * root
        root = root + (root * error) * (0.5 + 0.375 * error)
    return root


_SWAPS: dict[str, Callable[..., Array]] = {
    "div": _divide,
    # Triton subtracts from zero, which is an instruction. A product with -1 becomes a sign on the next one.
    "neg": lambda _, x: x * -1.0,
    "rsqrt": _rsqrt,
    "log": lambda approximate, x: math.log(2) * approximate("lg2", x),
    "exp": lambda approximate, x: approximate("ex2", x * (1 / math.log(2))),
}
