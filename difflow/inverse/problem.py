"""A model, its unknowns and the data, joined into one loss."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import float_type
from difflow.base.errors import InputError, SimulationError, unknown_name
from difflow.core.model import Model
from difflow.core.observer import Observer
from difflow.core.request import as_arrays, read_start
from difflow.core.run import Run, State
from difflow.core.simulate import simulate
from difflow.core.status import Status
from difflow.core.steady import steady_state
from difflow.inverse.data import Observed
from difflow.inverse.gradient_check import GradientCheck, check_gradient
from difflow.inverse.unknowns import Parameters, Unknown, substitute

_NOT_OPTIONS = {"model", "until", "initial", "record", "restart", "restart_every"}


class Trial(NamedTuple):
    """One simulation of a problem. The loss is NaN if it failed. Lists have an entry for each Observed."""

    values: np.ndarray
    loss: float
    gradient: np.ndarray
    predicted: list[np.ndarray]
    dry: list[np.ndarray]
    # None if it was read from a restart file, which holds no failed trial.
    status: Status | None

    def checked(self) -> "Trial":
        if self.status is not None and self.status.code:
            raise SimulationError(f"With the model's own values, {self.status}")
        if not np.isfinite(self.gradient).all():
            raise SimulationError(
                "With the model's own values the run finishes, but its gradient overflows or never settles. The "
                "flow is probably chaotic, or barely steady: fit over a shorter time, or on a coarser mesh."
            )
        return self


@dataclass(frozen=True)
class _Recipe:
    """All that the compiled loss depends on, so that problems which differ only in data share it."""

    places: tuple[tuple[int, ...], ...]
    observers: tuple[Observer, ...]
    options: tuple[tuple[str, Any], ...]

    @property
    def is_steady(self) -> bool:
        return "until" not in dict(self.options)

    def run(self, model: Model, initial: Any, key: Any, record: Mapping[str, Observer]) -> Run:
        solver = steady_state if self.is_steady else simulate
        return solver(model, initial=initial, key=key, record=record, **dict(self.options))


class Problem:
    """Find the `unknowns` that minimise ½ Σ ((simulated - measured) / sigma)² over the `data`.

    `until`, `initial` and any other options are those of `simulate`. With `until=None` the flow is steady,
    and the options are those of `steady_state`.
    """

    def __init__(
        self,
        model: Model,
        *,
        until: Any = None,
        unknowns: Mapping[str, Unknown],
        data: Sequence[Observed],
        initial: Any = None,
        **options: Any,
    ) -> None:
        solver = steady_state if until is None else simulate
        known = sorted(inspect.signature(solver).parameters.keys() - _NOT_OPTIONS)
        for name in options.keys() - set(known):
            raise unknown_name("Option", name, f"what Problem takes with until={until}", known)
        if not isinstance(model, Model):
            raise InputError(f"Problem needs a model, such as shallow_water.ShallowWater, not {model!r:.80}.")
        if not isinstance(data, list | tuple) or not data or not all(isinstance(d, Observed) for d in data):
            raise InputError(f"data must be a list of one or more Observed, not {data!r:.80}.")
        for item in data:
            item.observer.check(model)
        self.model, self.data = as_arrays(model), tuple(data)
        self._parameters = Parameters(self.model, unknowns)
        self._initial = initial if isinstance(initial, State) else read_start(model, initial)[0]
        self._key = options.pop("key", None)
        if until is not None:
            options["until"] = until.item() if isinstance(until, jax.Array | np.ndarray) else until
        self._recipe = _Recipe(self._parameters.places, tuple(d.observer for d in data), tuple(sorted(options.items())))
        self._measured = [
            tuple(jnp.asarray(np.nan_to_num(array), float_type()) for array in (d.values, _weights(d))) for d in data
        ]

    def check_gradient(self, tolerance: float | None = None) -> GradientCheck:
        """Set the gradient at the model's own values beside central differences. Warns if they differ.

        The default tolerance is 1e-5 in float64 and 2e-2 in float32.
        """
        start = self._try(self._parameters.start).checked()
        return check_gradient(self._parameters, start.gradient, self._loss, tolerance)

    def _try(self, values: np.ndarray) -> Trial:
        (_, outcome), gradient = _loss_and_gradient(self._parameters.arrays(values), *self._arguments())
        flat = np.concatenate([np.ravel(np.asarray(part, np.float64)) for part in gradient])
        return self._trial(values, flat, *outcome)

    def _loss(self, values: np.ndarray) -> float:
        _, outcome = _loss_alone(self._parameters.arrays(values), *self._arguments())
        return self._trial(values, np.empty(0), *outcome).loss

    def _traced_loss(self, free: Array) -> Array:
        return _loss_alone(self._parameters.arrays(self._parameters.from_free(free)), *self._arguments())[0]

    def _arguments(self) -> tuple[Any, ...]:
        return self._recipe, self.model, self._initial, self._key, self._measured

    def _trial(self, values: np.ndarray, gradient: np.ndarray, predicted: Any, dry: Any, status: Status) -> Trial:
        predicted = [np.asarray(part, np.float64) for part in predicted]
        # Summed again in float64, since a line search needs the small changes that float32 would lose.
        loss = np.nan if status.code else 0.5 * float(np.sum(self._scaled_errors(predicted) ** 2))
        return Trial(values, loss, gradient, predicted, [np.asarray(part) for part in dry], status)

    def _scaled_errors(self, predicted: list[np.ndarray]) -> np.ndarray:
        pairs = zip(predicted, self.data, strict=True)
        return np.concatenate([((guess - d.values) * _weights(d))[~np.isnan(d.values)] for guess, d in pairs])

    def _simulate(self, model: Model, record: Mapping[str, Observer]) -> Any:
        return self._recipe.run(model, self._initial, self._key, record)


def _weights(data: Observed) -> np.ndarray:
    return np.divide(1, data.sigma, out=np.zeros(data.values.shape), where=~np.isnan(data.values))


def _misfit(
    arrays: list[Array], recipe: _Recipe, model: Model, initial: Any, key: Any, measured: list[Any]
) -> tuple[Array, Any]:
    leaves, structure = jax.tree.flatten(model)
    record = {f"data[{number}]": observer for number, observer in enumerate(recipe.observers)}
    model = structure.unflatten(substitute(leaves, recipe.places, arrays))
    run = recipe.run(model, initial, key, record)
    loss, predicted = jnp.zeros((), float_type()), []
    for name, (values, weights) in zip(record, measured, strict=True):
        guess = run.records[name]
        if guess.shape != values.shape:
            raise InputError(f"{name} has values of shape {values.shape}, but its observer records {guess.shape}.")
        # A wave that never arrives counts as arriving when the run ends.
        predicted.append(jnp.where(jnp.isnan(guess) & run.ok, run.time, guess))
        loss += 0.5 * jnp.sum(((predicted[-1] - values) * weights) ** 2)
    dry = [run.dry.get(name, jnp.zeros(guess.shape, bool)) for name, guess in zip(record, predicted, strict=True)]
    return loss, (predicted, dry, run.status)


_loss_alone = jax.jit(_misfit, static_argnums=1)
_loss_and_gradient = jax.jit(jax.value_and_grad(_misfit, has_aux=True), static_argnums=1)
