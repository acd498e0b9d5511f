"""Repeats an iteration until it has settled, or plainly never will.

It compares the ends of windows that lengthen with the run. A change over a fixed number of steps would
say little, since slow flows barely move in one; over a tenth of the run it exceeds the error that is left.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from difflow.base.arrays import float_type
from difflow.core.batching import for_any_member

_WINDOW_SHARE = 10
_PASSES = 2
# What is this much smaller than the largest thing seen is at rest, and is judged against that.
_AT_REST = 1e-3
_ROUNDING_UNITS = 200
# Windows in a row that wander without coming nearer: about tenfold in steps.
_MOST_AIMLESS = 24


class Search(NamedTuple):
    """`seen` is the gist at the last look, and `moved` how it had changed since the look before."""

    value: Any
    is_alive: Array
    blocks: Array
    next_look: Array
    seen: Any
    moved: Any
    largest: Array
    change: Array
    envelope: Array
    best: Array
    passes: Array
    aimless: Array

    @property
    def has_settled(self) -> Array:
        return self.passes >= _PASSES

    @property
    def is_hopeless(self) -> Array:
        return ~self.has_settled & (self.aimless >= _MOST_AIMLESS)

    @property
    def goes_on(self) -> Array:
        return self.is_alive & ~self.has_settled & ~self.is_hopeless


class Iteration(NamedTuple):
    """`advance(value, blocks)` also says if it could go on. `gist(value)` is a pair, as `Stepper.motion` gives."""

    advance: Callable[[Any, Array], tuple[Any, Array]]
    gist: Callable[[Any], tuple[Any, Any]]
    tolerance: Array
    shortest_window: int

    def begin(self, value: Any) -> Search:
        seen, zero, one = self.gist(value), jnp.zeros((), jnp.int32), jnp.ones((), float_type())
        still = jax.tree.map(jnp.zeros_like, seen)
        return Search(
            value, zero == 0, zero, zero + self.shortest_window, seen, still, _norm(seen), one, one, one, zero, zero
        )

    def run(self, search: Search, most: Array | int) -> Search:
        """Go on for at most `most` blocks."""
        first = search.blocks

        def stretch(search: Search) -> Search:
            count = jnp.minimum(search.next_look - search.blocks, most - (search.blocks - first))
            value, is_alive = self.advance(search.value, count)
            search = search._replace(value=value, is_alive=is_alive, blocks=search.blocks + count)
            return lax.cond(search.blocks == search.next_look, self._look, lambda search: search, search)

        return lax.while_loop(lambda s: for_any_member(s.goes_on) & (s.blocks - first < most), stretch, search)

    def _look(self, search: Search) -> Search:
        seen = self.gist(search.value)
        moved = jax.tree.map(jnp.subtract, seen, search.seen)
        whole, distance = _norm(seen), _norm(moved)
        largest = jnp.maximum(search.largest, whole)
        floor = jnp.maximum(_AT_REST * largest, jnp.finfo(float_type()).tiny)
        change = jnp.maximum(_norm(moved[0]) / jnp.maximum(_norm(seen[0]), floor), distance / jnp.maximum(whole, floor))

        # A drift keeps its direction from window to window. Rounding and oscillation do not.
        heading = _cosine(moved, search.moved)
        is_tiny = distance < _ROUNDING_UNITS * jnp.finfo(float_type()).eps * whole
        passed = (change <= self.tolerance) | (is_tiny & (heading < 0.3) & (change > 0.7 * search.change))
        envelope = jnp.maximum(change, 0.8 * search.envelope)
        is_nearer = envelope < 0.9 * search.best
        aimless = jnp.where(is_nearer, 0, jnp.maximum(search.aimless + jnp.where(heading > 0.9, -1, 1), 0))
        passes = jnp.where(passed, search.passes + 1, 0)

        def latch(old: Array, new: Array) -> Array:
            # Under vmap a verdict stands while other members go on.
            return jnp.where(search.goes_on, new.astype(old.dtype), old)

        return search._replace(
            is_alive=search.is_alive & jnp.isfinite(change),
            next_look=search.blocks + jnp.maximum(self.shortest_window, search.blocks // _WINDOW_SHARE),
            seen=seen,
            moved=moved,
            largest=largest,
            change=latch(search.change, change),
            envelope=envelope,
            best=jnp.where(is_nearer, envelope, search.best),
            passes=latch(search.passes, passes),
            aimless=latch(search.aimless, aimless),
        )


def _scaled(tree: Any) -> tuple[Array, Array]:
    """A tree's numbers over the largest of them, whose square might be out of float32's range; and that."""
    values = jnp.concatenate([jnp.zeros(1, float_type()), *(leaf.ravel() for leaf in jax.tree.leaves(tree))])
    scale = jnp.maximum(jnp.max(jnp.abs(values)), 1e4 * jnp.finfo(float_type()).tiny)
    return values / scale, scale


def _norm(tree: Any) -> Array:
    values, scale = _scaled(tree)
    return scale * jnp.sqrt(jnp.sum(values**2))


def _cosine(first: Any, second: Any) -> Array:
    (a, _), (b, _) = _scaled(first), _scaled(second)
    return jnp.sum(a * b) * lax.rsqrt(jnp.maximum(jnp.sum(a * a) * jnp.sum(b * b), 1e-30))
