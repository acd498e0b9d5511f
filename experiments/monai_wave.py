"""Recovers Monai's input wave from its three measured gauges, starting from a flat sea."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import difflow as dfl
from difflow import datasets, inverse, observe
from difflow import shallow_water as sw

UNTIL, JUDGED, FIRST_SIGMA = 25.0, 18.0, 0.003
TIMES = np.linspace(0, UNTIL, 101)


def problem(case, sigma, order=1):
    flume = sw.ShallowWater(
        case.mesh, manning=case.manning, boundaries={"left": sw.Stage(dfl.TimeSeries(TIMES, 0 * TIMES))}, order=order
    )
    rows = np.flatnonzero(case.times <= UNTIL)[::5]
    wave = inverse.Unknown(lambda m: m.boundaries["left"].stage.values, scale=0.01, prior=inverse.Smooth(0.01, 4.0))
    gauges = observe.Gauges("stage", case.points, case.times[rows])
    data = [inverse.Observed(gauges, case.levels[rows], sigma, names=case.names)]
    return inverse.Problem(flume, initial=case.initial, until=UNTIL, unknowns={"wave": wave}, data=data)


def correlation(case, wave):
    judged = case.wave.times <= JUDGED
    return np.corrcoef(np.interp(case.wave.times, TIMES, wave)[judged], case.wave.values[judged])[0, 1]


def persistence(errors):
    """How many readings in a row are worth one independent reading. Times are the first axis."""
    spectrum = np.fft.rfft(np.nan_to_num(errors), 2 * len(errors), axis=0)
    products = np.fft.irfft(np.sum(np.abs(spectrum) ** 2, axis=1))[: len(errors)]
    # Beyond the first lag with no correlation left, the sum would gather only noise.
    return 2 * np.sum(products * np.cumprod(products > 0)) / products[0] - 1


def calibrate(cell_sizes, steps):
    """Each mesh starts from the fit on the one before, and takes its sigma from that fit's errors.

    The model's errors persist for seconds, so readings a quarter of a second apart are far from independent.
    """
    fit, sigma = None, FIRST_SIGMA
    for cell_size in cell_sizes:
        case = datasets.monai(cell_size=cell_size)
        fit = inverse.fit(problem(case, sigma), start=fit, steps=steps)
        print(f"{fit}\n\n{cell_size} m, sigma {sigma:.4f}: correlation {correlation(case, fit.values['wave']):.3f}\n")
        sigma = fit.rmse[0] * persistence(fit.predicted[0] - fit.problem.data[0].values) ** 0.5
    return case, fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell-sizes", type=float, nargs="+", default=[0.112, 0.056], help="in metres")
    parser.add_argument("--steps", type=int, default=40, help="on each mesh")
    options = parser.parse_args()
    case, fit = calibrate(options.cell_sizes, options.steps)
    _, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
    ax.plot(case.wave.times, case.wave.values, color="0.4", label="true")
    ax.plot(TIMES, fit.values["wave"], label="fitted")
    ax.set(xlabel="time (s)", ylabel="level at the inlet (m)")
    ax.legend()
    plt.savefig("monai_wave.png", dpi=90)
