"""Shallow-water speed through `simulate`, beside XLA, GeoSWE and the card's copy bandwidth.

Needs an NVIDIA GPU. GeoSWE is measured if installed: pip install "geoswe[gpu-cuda13]".
"""

import argparse
import importlib.util
import os

# GeoSWE allocates its own memory on the same card.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from timing import copy_bandwidth, show, timed

import difflow as dfl
from difflow import datasets
from difflow import shallow_water as sw

# Simulated seconds for about 1,000 and about 100 steps.
LONG, SHORT = 80.0, 8.0


def basin(mesh, precision, order=1):
    """All wet, with walls, a rough bed, a Manning value for each cell and the adaptive step."""
    cells, random = len(mesh.areas), np.random.default_rng(0)
    bed, manning = 0.1 * random.random(cells), 0.03 + 0.01 * random.random(cells)
    model, precision = sw.ShallowWater(mesh, bed=bed, manning=manning, order=order), f"{precision}, order {order}"
    depth = jnp.asarray(1 + 0.1 * random.random(cells))
    for backend, until in (("pallas", LONG), ("pallas", SHORT), ("xla", LONG)):
        run, seconds = timed(
            lambda b=backend, t=until: dfl.simulate(model, initial={"depth": depth}, until=t, backend=b)
        )
        rate = cells * int(run.steps) / seconds / 1e9
        show(f"{precision}, {cells:,} triangles, {run.steps} steps, {backend}", f"{rate:.1f}e9 updates/s")

    def loss(manning, model, depth):
        run = dfl.simulate(eqx.tree_at(lambda m: m.manning, model, manning), initial={"depth": depth}, until=SHORT)
        return jnp.mean(run.fields["depth"] ** 2), run.steps

    forward, gradient = jax.jit(loss), jax.jit(jax.grad(loss, has_aux=True))
    (_, steps), forward_seconds = timed(lambda: forward(model.manning, model, depth))
    (slopes, _), seconds = timed(lambda: gradient(model.manning, model, depth))
    assert jnp.isfinite(slopes).all() and slopes.any()
    show(
        f"{precision}, gradient by every cell's n over {steps} steps",
        f"{seconds / forward_seconds:.1f} forward runs",
    )


def geoswe(cells, precision):
    if importlib.util.find_spec("geoswe") is None:
        show(f"{precision}, GeoSWE", "not installed")
        return
    import cupy
    from geoswe import Config, Mesh2D, Solver2D

    side, steps, random = round(cells**0.5), 200, np.random.default_rng(0)
    state = np.zeros((3, side, side))
    state[0] = 1 + 0.1 * random.random((side, side))
    grid, config = Mesh2D(nx=side, ny=side, dx=1.0, dy=1.0), Config(friction="manning", dtype=precision)
    solver = Solver2D(grid, config, state, 0.1 * random.random((side, side)))
    solver.set_manning(np.full((side, side), 0.03))

    def run():
        solver.run(1e9, max_steps=steps)
        cupy.cuda.Device().synchronize()

    rate = side * side * steps / timed(run)[1] / 1e9
    show(f"{precision}, {side * side:,} raster cells, {steps} steps, GeoSWE", f"{rate:.1f}e9 updates/s")


def malpasset():
    case = datasets.malpasset()
    valley = sw.ShallowWater(case.mesh, manning=0.033)
    for backend in ("pallas", "xla"):
        run, seconds = timed(lambda b=backend: dfl.simulate(valley, initial=case.initial, until=4000, backend=b))
        show(f"float32, Malpasset's 4,000 s, {run.steps:,} steps, {backend}", f"{seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2000, help="squares along a side; each is two triangles")
    side = parser.parse_args().side
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    copy_bandwidth()
    malpasset()
    square = dfl.Mesh.rectangle(size=(side, side), cells=(side, side), shape="triangle")
    for name in ("float32", "float64"):
        with jax.enable_x64(name == "float64"):
            basin(square, name)
        geoswe(len(square.areas), name)
    basin(square, "float32", order=2)
