"""Makes a kernel body into a GPU program, for either launcher: what is stored where, and how sums are taken."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.base.arrays import float_type
from difflow.kernels import mosaic, triton
from difflow.kernels.backend import Backend
from difflow.kernels.body import BLOCK, TILE, Body, Placed, Results, lane_ids, stand_in
from difflow.kernels.soft_maximum import LEAST, Partial, joined, rescaled, soft_maximum_of


class Lanes(Protocol):
    """What a launcher gives a program. Its values have an entry for each lane, and only `call` computes with them."""

    program: Any
    lane: Any

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any: ...

    def load(self, ref: Any, index: Any) -> Any:
        """Within `call`."""

    def store(self, ref: Any, index: Any, values: Any) -> None: ...

    def mark(self, ref: Any, where: Any) -> None:
        """Set the ref's one entry to 1, from those lanes alone."""

    def over_warp(self, operation: str, values: Any) -> Any:
        """The "sum" or "max" over each 32 lanes, in all of them. One across warps would hold them at a barrier."""

    def loop(self, count: int, function: Callable[[Any, Any], Any], carried: Any) -> Any: ...

    def branch(self, flags: Any, if_set: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """By this program's entry in a ref."""


class Shortcut(NamedTuple):
    """A cheaper body with the same results, for each TILE of cells that is not `awake`."""

    body: Body
    awake: Array


def launch(
    body: Body,
    arrays: list[Array],
    size: int,
    onto: Array | None = None,
    *,
    backend: Backend,
    block: int,
    name: str,
    shortcut: Shortcut | None = None,
) -> Results:
    """With a shortcut and a soft maximum, the last of the cells' results is 1 for each tile with any value above 0."""
    launcher = mosaic if backend.launcher == "mosaic" else triton
    shapes = jax.eval_shape(lambda ids: body(ids, stand_in, arrays), lane_ids())
    has_alarm = shapes.largest is not None and shapes.largest.dtype == bool
    reduced = shapes.totals + ([] if shapes.largest is None or has_alarm else 2 * [shapes.largest])
    width = max(block, launcher.LEAST_LANES)
    plan = _Plan(size, width, 1 if shortcut is None else TILE // width, len(shapes.cells), tuple(reduced), has_alarm)

    stored = [jax.tree.leaves(values.values if isinstance(values, Placed) else values) for values in shapes.cells]
    outputs: list[Any] = [jax.ShapeDtypeStruct((len(parts) * size,), parts[0].dtype) for parts in stored]
    outputs += [jax.ShapeDtypeStruct((plan.programs * width // BLOCK,), shape.dtype) for shape in reduced]
    # Those that are arrays start with their values.
    outputs += [jnp.zeros(1, float_type())] * has_alarm
    outputs[: onto is not None] = [] if onto is None else [onto]

    def program(lanes: Lanes, inputs: list[Any], targets: list[Any]) -> None:
        run = functools.partial(plan.run, lanes, inputs[: len(arrays)], targets)
        if shortcut is None:
            run(body)
        else:
            lanes.branch(inputs[-1], lambda: run(body), lambda: run(shortcut.body))

    inputs = arrays if shortcut is None else [*arrays, shortcut.awake]
    results = launcher.call(program, inputs, outputs, plan.programs, width, backend, name.replace(".", "_"))
    cells, partials = results[: plan.stored], results[plan.stored :]
    totals = [jnp.sum(partial) for partial in partials[: len(shapes.totals)]]
    if shapes.largest is None or has_alarm:
        return Results(cells, totals, partials[-1][0] if has_alarm else None)
    scales, weights = partials[-2:]
    if shortcut is not None:
        cells.append((~(scales.reshape(plan.programs, -1) <= LEAST)).any(axis=1).astype(scales.dtype))
    return Results(cells, totals, soft_maximum_of(Partial(scales, weights)))


class _Plan(NamedTuple):
    """A program takes `width` cells at a time, for some `rounds`. Its first outputs are `stored`, the next `reduced`."""

    size: int
    width: int
    rounds: int
    stored: int
    reduced: tuple[Any, ...]
    has_alarm: bool

    @property
    def programs(self) -> int:
        return -(-self.size // (self.width * self.rounds))

    def run(self, lanes: Lanes, inputs: list[Any], targets: list[Any], body: Body) -> None:
        has_largest = False

        def compute(program: Array, lane: Array, number: Any, earlier: list[Array] | None) -> Any:
            nonlocal has_largest
            places = (program * self.rounds + number) * self.width + lane
            # Lanes past the end repeat the last cell, so no load or store needs a mask.
            ids, valid = jnp.minimum(places, self.size - 1), places < self.size
            cells, totals, largest = body(ids, lanes.load, inputs)
            sums = [jnp.where(valid, values, 0) for values in totals]
            sums = sums if earlier is None else list(map(jnp.add, sums, earlier))
            if has_largest := largest is not None and not self.has_alarm:
                own = Partial(largest, valid.astype(largest.dtype))
                sums += own if earlier is None else joined(own, Partial(*earlier[-2:]))
            return [self._placed(ids, values) for values in cells], sums, largest if self.has_alarm else None

        def one_round(number: Any, earlier: list[Any] | None) -> list[Any]:
            cells, sums, alarm = lanes.call(compute, lanes.program, lanes.lane, number, earlier)
            for placed, target in zip(cells, targets, strict=False):
                for values, address in zip(*placed, strict=True):
                    lanes.store(target, address, values)
            if alarm is not None:
                # Any sum, even within a warp, would cost a streaming kernel 4 %.
                lanes.mark(targets[-1], alarm)
            return sums

        if self.rounds == 1:
            sums = one_round(lanes.call(lambda program: 0 * program, lanes.program), None)
        else:
            zeros = lanes.call(lambda lane: [jnp.zeros(lane.shape, like.dtype) for like in self.reduced], lanes.lane)
            sums = lanes.loop(self.rounds, one_round, zeros)
        self._store_sums(lanes, sums, has_largest, targets[self.stored :])

    def _placed(self, ids: Array, values: Any) -> Placed:
        if isinstance(values, Placed):
            return values
        parts = values if isinstance(values, tuple) else (values,)
        return Placed(parts, tuple(ids + part * self.size for part in range(len(parts))))

    def _store_sums(self, lanes: Lanes, sums: list[Any], has_largest: bool, targets: list[Any]) -> None:
        found = [lanes.over_warp("sum", values) for values in sums[: len(sums) - 2 * has_largest]]
        if has_largest:
            scale, weight = lanes.call(rescaled, Partial(*sums[-2:]), lanes.over_warp("max", sums[-2]))
            found += [scale, lanes.over_warp("sum", weight)]
        warp = lanes.call(
            lambda program, lane: lax.div(program * self.width + lane, jnp.int32(BLOCK)), lanes.program, lanes.lane
        )
        for values, target in zip(found, targets, strict=False):
            lanes.store(target, warp, values)
