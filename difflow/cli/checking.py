"""`difflow check`: what a case would cost, found without compiling its steps."""

import functools
from typing import Any

import jax
import numpy as np

from difflow.base.arrays import float_type
from difflow.base.display import counted
from difflow.base.errors import point_text, warn
from difflow.base.fields import per_cell
from difflow.base.time_series import find_time_series, forcing_values
from difflow.cases.case import Case
from difflow.cases.outputs import STREAMED
from difflow.cli.writing import check_writers
from difflow.core.outcome import begin
from difflow.core.request import read_request
from difflow.core.schedule import make_schedule, observer_times, read_max_steps
from difflow.geometry.mesh import Mesh
from difflow.inverse import Observed
from difflow.inverse.fitting import check_method
from difflow.shallow_water import Discharge, NormalDepth, Stage, Wall
from difflow.shallow_water.doubts import lowest_ground
from difflow.shallow_water.resolution import highest_ground, terrain_text, unresolved

# In m and m/s: the flood that is assumed wherever the case itself shows no faster wave.
_DEPTH, _SPEED = 1.0, 2.0
# The first state, the present one, the next, and a step's fluxes and slopes; by order.
_STATES = {1: 5, 2: 9}
# Metres. An inlet may lie in a pool, a little under the outlet's bed.
_UPHILL = 0.5


def check_case(case: Case) -> str:
    model, mesh = case.model, case.model.mesh
    check_writers(case)
    memory, (cell, step, is_assumed) = _memory(case), _shortest_step(case)
    warn_of_inflows(case)
    bed, sides = lowest_ground(model), np.sqrt(mesh.areas)
    flood = f"if water {_DEPTH:g} m deep passes it at {_SPEED:g} m/s" if is_assumed else "at the case's own depths"
    rows = {
        "Cells": f"{len(sides):,}, from {sides.min():.3g} to {sides.max():.3g} m across",
        "Extent": f"{point_text(mesh.nodes.min(axis=0))} to {point_text(mesh.nodes.max(axis=0))}",
        "System": f"{mesh.crs or 'none'!s:.80}",
        "Bed": f"{bed.min():.6g} to {highest_ground(model):.6g} m; {terrain_text(model)}",
        "Unresolved": f"\n{'':15}".join(unresolved(model)) or "nothing found",
        "Boundaries": f"\n{'':15}".join(_boundary(case, name, bed) for name in mesh.boundaries) or "walls all round",
        "Regions": ", ".join(_region(mesh, name) for name in mesh.regions),
        "Run": f"{case.until:,.10g} s from {case.start or 't = 0'}, order {model.order}, {float_type()}",
        "Limiting cell": mesh.describe(cell),
        "Steps": f"about {float(f'{case.until / step:.2g}'):,.0f} of {step:.2g} s, {flood}",
        "Memory": f"about {_size(memory)} of arrays on the device",
        "Snapshots": _streamed(case),
        "Observed": "; ".join(map(_readings, case.data)),
        "Unknowns": ", ".join(case.unknowns),
        "Results": str(case._output.folder),
    }
    if case.unknowns:
        check_method(case.problem(), case._fitting.get("optimiser"))
    return "\n".join(f"{title:15}{text}" for title, text in rows.items() if text)


def warn_of_inflows(case: Case) -> None:
    _warn_if_dry(case)
    _warn_if_uphill(case)


def _warn_if_uphill(case: Case) -> None:
    """A mesh's boundaries are often bare numbers, and so easily swapped."""
    conditions = {name: item for name, item in case.model.boundaries.items() if not isinstance(item, Wall)}
    inlets = [name for name, item in conditions.items() if isinstance(item, Discharge)]
    outlets = [name for name in conditions if name not in inlets]
    if not (inlets and outlets and all(isinstance(conditions[name], NormalDepth) for name in outlets)):
        return
    bed = lowest_ground(case.model)
    floors = {name: bed[case.model.mesh._cells_along(name)].min() for name in conditions}
    inlet, outlet = max(inlets, key=floors.__getitem__), min(outlets, key=floors.__getitem__)
    if floors[outlet] > floors[inlet] + _UPHILL:
        warn(
            f'{case.path} lets water in at "{inlet}", on a bed of {floors[inlet]:g} m, and out at "{outlet}", on a '
            f"higher one of {floors[outlet]:g} m. If the two are swapped, exchange their names."
        )


def _boundary(case: Case, name: str, bed: np.ndarray) -> str:
    kind, cells = type(case.model.boundaries.get(name, Wall())).__name__, case.model.mesh._cells_along(name)
    lowest = cells[bed[cells].argmin()]
    return f"{name} ({kind}), lowest at {point_text(case.model.mesh.centroids[lowest])}, on a bed of {bed[lowest]:g} m"


def _region(mesh: Mesh, name: str) -> str:
    mask, cover = mesh.regions[name], mesh._covers.get(name)
    parts = 0 if cover is None else int(np.sum(cover.samples.any(axis=(0, 1)) & ~mask))
    return f"{name} ({mask.sum():,} cells{f', and a part of {parts:,} more' * bool(parts)})"


def _warn_if_dry(case: Case) -> None:
    model = case.model
    has_inlet = any(isinstance(item, Discharge | Stage) for item in model.boundaries.values())
    if not (has_inlet or model.sources or model.rain is not None or _first_depth(case).any()):
        warn(f"{case.path} starts dry, and nothing lets water in. Give it an initial stage, an inflow or rain.")


def _readings(data: Observed) -> str:
    span = "" if data.times is None else f" from {data.times[0]:,.10g} to {data.times[-1]:,.10g} s"
    return f"{data!r}, {counted(int(data._is_measured.sum()), 'reading')}{span}"


def _on_cells(case: Case, field: Any) -> np.ndarray:
    return np.asarray(per_cell(field, case.model.mesh.areas.shape).high, np.float64)


def _first_depth(case: Case) -> np.ndarray:
    initial = case.model._read_initial(case.initial)
    return np.maximum(_on_cells(case, initial.level) - initial.is_stage * lowest_ground(case.model), 0)


def _shortest_step(case: Case) -> tuple[int, float, bool]:
    """The limiting cell, its step, and whether the assumed flood sets it."""
    model, mesh, depth = case.model, case.model.mesh, _first_depth(case)
    bed, gravity = lowest_ground(model), float(model.gravity)
    for name, condition in model.boundaries.items():
        if isinstance(condition, Stage):
            cells = mesh._cells_along(name)
            depth[cells] = np.maximum(depth[cells], np.max(np.asarray(forcing_values(condition.stage))) - bed[cells])
    speed = np.hypot(*np.asarray(model._read_initial(case.initial).velocity).T)
    waves, assumed = speed + np.sqrt(gravity * depth), _SPEED + np.sqrt(gravity * _DEPTH)
    corners = mesh.nodes[mesh._corners]
    perimeters = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=-1).sum(axis=1)
    rates = np.maximum(waves, assumed) * perimeters / (2 * mesh.areas)
    cell = int(rates.argmax())
    return cell, float(model._courant.thaw()) / rates[cell], bool(waves[cell] < assumed)


def _memory(case: Case) -> int:
    """Traces the start of the run, which also raises and warns as the run would."""
    options, inputs, start = read_request(case.model, case.initial, case.record, "xla", "reverse", None, None)
    times = observer_times(dict(options.observers), start, case.until)
    schedule = make_schedule(find_time_series(case.model), times, start, case.until, read_max_steps(case._max_steps))
    course, carry, rows = jax.eval_shape(functools.partial(begin, options), inputs, schedule)
    return (
        _bytes((inputs, course)) + _STATES[case.model.order] * _bytes(carry.state) + 2 * _bytes((carry.memories, rows))
    )


def _streamed(case: Case) -> str:
    if (snapshots := case.record.get(STREAMED)) is None:
        return ""
    frames, fields = len(snapshots._schedule(0, case.until)), snapshots.fields  # pyright: ignore[reportAttributeAccessIssue]
    size = frames * (len(fields) + ("velocity" in fields)) * len(case.model.mesh.areas) * float_type().itemsize
    return f"{frames:,} frames, {_size(size)} on disk"


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _size(count: int) -> str:
    unit, name = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{float(f'{count / unit:.2g}'):g} {name}"
