"""Measurements, paired with the observer that predicts them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from difflow.base.arrays import concrete, read_only, require
from difflow.base.errors import InputError
from difflow.core.observer import FieldObserver


class Observed:
    """Measured `values`, shaped like the record of `observer`. NaN or masked entries are gaps.

    Args:
        sigma: the error expected between model and measurement, one number or any shape that
            broadcasts to the values. Standard errors are only as good as this.
        names: of the observer's points, for reports and plots.
    """

    def __init__(
        self, observer: FieldObserver, values: Any, sigma: Any = 1.0, *, names: Sequence[str] | None = None
    ) -> None:
        if not isinstance(observer, FieldObserver):
            raise InputError(f"Observed needs an observer of one array, such as observe.Gauges, not {observer!r:.80}.")
        self.observer, self.points = observer, observer.points
        self.times: np.ndarray | None = getattr(observer, "times", None)
        measured = concrete(values, "The measured values", finite=False)
        require(~np.isinf(measured), measured, "A measured value", "Mark a gap with NaN.")
        if np.isnan(measured).all():
            raise InputError("All the measured values are gaps. Leave this Observed out.")
        self.values = read_only(self._shaped(measured))
        spread = concrete(sigma, "sigma", finite=False)
        try:
            self.sigma = np.broadcast_to(spread[:, None] if self._is_one_gauge(spread) else spread, self.values.shape)
        except ValueError:
            raise InputError(f"sigma has shape {spread.shape}, but the values have {self.values.shape}.") from None
        usable = (self.sigma > 0) & np.isfinite(self.sigma)
        require(usable | np.isnan(self.values), self.sigma, "sigma", "It must be positive and finite.")
        count = (*self.values.shape, 1, 1)[0 if self.times is None else 1]
        self.names = tuple(map(str, range(count) if names is None else names))
        if len(self.names) != count:
            raise InputError(f"There are {len(self.names)} names for {count} points. Give one for each.")

    def __repr__(self) -> str:
        if boundary := getattr(self.observer, "boundary", None):
            return f'{type(self.observer).__name__} at "{boundary}"'
        return f"{type(self.observer).__name__} of {self.observer.field} at {len(self.names):,} points"

    def _is_one_gauge(self, array: np.ndarray) -> bool:
        return (
            self.times is not None
            and array.shape == self.times.shape
            and self.points is not None
            and len(self.points) == 1
        )

    def _shaped(self, measured: np.ndarray) -> np.ndarray:
        measured = measured[:, None] if self._is_one_gauge(measured) else measured
        measured = measured if self.points is None else np.atleast_1d(measured)
        expected = tuple(len(axis) for axis in (self.times, self.points) if axis is not None)
        if measured.shape[: len(expected)] != expected:
            axes = "points" if self.times is None else "times, points"
            raise InputError(
                f"The measured values have shape {measured.shape}, but the observer records {expected} "
                f"({axes}). Transpose them if need be, and fill gaps with NaN."
            )
        return measured
