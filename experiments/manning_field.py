"""A twin experiment: a Manning value for every cell of a river, from gauges, judged at other gauges.

It fits several meshes, and plots the cost against the number of unknowns. The finest needs a GPU.
"""

import argparse
import time

import jax
import matplotlib.pyplot as plt
import numpy as np

import difflow as dfl
from difflow import datasets, inverse, observe
from difflow import shallow_water as sw

GUESS, NOISE, UNTIL = 0.045, 0.005, 900.0
FITTED, HELD_OUT = 60, 40


def true_manning(x, y):
    """Woods and clearings, which are no draw from the prior."""
    patches = [(250, -110, 0.9), (520, 90, -0.5), (760, -40, 0.7), (1020, 110, 0.8), (420, -20, -0.4)]
    return 0.04 * np.exp(sum(rise * np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * 80**2)) for a, b, rise in patches))


def set_up(spacing):
    """The problem, in which held-out gauges are gaps; and all the gauges' levels."""
    river = datasets.meandering_river(cell_size=spacing)
    mesh, random = river.mesh, np.random.default_rng(0)
    ends = {
        "inlet": sw.Discharge(dfl.TimeSeries([0, 300, UNTIL], [500, 900, 700])),
        "outlet": sw.NormalDepth(river.slope),
    }
    run = {"initial": {"stage": lambda x, y: 11.2 - river.slope * x}, "until": UNTIL}
    points = random.uniform((30, -170), (1170, 170), (FITTED + HELD_OUT, 2))
    gauges = observe.Gauges("stage", points, np.arange(150, UNTIL + 1, 150))
    truth = dfl.simulate(sw.ShallowWater(mesh, manning=true_manning, boundaries=ends), record={"g": gauges}, **run)
    levels = truth.records["g"] + random.normal(0, NOISE, truth.records["g"].shape)
    problem = inverse.Problem(
        sw.ShallowWater(mesh, manning=np.full(len(mesh.areas), GUESS), boundaries=ends),
        unknowns={"n": inverse.Unknown(lambda m: m.manning, bounds=(0.01, 0.3), prior=inverse.Smooth(0.015, 300))},
        data=[inverse.Observed(gauges, np.where(np.arange(len(points)) < FITTED, levels, np.nan), NOISE)],
        **run,
    )
    return problem, np.asarray(levels)


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def calibrate(spacing):
    """The fit's unknowns, its seconds, and the seconds that one-sided differences would take for its gradients."""
    problem, levels = set_up(spacing)
    fit = inverse.fit(problem, steps=200)
    for _ in range(2):
        began = time.perf_counter()
        jax.block_until_ready(fit.simulate({"g": problem.data[0].observer}))
    forward, count = time.perf_counter() - began, fit.values["n"].size
    before, after = (rmse((found[0] - levels)[:, FITTED:]) for found in (fit.predicted_before, fit.predicted))
    truth = true_manning(*problem.model.mesh.centroids.T)
    print(
        f"{count:7,} cells: {fit.simulations} gradients in {fit.seconds:.0f} s, converged {fit.converged}. RMSE "
        f"{1e3 * fit.rmse[0]:.1f} mm fitted; held out {1e3 * before:.1f} -> {1e3 * after:.1f} mm. n off by "
        f"{rmse(GUESS - truth):.4f} -> {rmse(fit.values['n'] - truth):.4f}. One run takes {forward:.3f} s.",
        flush=True,
    )
    return count, fit.seconds, fit.simulations * (count + 1) * forward


def draw_costs(costs, path):
    counts, adjoint, differences = np.transpose(costs)
    _, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    ax.loglog(counts, differences, "s--", color="0.45", label="finite differences (runs needed × one run's time)")
    ax.loglog(counts, adjoint, "o-", label="difflow (measured, with compilation)")
    ax.set(xlabel="unknowns, one for each cell", ylabel="seconds for a fit", title=jax.devices()[0].device_kind)
    ax.legend(fontsize=9)
    plt.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--spacings", type=float, nargs="+", default=[60, 20, 6.5, 2.15], help="of the cells, in metres"
    )
    draw_costs([calibrate(spacing) for spacing in parser.parse_args().spacings], "fit_cost.png")
