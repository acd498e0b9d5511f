"""Darcy's permeability from a steady flow."""

import jax.numpy as jnp
from jax import Array

from difflow.base.arrays import holds, is_traced
from difflow.base.errors import InputError
from difflow.base.time_series import find_time_series, forcing_values
from difflow.lbm.abstract_model import AbstractLatticeModel
from difflow.lbm.boundaries.conditions import Outflow, Pressure, evaluated


def permeability(model: AbstractLatticeModel, velocity: Array) -> Array:
    """k in ⟨u⟩ = (k/ν)(a - ∇p/ρ), where ⟨u⟩ is the mean over the whole grid, solid included."""
    grid = model.grid
    cure = "Drive the flow by a constant, uniform acceleration, or by a Pressure on two opposite sides."
    if find_time_series(model) or jnp.ndim(forcing_values(model.acceleration)) != 1:
        raise InputError(f"A permeability needs one steady drive. {cure}")
    if not isinstance(model.viscosity, Array) or model.viscosity.ndim:
        raise InputError("A permeability needs one viscosity for all the fluid. Give a number.")
    if velocity.shape[:-1] != grid.cells:
        raise InputError(
            f"The run has {velocity.shape[:-1]} cells and the model {grid.cells}. Pass the model's own run."
        )
    acceleration, driving_force, sides = forcing_values(model.acceleration), [], list(grid.sides)
    for axis, length in enumerate(grid.size):
        ends = [model.boundaries.get(name) for name in sides[2 * axis : 2 * axis + 2]]
        if all(isinstance(end, Pressure | Outflow) for end in ends):
            first, last = (end if isinstance(end, Pressure) else Pressure(0.0) for end in ends)
            low, high = (
                jnp.mean(forcing_values(end._above(jnp.mean(forcing_values(evaluated(last.pressure))))))
                for end in (first, last)
            )
            driving_force.append(acceleration[axis] + (low - high) / (model.density * length))
        else:
            # Against a closed side, a weight only builds pressure.
            driving_force.append(acceleration[axis] * float(grid.is_periodic[axis]))
    driving_force = jnp.stack(driving_force)
    if not is_traced(driving_force) and holds(lambda force: force == 0, driving_force):
        raise InputError(f"Nothing drives the flow along an open or periodic axis. {cure}")
    mean, size = velocity.reshape(-1, len(grid.cells)).mean(axis=0), jnp.max(jnp.abs(driving_force))
    return model.viscosity / size * jnp.sum(mean * driving_force / size) / jnp.sum((driving_force / size) ** 2)
