"""Calibrates Manning's n in four zones of the Malpasset valley against 26 measured levels.

A fit takes about a minute on an H100, and hours on a CPU.
"""

import argparse
import time

import equinox as eqx
import jax
import numpy as np

import difflow as dfl
from difflow import datasets, inverse, observe
from difflow import shallow_water as sw

UNTIL = 2400.0
PUBLISHED_N = 0.033
POLICE = slice(0, 17)
SIGMA = 3.0


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def build(case):
    manning = dfl.Zoned(case.mesh.regions, dict.fromkeys(case.mesh.regions, PUBLISHED_N))
    return sw.ShallowWater(case.mesh, manning=manning), observe.Peak("stage", case.points)


def calibrate(case, levels):
    valley, marks = build(case)
    problem = inverse.Problem(
        valley,
        initial=case.initial,
        until=UNTIL,
        unknowns={"n": inverse.Unknown(lambda m: m.manning.values, bounds=(0.01, 0.2))},
        data=[inverse.Observed(marks, levels, sigma=SIGMA, names=case.names)],
    )
    return inverse.fit(problem)


def report_fit(case, picture):
    began = time.perf_counter()
    fit = calibrate(case, case.levels)
    seconds = time.perf_counter() - began
    before, after = fit.predicted_before[0] - case.levels, fit.predicted[0] - case.levels
    print(f"{fit}\n\nOne fit took {seconds:.1f} s with compilation, on {jax.devices()[0].device_kind}.")
    print(f"RMSE on the 17 police marks: {rmse(before[POLICE]):.2f} m, {rmse(after[POLICE]):.2f} m fitted.")
    cut = 1 - rmse(after) / rmse(before)
    print(
        f"RMSE on all 26 points: {rmse(before):.2f} m, {rmse(after):.2f} m fitted: {cut:.1%} less.",
        flush=True,
    )
    fit.plot(picture)
    print(f"The picture is in {picture}.", flush=True)


def report_held_out(case, folds):
    """Points are dealt to the folds in turn going downstream, so that each fold spans the valley."""
    fold_of = np.argsort(np.argsort(case.points[:, 0])) % folds
    before, held_out = np.empty((2, len(case.levels)))
    for fold in range(folds):
        hidden = fold_of == fold
        fit = calibrate(case, np.where(hidden, np.nan, case.levels))
        before[hidden], held_out[hidden] = fit.predicted_before[0][hidden], fit.predicted[0][hidden]
        values = ", ".join(f"{zone} {n:.3f}" for zone, n in fit.values["n"].items())
        print(
            f"Fold {fold + 1}: {values}; RMSE {fit.rmse[0]:.2f} m fitted, "
            f"{rmse((held_out - case.levels)[hidden]):.2f} m on its {hidden.sum()} held-out points.",
            flush=True,
        )
    print(
        f"RMSE on all 26 points, each predicted by a fit that never saw it: {rmse(held_out - case.levels):.2f} m "
        f"({rmse(before - case.levels):.2f} m at n = {PUBLISHED_N})."
    )


def zone_gradient(case):
    valley, marks = build(case)

    def loss(values):
        model = eqx.tree_at(lambda m: m.manning.values, valley, values)
        run = dfl.simulate(model, initial=case.initial, until=UNTIL, record={"marks": marks})
        return 0.5 * (((run.records["marks"] - case.levels) / SIGMA) ** 2).sum()

    return {zone: float(slope) for zone, slope in jax.grad(loss)(valley.manning.values).items()}


def report_precision(case):
    single = zone_gradient(case)
    with jax.enable_x64():
        double = zone_gradient(case)
    for zone, exact in double.items():
        print(
            f"d(loss)/dn, {zone:7} float32 {single[zone]:10.4f}  float64 {exact:10.4f}  {single[zone] / exact - 1:+.2%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="malpasset.png", help="where to save the picture")
    parser.add_argument("--hold-out", type=int, choices=range(2, 27), metavar="FOLDS", help="also cross-validate")
    parser.add_argument("--precision", action="store_true", help="only compare the gradient in float32 and float64")
    arguments = parser.parse_args()
    malpasset = datasets.malpasset()
    if arguments.precision:
        report_precision(malpasset)
    else:
        report_fit(malpasset, arguments.picture)
        if arguments.hold_out:
            report_held_out(malpasset, arguments.hold_out)
