"""Runs a kernel body as one fused Pallas kernel, a block of cells to a program, on Triton."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.kernels.body import Body, Placed, Results, lane_ids, stand_in
from difflow.kernels.hardware_maths import on_hardware
from difflow.kernels.soft_maximum import Partial, finish, merge

_MERGE_BLOCK = 4096

# kernel(program, ids, valid, *refs)
_Kernel = Callable[..., None]


def launch(
    body: Body, arrays: list[Array], size: int, onto: Array | None = None, *, block: int, interpret: bool
) -> Results:
    shapes = jax.eval_shape(lambda ids: body(ids, stand_in, arrays), lane_ids())
    stored = [jax.tree.leaves(values.values if isinstance(values, Placed) else values) for values in shapes.cells]
    reduced = shapes.totals + ([] if shapes.largest is None else 2 * [shapes.largest])
    outputs = [jax.ShapeDtypeStruct((len(parts) * size,), parts[0].dtype) for parts in stored]
    outputs += [_per_program(size, block, shape.dtype) for shape in reduced]
    inputs, aliases = arrays, {}
    if onto is not None:
        inputs, aliases, outputs[0] = [*arrays, onto], {len(arrays): 0}, jax.ShapeDtypeStruct(onto.shape, onto.dtype)

    def kernel(program: Array, ids: Array, valid: Array, *refs: Any) -> None:
        def compute(ids: Array) -> Results:
            return body(ids, lambda ref, index: ref[index], list(refs[: len(arrays)]))

        cells, totals, largest = compute(ids) if interpret else on_hardware(compute, ids)
        targets = iter(refs[len(inputs) :])
        for values, target in zip(cells, targets, strict=False):
            if not isinstance(values, Placed):
                parts = values if isinstance(values, tuple) else (values,)
                values = Placed(parts, tuple(ids + part * size for part in range(len(parts))))
            for vector, address in zip(*values, strict=True):
                target[address] = vector
        partials = [jnp.sum(jnp.where(valid, values, 0)) for values in totals]
        if largest is not None:
            partials += merge(Partial(largest, valid.astype(largest.dtype)))
        for partial, target in zip(partials, targets, strict=True):
            target[program] = partial

    results = _call(kernel, inputs, outputs, size, block, interpret, body.__qualname__, aliases)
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
        parts = Partial(*_call(kernel, list(parts), outputs, size, block, interpret, "merge", {}))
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
    aliases: dict[int, int],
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
            input_output_aliases=aliases,
            interpret=interpret,
            compiler_params=triton.CompilerParams(num_warps=min(block // 32, max(4, block // 256)), num_stages=1),
        )(*arrays)
    )
