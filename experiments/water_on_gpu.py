"""Shallow water's share of speed.py on a GPU."""

import functools
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import difflow as dfl
from difflow import datasets, inverse
from difflow import shallow_water as sw
from experiments import malpasset
from experiments.timing import compile_run, gradient_cost, scaled, take_card, timed


def square(cells, shape):
    side = round((scaled(cells) / (2 if shape == "triangle" else 1)) ** 0.5)
    return dfl.Mesh.rectangle(size=(side, side), cells=(side, side), shape=shape)


def shuffled_valley(parts):
    """Malpasset's mesh with each edge cut into `parts`, and its cells and nodes in random order."""
    coarse, random = datasets.malpasset().mesh, np.random.default_rng(0)
    up = [[(i, j), (i + 1, j), (i, j + 1)] for i in range(parts) for j in range(parts - i)]
    down = [[(i + 1, j), (i + 1, j + 1), (i, j + 1)] for i in range(parts) for j in range(parts - i - 1)]
    shares, small = np.unique(np.reshape(up + down, (-1, 2)), axis=0, return_inverse=True)
    # With their corners in one order, two cells compute the same numbers for the nodes that they share.
    a, b, c = (coarse.nodes @ (1, 1j))[np.sort(coarse.cells, axis=1).T, None]
    nodes, numbers = np.unique(shares[:, 0] * a + shares[:, 1] * b + (parts - shares.sum(1)) * c, return_inverse=True)
    order, cells = random.permutation(len(nodes)), numbers.reshape(len(a), -1)[:, small.ravel()].reshape(-1, 3)
    return dfl.Mesh(
        np.column_stack([nodes.real, nodes.imag])[order] / parts,
        np.argsort(order)[cells[random.permutation(len(cells))]],
    )


def ground(mesh):
    """A rough bed, Manning values in as many classes as GeoSWE's fast path takes, and water with a mound on it."""
    cells, random = len(mesh.areas), np.random.default_rng(0)
    mound = np.exp(-np.sum((mesh.centroids - mesh.centroids.mean(0)) ** 2, axis=1) / 100**2)
    bed, manning = 0.1 * random.random(cells), 0.03 + 5e-5 * random.integers(200, size=cells)
    return bed, manning, 1.1 - bed + 0.05 * mound + 0.01 * random.random(cells)


def runner(mesh, steps, order=1, backend="auto", wet=1.0):
    """A compiled run of about so many steps. Beyond the share that is `wet`, the bed stands above the water."""
    bed, manning, depth = ground(mesh)
    is_dry = mesh.centroids[:, 0] > np.quantile(mesh.centroids[:, 0], wet)
    model = sw.ShallowWater(mesh, bed=bed + 2 * is_dry, manning=manning, order=order)
    simulate = functools.partial(dfl.simulate, model, initial={"depth": jnp.asarray(depth * ~is_dry)}, backend=backend)
    return functools.partial(simulate, until=steps * float(compile_run(functools.partial(simulate, until=1e3)).time))


def measured(simulate):
    run, seconds = timed(simulate, warm=True)
    return {"cells": len(run.geometry.areas), "steps": int(run.steps), "seconds": seconds, "backend": run.backend}


def triangles(*kinds):
    options = {
        "wet": {"steps": 5000},
        "short": {"steps": 100},
        "tenth": {"steps": 5000, "wet": 0.1},
        "mosaic": {"steps": 2000, "backend": "mosaic"},
        "xla": {"steps": 500, "backend": "xla"},
        "second": {"steps": 500, "order": 2},
        "double": {"steps": 1000},
    }
    jax.config.update("jax_enable_x64", "double" in kinds)
    mesh = square(8e6, "triangle")
    runs = {kind: runner(mesh, **options[kind] | {"steps": scaled(options[kind]["steps"], 0.5)}) for kind in kinds}
    take_card()
    return {kind: measured(simulate) for kind, simulate in runs.items()}


def shuffled():
    simulate = runner(shuffled_valley(round(scaled(18, 0.5))), scaled(3000, 0.5))
    take_card()
    return {"shuffled": measured(simulate)}


def quads():
    """Beside GeoSWE's two solvers. Its faster one has no walls, so they are compared away from the edges."""
    simulate = runner(mesh := square(8e6, "quad"), scaled(2000, 0.5))
    side, until = round(len(mesh.areas) ** 0.5), simulate.keywords["until"]
    column, row = mesh.centroids.astype(int).T

    def raster(values):
        image = np.zeros((side, side))
        image[column, row] = values
        return image

    peers = {name: _geoswe(name, *map(raster, ground(mesh))) for name in ("dense", "compressed")}
    take_card()
    found, inner = {"quads": measured(simulate)}, np.s_[side // 4 : -side // 4, side // 4 : -side // 4]
    bed, ours = raster(ground(mesh)[0])[inner], raster(simulate().fields["depth"])[inner]
    for name, run in peers.items():
        depth, seconds = run(until)
        waves = [values + bed - 1.105 for values in (ours, depth[inner])]
        found[f"geoswe {name}"] = {"seconds": seconds, "correlation": np.corrcoef(np.reshape(waves, (2, -1)))[0, 1]}
    return found


def _geoswe(name, bed, manning, depth):
    import cupy
    import geoswe

    def build():
        state, grid = np.stack([depth, 0 * depth, 0 * depth]), geoswe.Mesh2D(*depth.shape, dx=1.0, dy=1.0)
        edge = "wall" if name == "dense" else "fall"
        solver = geoswe.Solver2D(grid, geoswe.Config(friction="manning", bc_x=edge, bc_y=edge), state, bed)
        solver.set_manning(manning)
        if name == "dense":
            return solver, solver.run
        # The cells that are left out keep their water, which holds the edge still.
        solver.set_inside_mask(cupy.asarray(np.pad(np.ones(np.subtract(depth.shape, 4), bool), 2)))
        solver = geoswe.CompressedSolver.from_dense(solver, cfl_linf=True, say=None)
        return solver, functools.partial(solver.run, say=None)

    build()[1](1.0)
    solver, advance = build()

    def run(until):
        began = time.perf_counter()
        advance(until)
        cupy.cuda.Device().synchronize()
        seconds = time.perf_counter() - began
        return solver.depth(), seconds

    return run


def water_gradient(cells, steps, precision):
    jax.config.update("jax_enable_x64", precision == "float64")
    simulate = runner(square(float(cells), "triangle"), scaled(int(steps), 0.5))
    (model,), options = simulate.args, dict(simulate.keywords)

    def loss(manning, model, initial):
        run = dfl.simulate(eqx.tree_at(lambda m: m.manning, model, manning), initial=initial, **options)
        return jnp.mean(run.fields["depth"] ** 2), run.steps

    cost = gradient_cost(loss, model.manning, model, options.pop("initial"))
    return {f"water gradient {steps} {precision}": cost | {"cells": len(model.mesh.areas)}}


def valley():
    case = datasets.malpasset()
    model = sw.ShallowWater(case.mesh, manning=0.033)
    simulate = functools.partial(dfl.simulate, model, initial=case.initial, until=scaled(4000))
    runs = {name: functools.partial(simulate, backend=name) for name in ("auto", "xla")}
    for run in runs.values():
        compile_run(run)
    take_card()
    return {f"malpasset {name}": measured(run) for name, run in runs.items()}


def calibration():
    """From nothing: reading the mesh and compiling count."""
    take_card()
    began = time.perf_counter()
    fit = inverse.fit(malpasset.make_problem(case := datasets.malpasset(), until=scaled(malpasset.UNTIL)))
    seconds, error = time.perf_counter() - began, malpasset.rmse(fit.predicted[0] - case.levels)
    return {"calibration": {"seconds": seconds, "converged": bool(fit.converged), "rmse": error}}


JOBS = [
    "triangles wet short tenth",
    "triangles mosaic xla",
    "triangles second",
    "triangles double",
    "shuffled",
    "quads",
    "valley",
    "water_gradient 8e6 100 float32",
    "water_gradient 8e6 100 float64",
    "water_gradient 2e6 10000 float32",
    "calibration",
]
