"""Runs a kernel body as one fused Pallas kernel, a block of cells to a program, on Triton."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.kernels.body import BLOCK, Body, Results, lane_ids, stand_in
from difflow.kernels.hardware_maths import on_hardware
from difflow.kernels.soft_maximum import Partial, finish, merge

_MERGE_BLOCK = 4096

# kernel(program, ids, valid, *refs)
_Kernel = Callable[..., None]


def launch(body: Body, arrays: list[Array], size: int, *, interpret: bool) -> Results:
    shapes = jax.eval_shape(lambda ids: body(ids, stand_in, arrays), lane_ids())
    stored = [jax.tree.leaves(values) for values in shapes.cells]
    reduced = shapes.totals + ([] if shapes.largest is None else 2 * [shapes.largest])
    outputs = [jax.ShapeDtypeStruct((len(parts) * size,), parts[0].dtype) for parts in stored]
    outputs += [_per_program(size, BLOCK, shape.dtype) for shape in reduced]

    def kernel(program: Array, ids: Array, valid: Array, *refs: Any) -> None:
        def compute(ids: Array) -> Results:
            return body(ids, lambda ref, index: ref[index], list(refs[: len(arrays)]))

        cells, totals, largest = compute(ids) if interpret else on_hardware(compute, ids)
        targets = iter(refs[len(arrays) :])
        for values, target in zip(cells, targets, strict=False):
            for part, vector in enumerate(values if isinstance(values, tuple) else (values,)):
                target[ids + part * size] = vector
        partials = [jnp.sum(jnp.where(valid, values, 0)) for values in totals]
        if largest is not None:
            partials += merge(Partial(largest, valid.astype(largest.dtype)))
        for partial, target in zip(partials, targets, strict=True):
            target[program] = partial

    results = _call(kernel, arrays, outputs, size, BLOCK, interpret, body.__qualname__)
    cells, partials = results[: len(shapes.cells)], results[len(shapes.cells) :]
    totals = [jnp.sum(partial) for partial in partials[: len(shapes.totals)]]
    largest = None if shapes.largest is None else _merge_all(Partial(*partials[-2:]), interpret)
    return Results(cells, totals, largest)


def _merge_all(parts: Partial, interpret: bool) -> Array:
    """One launch for up to 131,072 cells and two beyond, where XLA would take two to four."""

    def kernel(program: Array, ids: Array, valid: Array, *refs: Any) -> None:
        scale, weight = merge(Partial(refs[0][ids], jnp.where(valid, refs[1][ids], 0)))
        refs[2][program], refs[3][program] = scale, weight

    while (size := len(parts.scale)) > 1:
        block = min(_MERGE_BLOCK, max(32, 1 << (size - 1).bit_length()))
        outputs = 2 * [_per_program(size, block, parts.scale.dtype)]
        parts = Partial(*_call(kernel, list(parts), outputs, size, block, interpret, "merge"))
    return finish(Partial(parts.scale[0], parts.weight[0]))


def _per_program(size: int, block: int, dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((-(-size // block),), dtype)


def _call(
    kernel: _Kernel,
    arrays: list[Array],
    outputs: list[Any],
    size: int,
    block: int,
    interpret: bool,
    name: str,
) -> list[Array]:
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    # JAX warns when it lowers the kernel, long after this returns, and users cannot act on it.
    warnings.filterwarnings("ignore", message="The Pallas Triton backend is deprecated")

    def program(*refs: Any) -> None:
        number = pl.program_id(0)
        lanes = number * block + jnp.arange(block, dtype=jnp.int32)
        # Lanes past the end repeat the last cell, so no load or store needs a mask.
        kernel(number, jnp.minimum(lanes, size - 1), lanes < size, *refs)

    # What a profiler calls the kernel.
    program.__name__ = program.__qualname__ = name.split(".<")[0].replace(".", "_")
    return list(
        pl.pallas_call(
            program,
            out_shape=outputs,
            grid=(-(-size // block),),
            interpret=interpret,
            compiler_params=triton.CompilerParams(num_warps=max(1, block // 256), num_stages=1),
        )(*arrays)
    )
