"""Differentiable flow simulation in JAX. All quantities are SI."""

from difflow import shapes
from difflow.base.errors import InputError, InputWarning, SimulationError
from difflow.base.time_series import TimeSeries
from difflow.base.zoned import Zoned
from difflow.core.run import Run
from difflow.core.simulate import simulate
from difflow.core.steady import steady_state
from difflow.geometry.grid import Grid
from difflow.geometry.mesh import Mesh
from difflow.io.gauge_csv import write_gauges
from difflow.io.gauges import read_gauges
from difflow.io.images import read_images
from difflow.io.meshes import read_mesh
from difflow.io.ratings import read_rating
from difflow.io.stl import read_stl
from difflow.io.velocities import read_velocities
from difflow.io.vtk import write_vtk

__all__ = [
    "Grid",
    "InputError",
    "InputWarning",
    "Mesh",
    "Run",
    "SimulationError",
    "TimeSeries",
    "Zoned",
    "read_gauges",
    "read_images",
    "read_mesh",
    "read_rating",
    "read_stl",
    "read_velocities",
    "shapes",
    "simulate",
    "steady_state",
    "write_gauges",
    "write_vtk",
]
