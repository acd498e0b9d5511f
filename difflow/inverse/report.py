"""A fit in words and tables."""

import re
from typing import Any

import numpy as np

from difflow.inverse.data import Extent, root_mean_square
from difflow.inverse.tables import table
from difflow.inverse.uncertainty import FEW


def report(fit: Any) -> str:
    verdict = "converged" if fit.converged else "DID NOT CONVERGE"
    head = (
        f"The fit {verdict}: {fit.reason}.\nLoss {fit.history[0]:.5g} -> {fit.loss:.5g} in "
        f"{len(fit.history) - 1} steps, {fit.simulations} simulations and {fit.seconds:.1f} s."
    )
    for name in fit.problem._factors.keys() & fit.prior_sigma.keys():
        head += f"\nThe sigma of the prior on {name} was tuned to {fit.prior_sigma[name]:.3g}."
    notes = "\n".join(f"Note: {note}" for note in fit.notes)
    return "\n\n".join(filter(None, (head, _unknowns(fit), _data(fit), notes)))


def data_labels(problem: Any) -> list[str]:
    return [f"{name}: {item!r}" if name else repr(item) for name, e in problem._events.items() for item in e.data]


def data_units(problem: Any) -> list[str]:
    return [item.observer._unit(event.model) for event in problem._events.values() for item in event.data]


def _unknowns(fit: Any) -> str:
    parameters, start, best = fit.problem._parameters, fit._first.values, fit._best.values
    uncertainty = fit._cheap_uncertainty
    if len(best) <= FEW or len(parameters.parts) == len(best):
        header = ("unknown", "start", "fitted")
        spans = [slice(number, number + 1) for number in range(len(best))]
        rows = [[label, f"{a:.4g}", f"{b:.4g}"] for label, a, b in zip(parameters.labels, start, best, strict=True)]
    else:
        header, spans = ("unknown", "numbers", "least", "mean", "most"), parameters.spans
        rows = [
            [part.label, f"{part.start.size:,}", *(f"{f(best[span]):.4g}" for f in (np.min, np.mean, np.max))]
            for part, span in parameters
        ]
    if uncertainty is not None:
        header += ("std. error" if len(rows) == len(best) else "median std. error",)
        for row, span in zip(rows, spans, strict=True):
            row.append(f"{np.median(uncertainty.stderr[span]):.2g}")
    return table(header, sorted(rows, key=lambda row: _in_counting_order(row[0])))


def _in_counting_order(label: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), label)


def _data(fit: Any) -> str:
    problem, trials, rows, extents = fit.problem, (fit._first, fit._best), [], []
    errors = [fit._errors(trial) for trial in trials]
    for number, (data, label, unit) in enumerate(
        zip(problem.data, data_labels(problem), data_units(problem), strict=True)
    ):
        count = int(data._is_measured.sum())
        rmse = [f"{root_mean_square(found[number]):.3g} {unit}" for found in errors]
        rows.append((label, f"{count:,}", f"{data.values.size - count:,}", *rmse))
        if isinstance(data, Extent):
            before, after = (data._success(trial.predicted[number], trial.dry[number]) for trial in trials)
            extents.append(f"{label}: critical success index {before:.3f} -> {after:.3f}.")
    return "\n".join([table(("data", "values", "gaps", "RMSE at start", "RMSE fitted"), rows), *extents])
