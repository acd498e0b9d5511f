"""What is allowed, but is probably not what was meant."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from difflow.base.time_series import forcing_values
from difflow.core.model import Balance
from difflow.sph.boundaries import Outflow
from difflow.sph.layout import Layout, host_layout
from difflow.sph.physics import SOUND_RATIO

if TYPE_CHECKING:
    from difflow.sph.model import Fluid

# Of the density.
_MOST_COMPRESSION = 0.03


def of_shapes(layout: Layout) -> list[str]:
    arms = host_layout(layout.plan)[1].arms
    return [
        f'The body "{name}" is only {layers:.0f} particle{"s" * bool(layers > 1)} thick, so water will feel through it '
        "and may cross it. Make it three spacings thick, or lower spacing."
        for name, points in arms.items()
        if (layers := np.round(np.ptp(points, axis=1) / layout.grid.spacing).min() + 1) < 3
    ]


def of_speeds(model: "Fluid") -> list[str]:
    layout, limit, found = model._layout, float(model.max_speed), []
    water = host_layout(layout.plan)[1].water[:, : layout.count]
    gravity = np.abs(np.atleast_2d(forcing_values(model.gravity))).max(axis=0) * ~np.array(layout.grid._wraps)
    head = float(gravity @ (np.ptp(water, axis=1) + layout.grid.spacing)) if layout.count else 0
    if (squeeze := head / (SOUND_RATIO * limit) ** 2) > _MOST_COMPRESSION:
        found.append(
            f"At max_speed = {limit:g} m/s the water's own weight squeezes it by {squeeze:.0%}. "
            f"Raise max_speed to {math.sqrt(head):.2g} m/s for 1 %, or to twice that if the water collapses."
        )
    for name, item in (model.boundaries | model.bodies).items():
        velocity = [0] if isinstance(item, Outflow) else np.asarray(forcing_values(item.velocity))
        if (speed := np.linalg.norm(velocity, axis=-1).max()) > 1.5 * limit:
            found.append(f'"{name}" moves at {speed:.3g} m/s, but max_speed is {limit:g} m/s. Raise max_speed.')
    return found


def of_results(model: "Fluid", fields: dict[str, Any], balance: dict[str, Balance]) -> list[str]:
    layout, found = model._layout, []
    for side, gain in balance["mass"].boundaries.items():
        if side not in layout.plan.open_sides and (count := round(-float(gain / model.density) / layout.volume)):
            found.append(
                f'{count:,} particle{"s" * (count > 1)} went through the wall "{side}", and left the run. Raise '
                "max_speed, and see that no body squeezes water against that wall."
            )
    density = np.asarray(fields["density"])
    squeeze = np.abs(density[density > 0] / float(model.density) - 1)
    if squeeze.size and (typical := np.quantile(squeeze, 0.9)) > 2 * _MOST_COMPRESSION:
        found.append(
            f"A tenth of the water ends {typical:.0%} or more from its density at rest, so it was far from "
            f"incompressible. Raise max_speed from {float(model.max_speed):g} m/s."
        )
    return found
