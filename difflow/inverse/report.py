"""A fit in words and tables."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from difflow.base.errors import quoted
from difflow.inverse.tables import table

_MOST_LISTED = 12
_POOR_FIT = 2.0


def report(fit: Any) -> str:
    verdict = "converged" if fit.converged else "DID NOT CONVERGE"
    head = (
        f"The fit {verdict}: {fit.reason}.\nLoss {fit.history[0]:.5g} -> {fit.loss:.5g} in "
        f"{len(fit.history) - 1} steps, {fit.simulations} simulations and {fit.seconds:.1f} s."
    )
    notes = "\n".join(f"Note: {note}" for note in _notes(fit))
    return "\n\n".join(filter(None, (head, _unknowns(fit), _data(fit), notes)))


def _unknowns(fit: Any) -> str:
    parameters, start, best = fit.problem._parameters, fit._first.values, fit._best.values
    if len(best) <= _MOST_LISTED:
        columns = zip(parameters.labels, start, best, fit._standard_errors, strict=True)
        rows = [(label, f"{a:.4g}", f"{b:.4g}", f"{error:.2g}") for label, a, b, error in columns]
        return table(("unknown", "start", "fitted", "std. error"), rows)
    parts = sorted(parameters.parts, key=lambda part: _in_counting_order(part.label))
    if len(parts) == len(best):
        rows = [(part.label, *(f"{values[part.span].item():.4g}" for values in (start, best))) for part in parts]
        return table(("unknown", "start", "fitted"), rows)
    rows = [
        (
            part.label,
            f"{best[part.span].size:,}",
            *(f"{f(best[part.span]):.4g}" for f in (np.min, np.mean, np.max)),
        )
        for part in parts
    ]
    return table(("unknown", "numbers", "least", "mean", "most"), rows)


def _in_counting_order(label: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), label)


def _data(fit: Any) -> str:
    rows = []
    for data, before, after in zip(fit.problem.data, fit._rmse(fit.predicted_before), fit.rmse, strict=True):
        gaps, unit = int(np.isnan(data.values).sum()), data.observer.unit(fit.model)
        rows.append(
            (
                repr(data),
                f"{data.values.size - gaps:,}",
                f"{gaps:,}",
                f"{before:.3g} {unit}",
                f"{after:.3g} {unit}",
            )
        )
    return table(("data", "values", "gaps", "RMSE at start", "RMSE fitted"), rows)


def _notes(fit: Any) -> Iterator[str]:
    parameters, best = fit.problem._parameters, fit._best.values
    for data, dry in zip(fit.problem.data, fit.dry, strict=True):
        measured = ~np.isnan(data.values)
        missed = dry & measured.reshape(*dry.shape, -1).any(axis=-1)
        if missed.any():
            names = np.array(data.names)[missed.reshape(-1, missed.shape[-1]).any(axis=0)]
            yield f"{data!r}: the model is dry at {quoted(names)}. {data.observer.dry_meaning}"
    yield from fit.model.doubts()
    on_bound = parameters.on_bound(best)
    for part in parameters.parts:
        if count := int(on_bound[part.span].sum()):
            which = f"{count} of {part.label} are" if part.shape else f"{part.label} is"
            yield f"{which} on a bound. Widen it, or look for another cause of the misfit."
    if len(best) <= _MOST_LISTED and (loose := fit._standard_errors > np.abs(parameters.typical_change(best))).any():
        yield f"the data do not determine {', '.join(np.array(parameters.labels)[loose])}."
    if len(best) <= _MOST_LISTED and np.isnan(fit._standard_errors).any():
        yield "there are no standard errors, since a simulation close to the fitted values failed."
    scatter = np.sqrt(np.mean(fit.problem._scaled_errors(fit.predicted) ** 2))
    if scatter > _POOR_FIT:
        yield f"the errors are {scatter:.1f} times sigma, so the standard errors are too small by about that factor."
    if fit._failures:
        yield f"{fit._failures} trial simulations failed and were rejected."
