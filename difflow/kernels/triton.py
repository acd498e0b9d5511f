"""Runs a kernel body as one fused Pallas kernel, a block of cells to a program, on Triton."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.arrays import float_type
from difflow.kernels.body import BLOCK, Body, Placed, Results, lane_ids, stand_in
from difflow.kernels.hardware_maths import on_hardware
from difflow.kernels.soft_maximum import Partial, finish, merge

_MERGE_BLOCK = 4096

# kernel(program, ids, valid, *refs)
_Kernel = Callable[..., None]


def launch(
    body: Body, arrays: list[Array], size: int, onto: Array | None = None, *, block: int, interpret: bool, name: str
) -> Results:
    shapes = jax.eval_shape(lambda ids: body(ids, stand_in, arrays), lane_ids())
    stored = [jax.tree.leaves(values.values if isinstance(values, Placed) else values) for values in shapes.cells]
    has_alarm = shapes.largest is not None and shapes.largest.dtype == bool
    reduced = shapes.totals + ([] if shapes.largest is None or has_alarm else 2 * [shapes.largest])
    warps = block // BLOCK
    outputs = [jax.ShapeDtypeStruct((len(parts) * size,), parts[0].dtype) for parts in stored]
    outputs += [jax.ShapeDtypeStruct((-(-size // block) * warps,), shape.dtype) for shape in reduced]
    # Outputs that start with values, by their places.
    given = {} if onto is None else {0: onto}
    if has_alarm:
        given[len(outputs)] = jnp.zeros(1, float_type())
        outputs.append(jax.ShapeDtypeStruct((1,), float_type()))
    if onto is not None:
        outputs[0] = jax.ShapeDtypeStruct(onto.shape, onto.dtype)

    def kernel(program: Array, ids: Array, valid: Array, *refs: Any) -> None:
        def compute(ids: Array) -> Results:
            return body(ids, lambda ref, index: jax.tree.map(ref.__getitem__, index), list(refs[: len(arrays)]))

        cells, totals, largest = compute(ids) if interpret else on_hardware(compute, ids)
        targets = iter(refs[len(arrays) + len(given) :])
        for values, target in zip(cells, targets, strict=False):
            if not isinstance(values, Placed):
                parts = values if isinstance(values, tuple) else (values,)
                values = Placed(parts, tuple(ids + part * size for part in range(len(parts))))
            for vector, address in zip(*values, strict=True):
                target[address] = vector
        # A sum for each warp: one across warps would hold them all at a barrier.
        partials = [jnp.where(valid, values, 0) for values in totals]
        partials = [values.sum() if warps == 1 else values.reshape(warps, BLOCK).sum(axis=1) for values in partials]
        if largest is not None and has_alarm:
            _raise_alarm(refs[-1], largest, interpret)
        elif largest is not None:
            assert warps == 1
            partials += merge(Partial(largest, valid.astype(largest.dtype)))
        for partial, target in zip(partials, targets, strict=False):
            target[program if warps == 1 else program * warps + jnp.arange(warps, dtype=jnp.int32)] = partial

    aliases = {len(arrays) + number: place for number, place in enumerate(given)}
    results = _call(kernel, [*arrays, *given.values()], outputs, size, block, interpret, name, aliases)
    cells, partials = results[: len(shapes.cells)], results[len(shapes.cells) :]
    totals = [jnp.sum(partial) for partial in partials[: len(shapes.totals)]]
    if shapes.largest is None or has_alarm:
        return Results(cells, totals, partials[-1][0] if has_alarm else None)
    return Results(cells, totals, _merge_all(Partial(*partials[-2:]), interpret))


def _raise_alarm(ref: Any, raised: Array, interpret: bool) -> None:
    """Only the cells that raise it write. Any sum, even within a warp, costs a streaming kernel 4 %."""
    from jax.experimental.pallas import triton

    if interpret:
        ref[0] = jnp.where(raised.any(), 1, ref[0])
    else:
        triton.store(ref.at[jnp.zeros(raised.shape, jnp.int32)], jnp.ones(raised.shape, ref.dtype), mask=raised)


def _merge_all(parts: Partial, interpret: bool) -> Array:
    """One launch for up to 131,072 cells and two beyond, where XLA would take two to four."""

    def kernel(program: Array, ids: Array, valid: Array, *refs: Any) -> None:
        scale, weight = merge(Partial(refs[0][ids], jnp.where(valid, refs[1][ids], 0)))
        refs[2][program], refs[3][program] = scale, weight

    while (size := len(parts.scale)) > 1:
        block = min(_MERGE_BLOCK, max(32, 1 << (size - 1).bit_length()))
        outputs = 2 * [jax.ShapeDtypeStruct((-(-size // block),), parts.scale.dtype)]
        parts = Partial(*_call(kernel, list(parts), outputs, size, block, interpret, "merge", {}))
    return finish(Partial(parts.scale[0], parts.weight[0]))


def _call(
    kernel: _Kernel,
    arrays: list[Array],
    outputs: list[Any],
    size: int,
    block: int,
    interpret: bool,
    name: str,
    aliases: dict[int, int],
) -> list[Array]:
    from jax.experimental import pallas as pl

    def program(*refs: Any) -> None:
        number = pl.program_id(0)
        lanes = number * block + jnp.arange(block, dtype=jnp.int32)
        # Lanes past the end repeat the last cell, so no load or store needs a mask.
        kernel(number, jnp.minimum(lanes, size - 1), lanes < size, *refs)

    warps = min(block // 32, max(4, block // 256))
    return pallas_call(program, arrays, outputs, -(-size // block), warps, interpret, name, aliases)


def pallas_call(
    program: _Kernel,
    arrays: list[Array],
    outputs: list[Any],
    programs: int,
    warps: int,
    interpret: bool,
    name: str,
    aliases: dict[int, int],
) -> list[Array]:
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    # JAX warns when it lowers the kernel, long after this returns, and users cannot act on it.
    warnings.filterwarnings("ignore", message="The Pallas Triton backend is deprecated")
    program.__name__ = program.__qualname__ = name.replace(".", "_")
    return list(
        pl.pallas_call(
            program,
            out_shape=outputs,
            grid=(programs,),
            input_output_aliases=aliases,
            interpret=interpret,
            compiler_params=triton.CompilerParams(num_warps=warps, num_stages=1),
        )(*arrays)
    )
