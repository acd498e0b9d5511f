"""Unknowns, and the map between their values and the free vector that optimisers move."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from difflow.base.arrays import as_leaf, concrete, is_float
from difflow.base.errors import InputError
from difflow.base.names import by_name

_ELEVATION_SCALE = 1.0


@dataclass(frozen=True)
class Unknown:
    """Leaves of the model that a fit may change.

    Args:
        select: picks them from the model, as `lambda m: m.manning.values`: one leaf or any subtree.
        bounds: (lowest, highest), either of which may be None. No trial ever leaves them.
        tied: all the selected leaves share one value, starting from the first one's.
        scale: the size of a large but plausible change. By default 1 m for an elevation, and otherwise
            the starting value.
    """

    select: Callable[[Any], Any]
    bounds: tuple[float | None, float | None] | None = None
    tied: bool = False
    scale: float | None = None


class _Place:
    """Stands for a leaf while `select` runs."""

    def __init__(self, number: int) -> None:
        self.number = number


@dataclass(frozen=True)
class _Part:
    """One array of unknown numbers, which sets the model's leaves at `places`."""

    label: str
    places: tuple[int, ...]
    shape: tuple[int, ...]
    span: slice


class Parameters:
    """All unknowns end to end in one vector, in float64 on the host.

    Optimisers move a free vector in which a unit means much the same for every unknown: the logarithm of a
    quantity whose lower bound is positive, and otherwise the number over its scale.
    """

    def __init__(self, model: Any, unknowns: Mapping[str, Unknown]) -> None:
        self._leaves, self._structure = jax.tree.flatten(model)
        self._marked = self._structure.unflatten(map(_Place, range(len(self._leaves))))
        self._selections: dict[str, Any] = {}
        self.parts: list[_Part] = []
        columns = [row for entry in by_name(unknowns, "unknown").items() for row in self._add(*entry)]
        if not columns:
            raise InputError('There are no unknowns. Give some, as {"n": Unknown(lambda m: m.manning)}.')
        self.start, self._low, self._high, scale, is_relative = np.concatenate(columns, axis=1)
        self._is_relative = is_relative > 0
        self._in_logs = self._is_relative & (self._low > 0)
        # Between narrow bounds, a unit is half the way across.
        self._scale = np.minimum(
            np.where(self._in_logs, 1, scale), (self._warp(self._high) - self._warp(self._low)) / 2
        )

    @property
    def places(self) -> tuple[tuple[int, ...], ...]:
        return tuple(part.places for part in self.parts)

    @property
    def labels(self) -> list[str]:
        return [part.label + (str(list(i)) if i else "") for part in self.parts for i in np.ndindex(part.shape)]

    def arrays(self, values: Any) -> list[jax.Array]:
        return [as_leaf(values[part.span].reshape(part.shape), part.label) for part in self.parts]

    def model(self, values: np.ndarray) -> Any:
        return self._structure.unflatten(substitute(self._leaves, self.places, self.arrays(values)))

    def shaped(self, values: np.ndarray) -> dict[str, Any]:
        """By unknown, in the shape of what it selects."""
        arrays = [values[part.span].reshape(part.shape)[()] for part in self.parts]
        leaves = substitute(self._leaves, self.places, arrays)
        return jax.tree.map(lambda place: leaves[place.number], self._selections)

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the free vector."""
        return self.to_free(self._low), self.to_free(self._high)

    def to_free(self, values: np.ndarray) -> np.ndarray:
        return self._warp(values) / self._scale

    def from_free(self, free: Any) -> Any:
        """NumPy in float64 for NumPy, and differentiable for JAX."""
        maths = jnp if isinstance(free, jax.Array) else np
        warped = self._scale * free
        values = maths.where(self._in_logs, maths.exp(maths.where(self._in_logs, warped, 0)), warped)
        return maths.where(values < self._low, self._low, maths.where(values > self._high, self._high, values))

    def pull_back(self, values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient by the free vector, from that by the values."""
        return gradient * self._scale * np.where(self._in_logs, values, 1)

    def on_bound(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(values - self._low, self._high - values) <= 1e-6 * np.abs(self.typical_change(values))

    def typical_change(self, values: np.ndarray) -> np.ndarray:
        """A unit for differences, signed to point away from the nearer bound."""
        size = np.where(self._is_relative, np.maximum(np.abs(values), 0.1 * self._scale), self._scale)
        size = np.minimum(np.where(self._in_logs, values, size), self._high - self._low)
        return np.where(self._high - values < values - self._low, -size, size)

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=values.copy(), where=self._in_logs)

    def _add(self, name: str, unknown: Unknown) -> list[np.ndarray]:
        """For each new part: rows of starts, lower bounds, upper bounds, scales, and whether changes are relative."""
        groups = self._select(name, unknown)
        low, high = _read_bounds(name, unknown.bounds)
        starts = [concrete(self._leaves[places[0]], label) for label, places in groups]
        size = max(np.abs(start).max() for start in starts) or 1.0
        if unknown.scale is not None and not (np.isscalar(unknown.scale) and concrete(unknown.scale, "scale") > 0):
            raise InputError(f'Unknown "{name}" has scale {unknown.scale!r}. Give one positive number.')
        elevations = {place.number for place in jax.tree.leaves(self._marked.elevations())}
        columns = []
        for (label, places), start in zip(groups, starts, strict=True):
            # The model holds its values in the working precision, and the bounds are exact.
            inside = np.clip(start, low, high)
            if (outside := ~np.isclose(start, inside, rtol=1e-6, atol=0)).any():
                raise InputError(
                    f"{label} starts at {start[outside].flat[0]:g}, outside its bounds ({low:g}, {high:g}). "
                    "A fit starts from the model's own values: change them, or widen the bounds."
                )
            first = self.parts[-1].span.stop if self.parts else 0
            self.parts.append(_Part(label, places, start.shape, slice(first, first + start.size)))
            scale = unknown.scale or (_ELEVATION_SCALE if places[0] in elevations else None)
            columns.append(np.stack(np.broadcast_arrays(inside.ravel(), low, high, scale or size, scale is None)))
        return columns

    def _select(self, name: str, unknown: Unknown) -> list[tuple[str, tuple[int, ...]]]:
        if not isinstance(unknown, Unknown):
            raise InputError(f'Unknown "{name}" is {unknown!r:.80}. Wrap it: Unknown(lambda m: m.manning).')
        cure = "It must pick whole leaves of the model, such as m.manning, and compute nothing from them."
        try:
            selection = unknown.select(self._marked)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            reason = repr(error).replace("'_Place' object", "an array").replace("_Place", "array")
            raise InputError(f'Unknown "{name}" failed on the model with {reason}. {cure}') from None
        found = jax.tree.leaves_with_path(selection)
        if not all(isinstance(place, _Place) for _, place in found):
            raise InputError(f'Unknown "{name}" selects {selection!r:.80}, which is no parameter. {cure}')
        paths = {place.number: path for path, place in found if is_float(self._leaves[place.number])}
        if not paths:
            raise InputError(f'Unknown "{name}" selects no parameter. {cure}')
        for part in self.parts:
            if paths.keys() & set(part.places):
                raise InputError(f'Unknown "{name}" selects {part.label} again. Give each leaf to one unknown.')
        self._selections[name] = selection
        if not unknown.tied:
            return [(name + jax.tree_util.keystr(path), (place,)) for place, path in paths.items()]
        if len(shapes := {np.shape(self._leaves[place]) for place in paths}) > 1:
            raise InputError(f'Unknown "{name}" ties leaves of shapes {sorted(shapes)}. They must be alike.')
        return [(name, tuple(paths))]


def substitute(leaves: list[Any], places: tuple[tuple[int, ...], ...], arrays: list[Any]) -> list[Any]:
    changed = {place: array for group, array in zip(places, arrays, strict=True) for place in group}
    return [changed.get(*entry) for entry in enumerate(leaves)]


def _read_bounds(name: str, bounds: Any) -> tuple[float, float]:
    try:
        low, high = (None, None) if bounds is None else bounds
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise InputError(f'Unknown "{name}" has bounds {bounds!r}. Give (lowest, highest), each a number or None.')
    return low, high
