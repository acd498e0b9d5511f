"""Friction and flow on terrain that is finer than the cells. Each function gives figures that tests check.

The Elbe and the rain case read their terrain from the folders `DIFFLOW_DATA` and `formats` beside it. Their finest
runs need a GPU. Give words to run only the cases that have one in their name.
"""

import os
import sys
import warnings
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

import difflow as dfl
from difflow import inverse, observe
from difflow import shallow_water as sw

MANNING, SLOPE = 0.03, 1e-3


def turned(degrees):
    """Functions for the distances along a line at that angle and across it."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (lambda x, y: cos * x + sin * y), (lambda x, y: cos * y - sin * x)


def sampled(function, size, pixel, origin=(0, 0)):
    x, y = (origin[axis] + np.arange(pixel / 2, size[axis], pixel) for axis in (0, 1))
    return dfl.Raster(function(x[None], y[::-1, None]), pixel_size=pixel, origin=origin)


def parabola(across):
    """A channel 20 m wide and 2.5 m deep, in a plain that rises from it."""
    return np.minimum(2.5 * (across / 10) ** 2, 2.5 + 0.02 * (np.abs(across) - 10))


def conveyance(level, manning=lambda across: MANNING):
    across = np.linspace(-100, 100, 40001)
    return np.trapezoid(np.maximum(level - parabola(across), 0) ** (5 / 3) / manning(across), across)


def parabolic_river(
    cell, degrees, *, terrain="fine", shape="quad", level=1.887, reach=10.0, length=None, woods=None, **options
):
    """A model, the start of its uniform flow, and each cell's distance along it. Beyond its banks n may be `woods`.

    `terrain` is "fine" pixels, "coarse" ones as large as the cells, or one value a "cell".
    """
    (along, across), length = turned(degrees), length or max(60 * cell, 600)
    direction, pixel = (along(1, 0), along(0, 1)), min(cell / 4, 1.25)
    size = 40 * np.ceil((length * np.array(direction) + (0, 240)) / 40)
    raster = sampled(lambda x, y: parabola(across(x, y)) - SLOPE * along(x, y), size, pixel, (0, -117.5))
    if terrain == "coarse":
        means = raster.values.reshape(-1, k := round(cell / pixel), raster.values.shape[1] // k, k).mean(axis=(1, 3))
        raster = dfl.Raster(means, pixel_size=cell, origin=raster.origin)
    near = reach + 1.5 * cell
    mesh = dfl.Mesh.from_raster(raster, cell_size=cell, shape=shape, within=lambda x, y: np.abs(across(x, y)) < near)
    manning, by_place = MANNING, lambda _: MANNING
    if woods is not None:
        regions = {"river": lambda x, y: np.abs(across(x, y)) < 10, "woods": lambda x, y: np.abs(across(x, y)) >= 10}
        mesh, by_place = mesh.replace(regions=regions), lambda across: np.where(np.abs(across) < 10, MANNING, woods)
        manning = dfl.Zoned(mesh.regions, {"river": MANNING, "woods": woods})
    discharge = conveyance(level, by_place) * SLOPE**0.5
    # The outlet cuts the river at a slant, so each metre of it passes less by the cosine.
    ends = {"left": sw.Discharge(discharge), "right": sw.NormalDepth(SLOPE * direction[0] ** 2)}
    bed = np.array(mesh.bed) if terrain == "cell" else None
    model, places = (
        sw.ShallowWater(mesh, bed=bed, manning=manning, boundaries=ends, **options),
        along(*mesh.centroids.T),
    )
    return model, {"stage": level - SLOPE * places, "velocity": direction}, places / length, by_place


def implied_manning(cell, degrees, *, level=1.887, **options):
    """The n that the steady level in the parabolic channel implies, over the true one."""
    model, initial, places, manning = parabolic_river(cell, degrees, level=level, **options)
    length = np.ptp(initial["stage"]) / np.ptp(places) / SLOPE
    fields = dfl.simulate(model, initial=initial, until=max(2.5 * length, 2500), progress=False).fields
    weights = np.asarray(fields["depth"]) * (np.abs(places - 0.35) < 0.15)
    found = level + np.average(np.asarray(fields["stage"]) - initial["stage"], weights=weights)
    return conveyance(found, manning) / conveyance(level, manning)


def staircase(degrees, *, banks=False, order=1, half_width=15.0):
    """A rectangular channel on cells of 10 m, between walls or steps of 6 m: its depth and n, over the true ones."""
    (along, off), length, discharge = turned(degrees), 1500, 4.56 * half_width
    mesh = dfl.Mesh.rectangle(size=(1700, 1700), cells=(170, 170), origin=(-100, -100)).replace(boundaries={})
    edge = half_width + 20 * banks
    mesh = mesh.without(lambda x, y: (np.abs(off(x, y) - 0.1) > edge) | (np.abs(along(x, y) - length / 2) > length / 2))
    mesh = mesh.replace(boundaries={"out": lambda x, y: along(x, y) > length - 10})
    inside, places = np.abs(off(*mesh.centroids.T) - 0.1) < half_width, along(*mesh.centroids.T)
    flow = discharge * length / mesh.areas[inside].sum()
    normal = (flow * MANNING / SLOPE**0.5) ** 0.6
    model = sw.ShallowWater(
        mesh,
        bed=6 * ~inside - SLOPE * places,
        manning=MANNING,
        order=order,
        boundaries={"out": sw.Stage(normal - SLOPE * length)},
        sources=[sw.Source(inside & (places < 40), discharge)],
    )
    fields = dfl.simulate(model, initial={"stage": normal - SLOPE * places}, until=4000, progress=False).fields
    reach = inside & (places > 200) & (places < 600)
    depth, stage = (np.asarray(fields[name])[reach] for name in ("depth", "stage"))
    loss = -np.polyfit(places[reach], stage + (flow / depth) ** 2 / 19.62, 1)[0]
    return depth.mean() / normal, depth.mean() ** (5 / 3) * loss**0.5 / flow / MANNING


def meander(cell, level=1.9, order=1):
    """The discharge of a winding channel at that level over a valley slope of 0.001, from four of its bends."""
    line = np.arange(-160, 480, 0.1)
    tree = KDTree(np.column_stack([line, 117 + 45 * np.sin(2 * np.pi * line / 320)]))

    def bend(x, y):
        distance = tree.query(np.stack(np.broadcast_arrays(x, y), axis=-1))[0]
        return np.minimum(2.5 * (distance / 10) ** 2, 2.5) + 0.08 * np.maximum(np.abs(y - 117) - 80, 0)

    heights = np.tile(sampled(bend, (320, 240), 0.625).values, 4) - SLOPE * np.arange(0.3125, 1280, 0.625)[None]
    mesh = dfl.Mesh.from_raster(dfl.Raster(heights, pixel_size=0.625), cell_size=cell)
    x, found = mesh.centroids[:, 0], []
    # Two discharges, each corrected for the slope that it takes, bracket the level.
    for discharge in (26.0, 29.0) if level < 2.5 else (125.0, 145.0):
        ends = {"left": sw.Discharge(discharge), "right": sw.Stage(level - 1.28)}
        model = sw.ShallowWater(mesh, manning=MANNING, boundaries=ends, order=order)
        fields = dfl.simulate(model, initial={"stage": level - SLOPE * x}, until=4000, progress=False).fields
        depth, surface = np.asarray(fields["depth"]), np.asarray(fields["stage"]) + SLOPE * x
        high, low = (np.average(surface, weights=depth * (np.abs(x - middle) < 160)) for middle in (320, 640))
        found.append(((high + low) / 2, np.log(discharge / np.sqrt(1 + (high - low) / 320 / SLOPE))))
    return float(np.exp(np.polyval(np.polyfit(*zip(*found, strict=True), 1), level)))


def without_survey(model):
    """Only gauges read it, and without it every terrain shares one compiled run."""
    return eqx.tree_at(lambda m: m._ground, model, type(model._ground)(model._ground.tables, None, None, None))


def overflow(degrees, *, place=(153, 50), level=2.4, tail=None, breach=None, cell=10, shape="quad", tilt=0.0):
    """The flow over an embankment 2 m high, or through a `breach` 4 m wide down to that level, over critical flow.

    The sign of a small `tilt` decides on which side of the crest each cell has its lowest point.
    """
    (along, across), is_cut = turned(degrees), breach is not None

    def ground(x, y):
        x, y = x - place[0], y - place[1]
        top = np.where(np.abs(across(x, y)) < 2, breach, 2) if is_cut else 2
        return np.clip(2.75 - np.abs(along(x, y)) / 2, 0, top) + tilt * x

    mesh = dfl.Mesh.rectangle(size=(300, 100), cells=(300 // cell, 100 // cell), shape=shape)
    ends = {"left": sw.Stage(level), "right": sw.Stage(-1.0 if tail is None else tail)}
    model = without_survey(sw.ShallowWater(mesh, bed=sampled(ground, (300, 100), 0.5), manning=0.01, boundaries=ends))
    start = {"stage": np.where(along(*(mesh.centroids - place).T) < -cell, level, tail or -1.0)}
    record = {"flow": observe.FlowRate("right", np.arange(2000, 3001, 10))}
    flow = -float(dfl.simulate(model, initial=start, until=3000, record=record, progress=False).records["flow"].mean())
    width, head = (4, level - breach) if is_cut else (100 / along(1, 0), level - 2)
    return flow / (1.705 * width * (head + (flow / 100 / level) ** 2 / 19.62) ** 1.5)


def breaches(floor, shape, count=90, seed=2):
    """At seeded angles and places on cells of 20 m. Every other one is within 2.5 m of a node in x and y."""
    random = np.random.default_rng(seed)
    places = (160, 60) + random.uniform(-1, 1, (count, 2)) * np.resize([10, 2.5], count)[:, None]
    cases = zip(random.uniform(-45, 45, count), places, np.resize([0, 1e-4, -1e-4], count), strict=True)
    options = {"level": 1.8, "breach": floor, "cell": 20, "shape": shape}
    return np.array([overflow(angle, place=place, tilt=tilt, **options) for angle, place, tilt in cases])


def _breach_spread(floor):
    return [np.percentile(breaches(floor, shape), [0, 10, 50, 90, 100]) for shape in ("quad", "triangle")]


def data_folder():
    return Path(os.environ["DIFFLOW_DATA"])


def elbe(cell, order=1, manning=0.028):
    """A model of 350 m³/s through the western 600 m, and points down the river: the first and last give the fall."""
    terrain = dfl.read_raster(data_folder() / "elbe/raster.dem.tif")
    corner = np.array(terrain.origin)
    mesh = dfl.Mesh.from_raster(terrain, cell_size=cell, within=(*corner, *(corner + np.array([600, 1000]))))
    ends = {"top": sw.Discharge(350.0), "bottom": sw.Stage(55.0)}
    points = corner + np.array([(381, 901), (401, 741), (421, 581), (411, 421), (351, 261), (221, 121)])
    return sw.ShallowWater(mesh, manning=manning, boundaries=ends, order=order), observe.Gauges("stage", points)


ELBE_RUN = {"initial": {"stage": 55.0}, "until": 3000}


def elbe_levels(cell, order=1):
    model, gauges = elbe(cell, order)
    return np.asarray(
        dfl.simulate(model, record={"levels": gauges}, progress=False, **ELBE_RUN).records["levels"], float
    )


def elbe_fall(cell, order=1):
    return -np.diff(elbe_levels(cell, order)[[0, -1]])[0]


def elbe_fit(levels, cell=20):
    """A twin experiment: the n that fits a finer run's levels on these cells, over that run's own."""
    model, gauges = elbe(cell, manning=0.04)
    unknowns = {"n": inverse.Unknown(lambda m: m.manning, bounds=(0.01, 0.1))}
    problem = inverse.Problem(model, unknowns=unknowns, data=[inverse.Observed(gauges, levels, sigma=0.01)], **ELBE_RUN)
    return float(inverse.fit(problem, "levenberg-marquardt", progress=False).values["n"]) / 0.028


def rain_outflow(cell):
    """A function from n to the peak outflow of 4.35 km² of hills, after 30 mm/h for half an hour."""
    terrain = dfl.read_raster(data_folder().resolve().parent / "formats/synxflow_DEM.asc.gz")
    mesh = dfl.Mesh.from_raster(terrain, cell_size=cell)
    lowest = mesh.centroids[np.argmin(mesh.bed)]
    mesh = mesh.replace(boundaries={"out": lambda x, y: np.hypot(x - lowest[0], y - lowest[1]) < 150})
    rain, record = sw.Rain([0, 1800], [30 / 3.6e6]), {"flow": observe.FlowRate("out", np.arange(0, 7201, 60.0))}

    def peak(manning, derivative="reverse"):
        model = sw.ShallowWater(mesh, manning=manning, rain=rain, boundaries={"out": sw.Outflow(froude=1.0)})
        return (
            -dfl.simulate(model, until=7200, record=record, derivative=derivative, progress=False).records["flow"].min()
        )

    return peak


def rain_peak(cell):
    """The peak at n = 0.06; and its gradient by n, over the difference across 1 % to each side."""
    both = jax.jit(jax.value_and_grad(rain_outflow(cell)))
    (low, _), (peak, gradient), (high, _) = (both(jnp.asarray(0.06 * share)) for share in (0.99, 1, 1.01))
    return float(peak), float(gradient / ((high - low) / 1.2e-3))


def _channels(cells, **options):
    return [implied_manning(cell, angle, **options) for cell in cells for angle in (0, 15, 30, 45)]


CELLS = (40, 20, 10, 5, 2.5)
CASES = {
    **{
        f"Parabola, {shape}s, order {order}: each of 40 to 2.5 m at 0° to 45°": (
            lambda shape=shape, order=order: _channels(CELLS, shape=shape, order=order)
        )
        for shape in ("quad", "triangle")
        for order in (1, 2)
    },
    "Coarse pixels of 5 and 2.5 m": lambda: _channels((5, 2.5), terrain="coarse"),
    "One value a cell, 5 and 2.5 m": lambda: _channels((5, 2.5), terrain="cell"),
    "Wooded plain, 40 to 10 m": lambda: [implied_manning(c, 30, level=3.3, reach=55, woods=0.12) for c in CELLS[:3]],
    "Staircase walls at 5°, 15°, 27°, 35°, 45°: depth, n": lambda: [staircase(a) for a in (5, 15, 26.565, 35, 45)],
    "Overflow at 0°, 20° and 45° under 0.1, 0.4 and 1 m, quads and triangles": lambda: [
        overflow(a, level=2 + head, shape=s)
        for s in ("quad", "triangle")
        for a in (0, 20, 45)
        for head in (0.1, 0.4, 1)
    ],
    "Overflow drowned to 0.7, 0.8, 0.9 and 0.95": lambda: [
        overflow(20, level=3, tail=2 + r) for r in (0.7, 0.8, 0.9, 0.95)
    ],
    "Breach 1 m deep, quads and triangles: least, 10, 50, 90 %, most": lambda: _breach_spread(1.0),
    "Breach to the ground": lambda: _breach_spread(0.0),
    "Meander in its banks, 40 to 2.5 m": lambda: [meander(cell) for cell in CELLS],
    "Meander over its banks": lambda: [meander(cell, 3.1) for cell in CELLS],
    "Elbe's fall, 40 to 1 m": lambda: [elbe_fall(cell) for cell in (40, 20, 10, 5, 2, 1)],
    "Elbe's fall at second order": lambda: [elbe_fall(cell, 2) for cell in (40, 20, 10, 5, 2, 1)],
    "Elbe's n on 20 m cells": lambda: elbe_fit(elbe_levels(2, 2)),
    "Rain on 40, 20 and 10 m: peak, gradient": lambda: [rain_peak(cell) for cell in (40, 20, 10)],
    "Rain on 5 and 2.5 m: peak": lambda: [rain_outflow(cell)(0.06) for cell in (5, 2.5)],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", dfl.InputWarning)
    for label, case in CASES.items():
        if not sys.argv[1:] or any(word in label for word in sys.argv[1:]):
            print(f"{label:64}", *(f"{value:.3f}" for value in np.ravel(case())), flush=True)
