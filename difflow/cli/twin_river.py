"""The demo: a twin experiment on a meandering river."""

import itertools
import os
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase

from difflow import inverse, observe
from difflow import shallow_water as sw
from difflow.base.errors import InputError
from difflow.base.files import check_writable
from difflow.base.time_series import TimeSeries
from difflow.base.zoned import Zoned
from difflow.core.simulate import simulate
from difflow.datasets import meandering_river

TRUTH = {"channel": 0.03, "meadow": 0.05, "forest": 0.1}
FIRST_GUESS = 0.06
NOISE = 0.01
TOLERANCE = 0.05
DURATION = 1800.0


def picture_path(given: Path | None) -> Path:
    """By default the first of demo.png, demo_2.png and so on that replaces nothing."""
    names = itertools.chain(["demo.png"], (f"demo_{number}.png" for number in itertools.count(2)))
    path = given or Path(next(name for name in names if not os.path.lexists(name)))
    cure = "Give another path with --picture."
    if path.suffix and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} does not end as a picture does, in .png, .pdf or .svg. {cure}")
    check_writable([path], cure)
    return path


def run_demo(picture: Path | None) -> bool:
    """Say whether every value came back within the tolerance."""
    picture = picture_path(picture)
    river = meandering_river()
    mesh = river.mesh
    flood = TimeSeries([0, 500, 900, 1300, DURATION], [40, 60, 400, 400, 250])
    boundaries = {"inlet": sw.Discharge(flood), "outlet": sw.NormalDepth(river.slope)}

    def model(manning: dict[str, float]) -> sw.ShallowWater:
        return sw.ShallowWater(mesh, manning=Zoned(mesh.regions, manning), boundaries=boundaries)

    initial = {"depth": 0.7 * mesh.regions["channel"]}
    gauges = observe.Gauges("stage", river.points, np.arange(30, DURATION + 1, 30))
    print(
        f"A twin experiment: the gauge records are simulated from known Manning values, with {100 * NOISE:g} cm "
        f"of noise.\nA flood passes down {len(mesh.areas):,} cells of meandering river. Compiling and fitting...",
        flush=True,
    )
    run = simulate(model(TRUTH), initial=initial, until=DURATION, record={"levels": gauges})
    levels = run.records["levels"] + np.random.default_rng(0).normal(0, NOISE, run.records["levels"].shape)
    # A real gauge reports nothing while it is dry.
    levels = np.where(run.dry["levels"], np.nan, levels)

    problem = inverse.Problem(
        model(dict.fromkeys(TRUTH, FIRST_GUESS)),
        initial=initial,
        until=DURATION,
        unknowns={"n": inverse.Unknown(lambda m: m.manning.values, bounds=(0.01, 0.2))},
        data=[inverse.Observed(gauges, levels, sigma=NOISE, names=[f"G{i + 1}" for i in range(len(river.points))])],
    )
    fit = inverse.fit(problem)
    print(f"\n{fit}\n", flush=True)
    errors = {zone: fit.values["n"][zone] / true - 1 for zone, true in TRUTH.items()}
    for zone, true in TRUTH.items():
        print(f"  {zone:8} true {true:.3f}, recovered {fit.values['n'][zone]:.4f} ({errors[zone]:+.1%})")
    recovered = all(abs(error) <= TOLERANCE for error in errors.values())
    print(
        f"\n{'All' if recovered else 'NOT all'} are within {TOLERANCE:.0%} (back end: {run.backend}).",
        flush=True,
    )
    fit.plot(picture)
    print(f"The picture is in {picture}.")
    return recovered
