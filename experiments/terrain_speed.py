"""What terrain inside the cells costs: a step beside one on flat cells, and making the tables.

Run it on a GPU. With `tables` it only makes those of 10⁸ pixels, on any machine.
"""

import functools
import json
import resource
import sys
import time

import jax
import numpy as np

import difflow as dfl
from difflow import shallow_water as sw
from experiments.timing import compile_run, copy_bandwidth, in_turn, scaled, take_card, timed


def hills(pixels):
    """Pixels of 1 m."""
    line, noise = np.arange(pixels, dtype=np.float32), np.random.default_rng(0).random((pixels, pixels), np.float32)
    return dfl.Raster(0.3 * np.outer(np.sin(line / 7), np.cos(line / 11)) + 0.05 * noise, pixel_size=1)


def step(shape):
    """Seconds, on two million wet cells, with tables and with one value a cell."""
    side = round((scaled(2e6) / (2 if shape == "triangle" else 1)) ** 0.5)
    mesh, runs = dfl.Mesh.from_raster(hills(3 * side), cell_size=3, shape=shape), {}
    for name, bed in {"tables": None, "flat": np.array(mesh.bed)}.items():
        model, initial = sw.ShallowWater(mesh, bed=bed, manning=0.03), {"stage": 1 + mesh.centroids[:, 0] / (30 * side)}
        start = compile_run(functools.partial(dfl.simulate, model, initial=initial, until=1e3))
        runs[name] = functools.partial(dfl.simulate, model, initial=start.state, until=2000 * float(start.time))
        compile_run(runs[name])
    take_card()
    found = {name: timed(simulate, warm=True) for name, simulate in runs.items()}
    found = {name: seconds / int(run.steps) for name, (run, seconds) in found.items()}
    return found | {"cells": len(mesh.areas), "ratio": found["tables"] / found["flat"]}


def tables():
    """From a raster in memory to a model on cells of 20 pixels. The memory is the whole process's, with the raster."""
    terrain = hills(round(scaled(1e8) ** 0.5))
    take_card()
    began = time.perf_counter()
    jax.block_until_ready(sw.ShallowWater(dfl.Mesh.from_raster(terrain, cell_size=20)))
    return {"seconds": time.perf_counter() - began, "GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def copy():
    take_card()
    return {"bytes a second": copy_bandwidth()}


if __name__ == "__main__":
    if sys.argv[1:]:
        name, *arguments = sys.argv[-1].split()
        print(json.dumps({"step": step, "tables": tables, "copy": copy}[name](*arguments)))
    else:
        in_turn(__spec__.name, ["copy", "step quad", "step triangle", "tables"])
