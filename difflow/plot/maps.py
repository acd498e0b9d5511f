"""A value per cell, drawn as a map."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from difflow.base.arrays import concrete
from difflow.base.errors import InputError
from difflow.geometry.mesh import Mesh


def field(mesh: Mesh, values: Any, *, label: str | None = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Colour each cell by its value, or a vector's length. NaN cells are left clear, so maps can be stacked.

    A `label` adds a colour bar. `style` goes to matplotlib's PolyCollection: cmap, clim, alpha and so on.
    """
    values = concrete(values, "The values to draw", finite=False)
    if values.shape[:1] != mesh.areas.shape or values.shape[1:] not in ((), (2,)):
        raise InputError(f"The values have shape {values.shape}, but the mesh has {len(mesh.areas)} cells.")
    if values.ndim == 2:
        values = np.hypot(*values.T)
    if ax is None:
        _, ax = plt.subplots(figsize=(9, 5), layout="constrained")
    shown = ~np.isnan(values)
    style = {"linewidths": 0, "antialiased": False, "rasterized": True} | style
    cells = PolyCollection(list(mesh.nodes[mesh._corners[shown]]), array=values[shown], **style)
    ax.add_collection(cells)
    ax.update_datalim(mesh.nodes)
    ax.margins(0.01)
    ax.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    ax.ticklabel_format(useOffset=False, style="plain")
    if label is not None:
        bar = ax.figure.colorbar(cells, cax=ax.inset_axes((1.015, 0, 0.018, 1)))
        bar.set_label(label, parse_math=False)
    return ax
