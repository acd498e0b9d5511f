"""What `fit` returns."""

import functools
from typing import Any

import numpy as np

from difflow.base.arrays import float_type
from difflow.base.errors import InputError
from difflow.base.files import PathLike
from difflow.inverse.problem import Problem, Trial
from difflow.inverse.report import report

MOST_WITH_ERRORS = 100


class Fit:
    """The best values that a fit found. Print it for a report.

    Attributes:
        values: by unknown, shaped like what it selects.
        model: the model with those values.
        converged, reason: whether the fit settled, and why it stopped.
        loss, history: the loss at `values`; and at the start and after each step.
        simulations, seconds: what the fit cost, compilation included.
        predicted, predicted_before: for each Observed, the record at `values` and at the start. Gaps are
            predicted too, so points can be held out of a fit by setting them to NaN.
        dry: for each Observed, where the fitted model had no water.
    """

    def __init__(
        self,
        problem: Problem,
        first: Trial,
        best: Trial,
        history: list[float],
        all_losses: list[float],
        converged: bool,
        reason: str,
        seconds: float,
    ) -> None:
        self.problem, self._first, self._best = problem, first, best
        self.values: dict[str, Any] = problem._parameters.shaped(best.values)
        self.model = problem._parameters.model(best.values)
        self.converged, self.reason = converged, reason
        self.loss, self.history = best.loss, np.array(history)
        self.simulations, self.seconds = len(all_losses), seconds
        self._failures = int(np.isnan(all_losses).sum())
        self.predicted, self.predicted_before, self.dry = best.predicted, first.predicted, best.dry

    @property
    def rmse(self) -> list[float]:
        """For each Observed, the root-mean-square error in its own unit."""
        return self._rmse(self.predicted)

    @property
    def stderr(self) -> dict[str, Any]:
        """Standard errors, shaped like `values`: linearised, for independent errors of the given sigma.

        Infinite for a value that the data do not determine. First use costs a simulation for each number.
        """
        return self.problem._parameters.shaped(self._standard_errors)

    def plot(self, path: PathLike | None = None) -> Any:
        """A figure of the map, the fit and the convergence; saved too, if `path` is given."""
        from difflow import plot

        return plot.fit(self, path)

    def __repr__(self) -> str:
        return report(self)

    def _rmse(self, predicted: list[np.ndarray]) -> list[float]:
        pairs = zip(predicted, self.problem.data, strict=True)
        return [float(np.sqrt(np.nanmean((guess - data.values) ** 2))) for guess, data in pairs]

    @functools.cached_property
    def _standard_errors(self) -> np.ndarray:
        problem, values = self.problem, self._best.values
        if len(values) > MOST_WITH_ERRORS:
            raise InputError(f"Standard errors are for up to {MOST_WITH_ERRORS} numbers; this fit has {len(values):,}.")
        # Differences reuse the compiled fit, and pass over roughness finer than any error bar.
        steps = problem._parameters.typical_change(values) * (1e-2 if float_type().itemsize == 4 else 1e-3)
        base = problem._scaled_errors(self.predicted)
        changes = [problem._scaled_errors(problem._try(values + step).predicted) - base for step in np.diag(steps)]
        if not np.isfinite(changes).all():
            return np.full(len(values), np.nan)
        # Zero rows let the SVD return every direction when there are fewer data than unknowns.
        rows = np.concatenate([np.transpose(changes), np.zeros((len(values), len(values)))])
        _, strengths, directions = np.linalg.svd(rows, full_matrices=False)
        seen = strengths > 1e-7 * strengths.max()
        variances = np.sum((directions[seen] / strengths[seen, None]) ** 2, axis=0)
        unseen = np.sum(directions[~seen] ** 2, axis=0) > 1e-6
        return np.where(unseen, np.inf, np.sqrt(variances) * np.abs(steps))
