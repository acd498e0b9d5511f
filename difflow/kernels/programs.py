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
from difflow.kernels.body import BLOCK, TILE, Body, Load, Placed, Results, lane_ids, stand_in
from difflow.kernels.soft_maximum import LEAST, Partial, finish, joined, rescaled


AHEAD = 0


class Lanes(Protocol):
    """What a launcher gives a program. Its values have an entry for each lane, and only `call` computes with them."""

    program: Any
    lane: Any

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any: ...

    def load(self, ref: Any, index: Any) -> Any:
        """Within `call`."""

    def store(self, ref: Any, index: Any, values: Any) -> None: ...

    def prefetch(self, ref: Any, index: Any) -> None:
        """Start those entries on their way to the cache, if the launcher can."""

    def mark(self, ref: Any, where: Any) -> None:
        """Set the ref's one entry to 1, from those lanes alone."""

    def over_warp(self, operation: str, values: Any) -> Any:
        """The "sum" or "max" over each 32 lanes, in all of them. One across warps would hold them at a barrier."""

    def loop(self, count: int, function: Callable[[Any, Any], Any], carried: Any) -> Any: ...

    def branch(self, flags: Any, if_any: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """By whether any of a warp's integer flags is set."""


class Tiles(NamedTuple):
    """For each TILE of cells, its largest value in the step before; and a row of the tiles `around` it, all in one array.

    A tile is awake if its row has -1, or a tile whose value was above zero.
    """

    largest: Array
    around: Array


class Shortcut(NamedTuple):
    """A cheaper body with the same results, for the tiles that are not awake."""

    body: Body
    tiles: Tiles


def launcher_of(backend: Backend) -> Any:
    return mosaic if backend.launcher == "mosaic" else triton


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
    """With a shortcut and a soft maximum, the last of the cells' results is the tiles' new `largest`."""
    cells, totals, largest = _by_warp(body, arrays, size, onto, backend, block, name, shortcut)
    if isinstance(largest, Partial):
        cells += [] if shortcut is None else [largest.scale]
        largest = _merged(largest, backend)
    return Results(cells, [jnp.sum(partial) for partial in totals], largest)


def _merged(parts: Partial, backend: Backend) -> Array:
    """One launch for 1,024 warps' parts, and two for a million. XLA takes more, or longer."""
    count = len(parts.scale)
    size = -(-count // (each := min(BLOCK, -(-count // BLOCK))))

    def body(ids: Array, load: Load, refs: list[Any]) -> Any:
        def part(place: Array) -> Partial:
            scale, weight = (load(ref, jnp.minimum(place, count - 1)) for ref in refs)
            return Partial(scale, jnp.where(place < count, weight, 0))

        return Results([], [], joined(*(part(ids + number * size) for number in range(each))))  # pyright: ignore[reportArgumentType]

    parts = _by_warp(body, list(parts), size, None, backend, BLOCK, "merge", None)[2]
    return _merged(parts, backend) if size > BLOCK else finish(Partial(parts.scale[0], parts.weight[0]))


def _by_warp(
    body: Body,
    arrays: list[Array],
    size: int,
    onto: Array | None,
    backend: Backend,
    block: int,
    name: str,
    shortcut: Shortcut | None,
) -> tuple[list[Array], list[Array], Any]:
    """As `launch`, with the sums and the soft maximum still in a part for each warp."""
    launcher, shapes = launcher_of(backend), jax.eval_shape(lambda ids: body(ids, stand_in, arrays), lane_ids())
    likes = jax.tree.leaves(shapes.largest)
    has_alarm = any(like.dtype == bool for like in likes)
    reduced = shapes.totals + ([] if has_alarm else 2 * likes[:1])
    width, rounds = max(block, launcher.LEAST_LANES), 1 if shortcut is None else TILE // BLOCK
    programs = -(-size // width) if shortcut is None else len(shortcut.tiles.largest) * BLOCK // width
    plan = _Plan(size, width, rounds, len(shapes.cells), tuple(reduced), has_alarm)

    stored = [jax.tree.leaves(values.values if isinstance(values, Placed) else values) for values in shapes.cells]
    outputs: list[Any] = [jax.ShapeDtypeStruct((len(parts) * size,), parts[0].dtype) for parts in stored]
    outputs += [jax.ShapeDtypeStruct((programs * width // BLOCK,), like.dtype) for like in reduced]
    # Those that are arrays start with their values.
    outputs += [jnp.zeros(1, float_type())] * has_alarm
    outputs[: onto is not None] = [] if onto is None else [onto]

    def program(lanes: Lanes, inputs: list[Any], targets: list[Any]) -> None:
        run = functools.partial(plan.run, lanes, inputs[: len(arrays)], targets)
        if shortcut is None:
            return run(body)
        row = len(shortcut.tiles.around) // len(shortcut.tiles.largest)

        def in_full() -> None:
            # Or each round would wait for memory in turn.
            for ref, array in zip(inputs, arrays, strict=False):
                for part in range(0 if len(array) % size else len(array) // size):
                    lanes.prefetch(ref, lanes.call(functools.partial(plan.line, part), lanes.program, lanes.lane))
            run(body)

        def is_awake(program: Array, lane: Array) -> Array:
            other = lanes.load(inputs[-1], plan.warp(program, lane) * row + jnp.minimum(lane & (BLOCK - 1), row - 1))
            return ((other < 0) | (lanes.load(inputs[-2], jnp.maximum(other, 0)) > LEAST)).astype(jnp.int32)

        return lanes.branch(
            lanes.call(is_awake, lanes.program, lanes.lane), in_full, lambda: run(shortcut.body)
        )

    inputs = arrays if shortcut is None else [*arrays, *shortcut.tiles]
    results = launcher.call(program, inputs, outputs, programs, width, backend, name.replace(".", "_"))
    cells, partials = results[: plan.stored], results[plan.stored :]
    largest = partials[-1][0] if has_alarm else Partial(*partials[-2:]) if likes else None
    return cells, partials[: len(shapes.totals)], largest


class _Plan(NamedTuple):
    """A program has `width` lanes, and each warp takes `rounds` sets of cells. The first outputs are `stored`."""

    size: int
    width: int
    rounds: int
    stored: int
    reduced: tuple[Any, ...]
    has_alarm: bool

    def warp(self, program: Array, lane: Array) -> Array:
        return lax.div(program * self.width + lane, jnp.int32(BLOCK))

    def line(self, part: int, program: Array, lane: Array) -> Array:
        """Spreads a warp's lanes over all its cells."""
        place = (self.warp(program, lane) * BLOCK + (lane & (BLOCK - 1))) * self.rounds + AHEAD
        return part * self.size + jnp.minimum(place, self.size - 1)

    def run(self, lanes: Lanes, inputs: list[Any], targets: list[Any], body: Body) -> None:
        has_largest = False

        def compute(program: Array, lane: Array, number: Any, earlier: list[Array] | None) -> Any:
            nonlocal has_largest
            places = program * self.width + lane
            if self.rounds > 1:
                places = (self.warp(program, lane) * self.rounds + number) * BLOCK + (lane & (BLOCK - 1))
            # Lanes past the end repeat the last cell, so no load or store needs a mask.
            ids, valid = jnp.minimum(places, self.size - 1), places < self.size
            cells, totals, largest = body(ids, lanes.load, inputs)
            sums = [jnp.where(valid, values, 0) for values in totals]
            sums = sums if earlier is None else list(map(jnp.add, sums, earlier))
            if has_largest := largest is not None and not self.has_alarm:
                scale, weight = largest if isinstance(largest, Partial) else (largest, jnp.ones_like(largest))
                own = Partial(scale, jnp.where(valid, weight, 0))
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
        warp = lanes.call(self.warp, lanes.program, lanes.lane)
        for values, target in zip(found, targets, strict=False):
            lanes.store(target, warp, values)
