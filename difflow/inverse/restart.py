"""Saves a fit after each step, and takes it up again."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from difflow.base.arrays import float_type
from difflow.core.archive import Archive, Saved, by_path
from difflow.core.identity import describe
from difflow.core.request import read_start
from difflow.inverse.descent import Memory, Point, first_memory
from difflow.inverse.problem import Problem, Trial

_POINTS = ("first", "best", "point")


@dataclass
class Progress:
    """A fit between steps. `point` is the latest, and `history` has the loss at the start and after each step."""

    first: Point
    best: Point
    point: Point
    history: list[float]
    memory: Memory

    def accept(self, point: Point) -> None:
        self.point, self.best = point, min(self.best, point, key=lambda point: point.loss)
        self.history.append(point.loss)


class FitRestart:
    """The restart file of one fit."""

    def __init__(self, path: Any, problem: Problem, optimiser: optax.GradientTransformation | None) -> None:
        parameters, options = problem._parameters, dict(problem._recipe.options)
        start = parameters.to_free(parameters.start)
        self._count = len(problem.data)
        self._blank = first_memory(optimiser, Point(start, 0.0, np.zeros_like(start), start < start, None))
        initial, _, time = read_start(problem.model, problem._initial)
        request = describe(
            precision=str(float_type()),
            model=problem.model,
            geometry=problem.model.geometry,
            start=f"{time:.12g} s",
            until=_plain(options.get("until")),
            tolerance=options.get("tolerance"),
            initial=initial,
            key=_without_keys(problem._key),
            unknowns=", ".join(part.label for part in parameters.parts),
            # In single precision, since logarithms differ in their last digit between machines.
            unknown_values=parameters.start.astype(np.float32),
            bounds_and_scales=np.array([start, *parameters.box], np.float32),
            data=[{"observer": item.observer, "values": item.values, "sigma": item.sigma} for item in problem.data],
            optimiser="the default" if optimiser is None else _summary(self._blank["optax"]),
        )
        del request["initial"]
        self._archive = Archive(path, "fit", request)

    def save(self, progress: Progress, losses: list[float], seconds: float) -> None:
        arrays = {"history": np.array(progress.history), "losses": np.array(losses), "seconds": np.array(seconds)}
        for name in _POINTS:
            point = getattr(progress, name)
            arrays |= by_path(name, point._replace(trial=point.trial._replace(status=None)))
        self._archive.save(arrays | by_path("memory", _without_keys(progress.memory)))

    def load(self) -> tuple[Progress, list[float], float] | None:
        """Also gives the loss of each simulation so far, and the seconds spent."""
        if (saved := self._archive.load()) is None:
            return None
        memory = saved.tree("memory", jax.tree.map(np.asarray, _without_keys(self._blank)))
        memory = jax.tree.map(_like, self._blank, memory)
        first, best, point = (self._point(saved, name) for name in _POINTS)
        progress = Progress(first, best, point, saved["history"].tolist(), memory)
        return progress, saved["losses"].tolist(), float(saved["seconds"])

    def _point(self, saved: Saved, name: str) -> Point:
        free, loss, gradient, pinned = (saved[f"{name}/{part}"] for part in ("free", "loss", "gradient", "pinned"))
        values, by_values = (saved[f"{name}/trial/{part}"] for part in ("values", "gradient"))
        predicted, dry = (
            [saved[f"{name}/trial/{part}/{number}"] for number in range(self._count)] for part in ("predicted", "dry")
        )
        return Point(free, float(loss), gradient, pinned, Trial(values, float(loss), by_values, predicted, dry, None))


def _plain(until: Any) -> str:
    return f"{until:.12g} s" if isinstance(until, int | float) else str(until)


def _summary(state: Any) -> str:
    """An optimiser is known only by what it remembers."""
    names = {type(node).__name__ for node in jax.tree.leaves(state, is_leaf=lambda node: hasattr(node, "_fields"))}
    return "optax with " + ", ".join(sorted(names))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_keys(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def _like(blank: Any, array: Any) -> Any:
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(blank)) if _is_key(blank) else array[()]
