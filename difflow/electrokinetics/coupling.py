"""The lattice Boltzmann fluid of an electrokinetic model: its boundaries and its start."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow import lbm
from difflow.base.compensated import Compensated
from difflow.base.time_series import forcing_at
from difflow.electrokinetics.boundaries import Boundary, Reservoir, Symmetry, Wall
from difflow.electrokinetics.pacing import Pace
from difflow.electrokinetics.state import Start
from difflow.kernels.backend import Backend
from difflow.lbm import preparation, starting
from difflow.lbm.state import Fluid, Fresh
from difflow.lbm.stepper import FluidStepper
from difflow.lbm.units import Units
from difflow.lbm.update import Medium

if TYPE_CHECKING:
    from difflow.electrokinetics.model import Electrokinetics

# Shares of the fluid's inertia, which is free unless the fluid keeps the ions' time.
_STEADYING, _STEADYING_IN_TRUE_TIME = 0.05, 1e-3


def fluid_conditions(conditions: dict[str, Boundary], is_thin: bool, dimensions: int) -> dict[str, Any]:
    def translated(condition: Boundary) -> Any:
        if isinstance(condition, Reservoir):
            return lbm.Pressure(condition.pressure) if condition.velocity is None else lbm.Velocity(condition.velocity)
        if isinstance(condition, Wall) and is_thin and condition.zeta is not None and condition.velocity is None:
            return lbm.Wall(np.zeros(dimensions))
        return lbm.Symmetry() if isinstance(condition, Symmetry) else lbm.Wall(getattr(condition, "velocity", None))

    return {name: translated(condition) for name, condition in conditions.items()}


def begin_fluid(
    model: "Electrokinetics", pace: Pace, initial: Start, time: Compensated, backend: Backend
) -> tuple[FluidStepper, Fluid]:
    grid, solvent, step, zero = model.grid, model.solvent, pace.fluid_step, jnp.zeros_like(pace.step)
    conditions = fluid_conditions(model.boundaries, model._plan.is_thin, len(grid.cells))
    units = Units(zero + grid.spacing[0], step, solvent.density, preparation.mean_pressure(conditions))
    viscosity = solvent.dynamic_viscosity / solvent.density * (step / grid.spacing[0] ** 2)
    vessel = preparation.Vessel(model._layout, model._tables_of_fluid, conditions, model._by_link)
    steadying = jnp.where(step < pace.step, zero + _STEADYING, _STEADYING_IN_TRUE_TIME)
    medium, no_force = Medium(viscosity, (), None, None, None, None, None, steadying), len(grid.cells) * (zero,)
    stepper = preparation.assemble(vessel, units, medium, no_force, "trt", backend)
    velocity = jnp.stack(no_force) if initial.velocity is None else initial.velocity
    first = initial.fluid or Fresh(velocity, _even_slope(model, time))
    return stepper, starting.first_state(stepper, first, time)


def _even_slope(model: "Electrokinetics", time: Compensated) -> Array | None:
    """The pressure between reservoirs that face each other. The lattice would squeeze the ions in building it up."""
    sides, cells = model._layout.sides, model.grid.cells
    given = {sides[n]: p for n, item in model.boundaries.items() if (p := getattr(item, "pressure", None)) is not None}
    for axis, count in enumerate(cells):
        if (axis, -1) in given and (axis, 1) in given:
            low, high = (jnp.mean(forcing_at(given[axis, sign], time)) for sign in (-1, 1))
            return low + (high - low) * (jnp.indices(cells, low.dtype)[axis] + 0.5) / count
    return None
