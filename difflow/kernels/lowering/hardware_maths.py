"""Swaps a traced function's costly operations for NVIDIA's own instructions, and fuses products into sums.

The library routines spend most of their time on subnormal and infinite arguments, which the guards in
`base.maths` rule out. The instructions are approximate: on a GPU, the tests hold them against XLA.
"""

import collections
import functools
import math
from collections.abc import Callable

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jaxtyping import PyTree

from difflow.kernels.lowering.rewriting import Read, Replace, result_of, rewritten

# inline(text, constraints, *operands) is a launcher's way to write instructions.
Inline = Callable[..., Array]


# Instructions in a traced function, for the launchers that write their own code.
instructions = core.Primitive("instructions")
instructions.def_abstract_eval(lambda x, *_, **__: jax.core.ShapedArray(x.shape, x.dtype))


def as_instructions(text: str, constraints: str, *operands: Array) -> Array:
    return instructions.bind(*operands, text=text, constraints=constraints)


def swap_for(name: str, dtype: np.dtype, is_exact: bool) -> Callable[..., Array] | None:
    """An operation as `instructions`. If it `is_exact`, it must also be right for zero and for infinity."""
    if name == "sqrt" and dtype == jnp.float32:
        return functools.partial(_approximate, as_instructions, name)
    if name == "neg" or name not in _SWAPS or not _has_swap(name, dtype) or (is_exact and dtype != jnp.float32):
        return None
    if is_exact and name == "div":
        return functools.partial(_instructions, as_instructions, "div.full.ftz.F $0, $1, $2;")
    return functools.partial(_SWAPS[name], as_instructions)


def _has_swap(name: str, dtype: np.dtype) -> bool:
    return dtype == jnp.float32 or (dtype == jnp.float64 and name not in ("log", "exp"))


def on_hardware(inline: Inline, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Only values with an entry for each lane are touched, and nothing within a loop."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves = jax.tree.leaves(arguments)
    rank = max(map(jnp.ndim, leaves))
    flat = jax.make_jaxpr(lambda *leaves: rewritten(traced, leaves, functools.partial(_swapped, inline, rank)))(*leaves)
    return jax.tree.structure(shapes).unflatten(rewritten(flat, leaves, _fuser(inline, rank, flat.jaxpr)))


def _swapped(inline: Inline, rank: int, equation: core.JaxprEqn, read: Read) -> Array | None:
    name = equation.primitive.name
    if name not in _SWAPS or not _is_lanes_of_floats(result := result_of(equation), rank):
        return None
    if not _has_swap(name, result.dtype):
        return None
    return _SWAPS[name](inline, *(jnp.broadcast_to(read(variable), result.shape) for variable in equation.invars))


def _fuser(inline: Inline, rank: int, jaxpr: core.Jaxpr) -> Replace:
    """Neither compiler fuses by itself. Only a product that nothing else uses is fused here, so that two which are
    equal and opposite, as the flows through a face of still water are, still cancel exactly.
    """
    uses = collections.Counter(id(v) for group in (jaxpr.outvars, *(eqn.invars for eqn in jaxpr.eqns)) for v in group)
    products = {
        id(e.outvars[0]): e.invars for e in jaxpr.eqns if e.primitive.name == "mul" and uses[id(e.outvars[0])] == 1
    }

    def fused(equation: core.JaxprEqn, read: Read) -> Array | None:
        name = equation.primitive.name
        if name not in ("add", "add_any", "sub") or not _is_lanes_of_floats(result := result_of(equation), rank):
            return None
        for side in (1, 0):
            if factors := products.get(id(equation.invars[side])):
                given = (*factors, equation.invars[1 - side])
                operands = [jnp.broadcast_to(jnp.asarray(read(v), result.dtype), result.shape) for v in given]
                text = "fma.rn.F $0, $1, $2, $3;" if name != "sub" else _MINUS_PRODUCT if side else _PRODUCT_MINUS
                return _instructions(inline, text, *operands)
        return None

    return fused


def _is_lanes_of_floats(result: jax.core.ShapedArray, rank: int) -> bool:
    return result.ndim == rank and result.dtype in (jnp.float32, jnp.float64)


def _instructions(inline: Inline, text: str, *operands: Array) -> Array:
    kind, register = ("f32", "f") if operands[0].dtype == jnp.float32 else ("f64", "d")
    return inline(text.replace("F", kind), "=" + ",".join((1 + len(operands)) * register), *operands)


def _approximate(inline: Inline, instruction: str, x: Array) -> Array:
    return _instructions(inline, f"{instruction}.approx.ftz.F $0, $1;", x)


def _divide(inline: Inline, a: Array, b: Array) -> Array:
    inverse = _approximate(inline, "rcp", b)
    if b.dtype == jnp.float64:
        # The instruction gives 20 bits; one step of third order gives the rest.
        error = 1 - b * inverse
        inverse = inverse + inverse * (error + error * error)
    return a * inverse


def _rsqrt(inline: Inline, x: Array) -> Array:
    root = _approximate(inline, "rsqrt", x)
    if x.dtype == jnp.float64:
        error = 1 - (x * root) * root
        root = root + (root * error) * (0.5 + 0.375 * error)
    return root


_MINUS_PRODUCT = "{ .reg .F t; neg.F t, $1; fma.rn.F $0, t, $2, $3; }"
_PRODUCT_MINUS = "{ .reg .F t; neg.F t, $3; fma.rn.F $0, $1, $2, t; }"
_SWAPS: dict[str, Callable[..., Array]] = {
    "div": _divide,
    # Triton subtracts from zero, which is an instruction. This becomes a sign on the next one.
    "neg": lambda inline, x: _instructions(inline, "neg.F $0, $1;", x),
    "rsqrt": _rsqrt,
    "log": lambda inline, x: math.log(2) * _approximate(inline, "lg2", x),
    "exp": lambda inline, x: _approximate(inline, "ex2", x * (1 / math.log(2))),
}
