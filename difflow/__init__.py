"""Differentiable flow simulation in JAX. All quantities are SI."""

from difflow.base.errors import InputError, InputWarning, SimulationError
from difflow.base.time_series import TimeSeries
from difflow.base.zoned import Zoned
from difflow.core.run import Run
from difflow.core.simulate import simulate
from difflow.geometry.mesh import Mesh
from difflow.io.gauges import read_gauges
from difflow.io.meshes import read_mesh

__all__ = [
    "InputError",
    "InputWarning",
    "Mesh",
    "Run",
    "SimulationError",
    "TimeSeries",
    "Zoned",
    "read_gauges",
    "read_mesh",
    "simulate",
]
