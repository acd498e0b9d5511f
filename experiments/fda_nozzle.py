"""Fits the inflow of the FDA's nozzle, in 3-D, to its measured PIV profiles at a throat Reynolds number of 500.

A quarter of the pipe is simulated, between two mirror planes. A fit takes minutes on an H100, and days on a CPU.
"""

import argparse
import functools
import itertools
import operator

import matplotlib.pyplot as plt
import numpy as np

import difflow as dfl
from difflow import datasets, inverse, lbm, observe, plot, shapes

RADIUS, INLET, OUTLET = 0.006, -0.1, 0.2
SIGMA = 0.02
TOLERANCE = 1e-3


def build(case, flow_rate, cells_across):
    """Along x, with `cells_across` the radius of the wide pipe, and Poiseuille flow coming in."""
    corners = [(INLET, RADIUS), *case.wall[1:-1], (OUTLET, RADIUS)]
    pieces = [
        shapes.Cylinder((start, 0, 0), (end, 0, 0), first, last)
        for (start, first), (end, last) in itertools.pairwise(corners)
        if end > start
    ]
    cells = (round((OUTLET - INLET) / RADIUS) * cells_across, cells_across, cells_across)
    inflow = lbm.Velocity(
        flow_rate / (np.pi * RADIUS**2), profile=lambda x, y, z: 2 * np.maximum(1 - (y**2 + z**2) / RADIUS**2, 0)
    )
    return lbm.LatticeBoltzmann(
        dfl.Grid(size=(OUTLET - INLET, RADIUS, RADIUS), cells=cells, origin=(INLET, 0, 0)),
        viscosity=case.viscosity,
        density=case.density,
        max_speed=0.7,
        collision="regularised",
        solid=~functools.reduce(operator.or_, pieces),
        boundaries={"left": inflow, "right": lbm.Outflow(), ("bottom", "back"): lbm.Symmetry()},
    )


def calibrate(case, model, used):
    """The measured plane is taken at 45° to the grid, folded into the quarter."""
    along, aside = case.points[:, 0], np.abs(case.points[:, 1]) / np.sqrt(2)
    values = np.full((len(along), 3), np.nan)
    values[used, 0] = case.axial_velocity[used]
    problem = inverse.Problem(
        model,
        until=None,
        tolerance=TOLERANCE,
        unknowns={"mean speed": inverse.Unknown(lambda m: m.boundaries["left"].velocity, bounds=(0.005, 0.1))},
        data=[inverse.Observed(observe.Gauges("velocity", np.column_stack([along, aside, aside])), values, SIGMA)],
    )
    return inverse.fit(problem)


def draw(case, fit, run, held_out, path):
    stations = np.unique(case.points[:, 0])
    figure = plt.figure(figsize=(12, 9), layout="constrained")
    panels = figure.add_gridspec(1 + -(-len(stations) // 4), 4)
    ax = figure.add_subplot(panels[0, :])
    plot.field(run.geometry, run.fields["speed"], ax=ax, label="speed (m/s)", plane={"z": 0}, solid=~run.wet)
    ax.set_aspect("auto")
    for number, station in enumerate(stations):
        here = np.flatnonzero(case.points[:, 0] == station)
        here = here[np.argsort(case.points[here, 1])]
        ax, radius = figure.add_subplot(panels[1 + number // 4, number % 4]), 1e3 * case.points[here, 1]
        ax.plot(radius, case.axial_velocity[here], ".", color="gray", markersize=2, label="measured")
        ax.plot(radius, fit.predicted_before[0][here, 0], ":", color="C1", label="start")
        ax.plot(radius, fit.predicted[0][here, 0], color="C0", label="fitted")
        ax.set(
            title=f"x = {1e3 * station:g} mm" + ", held out" * bool(held_out[here[0]]), xlabel="r (mm)", ylabel="m/s"
        )
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=18, help="across the radius of the wide pipe")
    parser.add_argument("--start", type=float, default=0.5, help="as a share of the pumped flow")
    parser.add_argument("--picture", default="fda_nozzle.png")
    options, case = parser.parse_args(), datasets.fda_nozzle()
    # Every third station.
    held_out = np.unique(case.points[:, 0], return_inverse=True)[1] % 3 == 2
    fit = calibrate(case, build(case, options.start * case.flow_rate, options.cells), ~held_out)
    print(fit, flush=True)
    run = dfl.steady_state(fit.model, tolerance=TOLERANCE, record={n: observe.FlowRate(n) for n in ("left", "right")})
    inflow, outflow = (4 * abs(float(run.records[side])) / case.flow_rate for side in ("left", "right"))
    print(f"The fitted inflow is {inflow:.4f} of the pumped flow, and {outflow:.4f} leaves; {run.steps:,} steps.")
    for name, chosen in (("fitted", ~held_out), ("held-out", held_out)):
        errors = [(values[0][:, 0] - case.axial_velocity)[chosen] for values in (fit.predicted_before, fit.predicted)]
        before, after = np.sqrt(np.mean(np.square(errors), axis=1))
        print(f"RMSE at {chosen.sum():,} {name} points: {before:.4f} to {after:.4f} m/s")
    draw(case, fit, run, held_out, options.picture)
