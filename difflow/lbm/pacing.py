"""The time step of a model and the regime that it puts a run in. `maths` is NumPy, or JAX inside a trace."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from difflow.base.arrays import is_traced
from difflow.base.errors import InputError, quoted, warn
from difflow.base.time_series import forcing_values
from difflow.core.model import Balance
from difflow.lbm.boundaries import Outflow, Pressure, Wall
from difflow.lbm.drives import top_speed
from difflow.lbm.units import Regime, shortened

if TYPE_CHECKING:
    from difflow.lbm.model import LatticeBoltzmann


def side_pressures(boundaries: dict[str, Any], maths: Any) -> list[Any]:
    open_sides = [item for item in boundaries.values() if isinstance(item, Pressure | Outflow)]
    return [maths.asarray(forcing_values(side.pressure) if isinstance(side, Pressure) else 0.0) for side in open_sides]


def _head(model: "LatticeBoltzmann", maths: Any) -> Any:
    """The range of pressure over density that the sides and the weight of the fluid will bring about."""
    sides = [values.ravel() for values in side_pressures(model.boundaries, maths)]
    pressures = maths.concatenate(sides or [maths.zeros(1)])
    pull = maths.abs(maths.asarray(forcing_values(model.acceleration))).reshape(-1, len(model.grid.cells)).max(axis=0)
    heights = np.where(model.grid._wraps, 0, model.grid.size).astype(pull.dtype)
    return maths.ptp(pressures) / maths.asarray(model.density) + maths.sum(pull * heights)


def time_step(model: "LatticeBoltzmann", longest: Any, maths: Any) -> Any:
    if model._is_step_given:
        return longest
    model = lax.stop_gradient(model) if maths is jnp else model
    return shortened(longest, model.grid.spacing[0], maths.asarray(model.viscosity), _head(model, maths), maths)


def regime(model: "LatticeBoltzmann") -> Regime:
    if is_traced(model):
        raise InputError("The step and its checks need concrete values. Read them outside jit, grad and vmap.")
    longest, speed = model._pace.on_host()
    speed = max([speed, *map(top_speed, model.boundaries.values())])
    numbers = (time_step(model, longest, np), model.viscosity, speed, _head(model, np))
    return Regime(model.grid.spacing[0], *map(float, numbers))


def review(model: "LatticeBoltzmann", fields: dict[str, Array], mass: Balance) -> None:
    """Warn of what only the finished run shows."""
    speed, spread = map(float, _extremes(fields["speed"], fields["pressure"]))
    planned = regime(model)
    found = planned._replace(speed=speed, head=spread / float(model.density))
    for doubt in sorted(found.doubts().keys() - planned.doubts().keys()):
        warn(found.doubts()[doubt])
    if not side_pressures(model.boundaries, np):
        _review_closed(model, mass, planned.speed)


def _review_closed(model: "LatticeBoltzmann", mass: Balance, speed: float) -> None:
    flows = np.array(list(mass.boundaries.values()), float)
    if abs(flows.sum()) > max(0.01 * np.abs(flows).sum(), 1e-4 * float(mass.final)):
        warn(
            f"The Velocity at {quoted(mass.boundaries)} let in a net {flows.sum() / float(mass.final):.2g} times the "
            "fluid there is, with no open side to pass it on, so it was taken away evenly all over. Give a side an "
            "Outflow or a Pressure."
        )
    for name, (axis, _) in model._layout.sides.items():
        wall = model.boundaries.get(name)
        if isinstance(wall, Wall) and wall.velocity is not None:
            across = np.asarray(forcing_values(wall.velocity))[..., axis].mean()
            if abs(across) > 0.01 * speed:
                warn(
                    f'The Wall "{name}" moves through itself at {across:.3g} m/s in a closed box, so fluid is '
                    "made or lost evenly all over. If fluid should cross it, use a Velocity and an open side."
                )


@jax.jit
def _extremes(speed: Array, pressure: Array) -> Array:
    """The top speed, and the range of an even slope with the pressure's spread: sharp corners have no bound."""
    return jnp.stack([speed.max(), 12**0.5 * jnp.std(pressure)])
