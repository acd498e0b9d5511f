"""What `simulate` returns."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from difflow.base.arrays import Hashed
from difflow.base.compensated import Compensated
from difflow.base.times import Date
from difflow.core.model import Balance
from difflow.core.status import Status


class State(eqx.Module):
    """Where a run ended. Pass it as `initial` to go on from there."""

    _fields: Any
    _clock: Compensated
    # Concrete even under a trace, where it is the run's `until`: a run that fell short is all NaN there.
    _time: float = eqx.field(static=True)

    @property
    def time(self) -> float:
        return self._time


class Run(eqx.Module):
    """The result of `simulate` or `steady_state`. Cell arrays are in the user's order.

    Attributes:
        fields: each field at the end.
        wet: which cells hold fluid at the end.
        records: what each observer recorded, unless it went into a file.
        dry: for each observer at points, which of its values had no fluid to measure.
        balance: the ledger of each conserved quantity.
        time, steps: when the run ended, and after how many steps.
        state: pass it as `initial` to go on.
        status: how the run ended; print it.
        backend: "xla", "pallas" or "interpret".
    """

    fields: dict[str, Array]
    wet: Array
    records: dict[str, Any]
    dry: dict[str, Array]
    balance: dict[str, Balance]
    time: Array
    steps: Array
    state: State = eqx.field(repr=False)
    status: Status
    backend: str = eqx.field(static=True)
    _times: tuple[tuple[str, Hashed], ...] = eqx.field(static=True, repr=False)
    _units: tuple[tuple[str, str], ...] = eqx.field(static=True, repr=False)
    _map_units: tuple[tuple[str, str], ...] = eqx.field(static=True, repr=False)
    _date: Date | None = eqx.field(static=True, repr=False)

    @property
    def ok(self) -> Array:
        return self.status.code == 0

    @property
    def times(self) -> dict[str, np.ndarray]:
        """The times of each timed observer's rows, in seconds."""
        return {name: times.array for name, times in self._times}

    @property
    def geometry(self) -> Any:
        """The mesh or grid."""
        return self.status._geometry

    def __repr__(self) -> str:
        def shapes(arrays: dict[str, Any]) -> str:
            texts = (f"{{{shapes(x)}}}" if isinstance(x, dict) else str(np.shape(x)) for x in arrays.values())
            return ", ".join(f"{name} {text}" for name, text in zip(arrays, texts, strict=True))

        lines = [f"Run on {self.backend}: {self.status}", f"  fields: {shapes(self.fields)}"]
        lines += [f"  records: {shapes(self.records)}"] * bool(self.records)
        return "\n".join([*lines, *(f"  {name}: {ledger}" for name, ledger in self.balance.items())])

    def to_xarray(self, record: str | None = None) -> Any:
        """The fields as a labelled `xarray.Dataset`; or, given its name, a record of Snapshots."""
        from difflow.io.labelled import to_xarray

        return to_xarray(self, record)
