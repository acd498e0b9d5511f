"""Sets a problem's gradient beside central differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from difflow.base.arrays import float_type
from difflow.base.errors import warn
from difflow.inverse.tables import table
from difflow.inverse.unknowns import Parameters

_MOST_SINGLY = 8
_STEPS = {4: (1e-2, 3e-2, 3e-3, 1e-3), 8: (1e-5, 1e-6, 1e-7, 1e-4)}
# A slope under this share of the largest is lost in the rounding of the loss, and is judged as that share.
_FLOORS = {4: 3e-2, 8: 1e-3}
_TOLERANCES = {4: 2e-2, 8: 1e-5}


class Comparison(NamedTuple):
    label: str
    gradient: float
    difference: float
    error: float


@dataclass(frozen=True)
class GradientCheck:
    """`error` is the worst relative difference among `rows`; `ok` says whether it is within `tolerance`."""

    rows: tuple[Comparison, ...]
    tolerance: float

    @property
    def error(self) -> float:
        return max(row.error for row in self.rows)

    @property
    def ok(self) -> bool:
        return bool(self.error <= self.tolerance)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        rows = [(row.label, f"{row.gradient:.7g}", f"{row.difference:.7g}", f"{row.error:.1e}") for row in self.rows]
        verdict = "agrees with" if self.ok else "DIFFERS from"
        head = f"The gradient {verdict} central differences (error {self.error:.1e}, tolerance {self.tolerance:g})."
        return head + "\n" + table(("unknown", "gradient", "difference", "error"), rows)


def check_gradient(
    parameters: Parameters, gradient: np.ndarray, loss: Callable[[np.ndarray], float], tolerance: float | None
) -> GradientCheck:
    """No one step suits every loss, so up to four are tried, and the closest is reported."""
    precision, start = float_type().itemsize, parameters.start
    tolerance = _TOLERANCES[precision] if tolerance is None else tolerance
    units = np.abs(parameters.typical_change(start))
    floor = _FLOORS[precision] * np.max(np.abs(gradient * units)) + np.finfo(np.float64).tiny
    rows = []
    for label, direction in _directions(parameters):
        change = direction * units
        exact, tried = float(gradient @ change), []
        unit = float(np.linalg.norm(change))
        for step in _STEPS[precision]:
            difference = (loss(start + step * change) - loss(start - step * change)) / (2 * step)
            error = abs(exact - difference) / max(abs(exact), abs(difference), floor)
            tried.append(Comparison(label, exact / unit, difference / unit, np.nan_to_num(error, nan=np.inf)))
            if error <= tolerance / 10:
                break
        rows.append(min(tried, key=lambda row: row.error))
    check = GradientCheck(tuple(rows), tolerance)
    if not check.ok:
        warn(
            f"{check}\nWetting, shocks and float32 make a loss rough, and a start at 0 or the optimum leaves no "
            "slope to compare. Try float64 (jax_enable_x64), a shorter run or another start."
        )
    return check


def _directions(parameters: Parameters) -> Iterator[tuple[str, np.ndarray]]:
    """Each number alone if they are few; otherwise each array along one random direction."""
    size, random = len(parameters.start), np.random.default_rng(0)
    if size <= _MOST_SINGLY:
        yield from zip(parameters.labels, np.eye(size), strict=True)
        return
    for part in parameters.parts:
        direction = np.zeros(size)
        direction[part.span] = random.uniform(0, 1, direction[part.span].shape)
        yield part.label, direction
