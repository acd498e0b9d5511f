"""Lattice Boltzmann's share of speed.py on a GPU."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import difflow as dfl
from difflow import lbm
from experiments.timing import compile_run, gradient_cost, scaled, take_card, timed

KINDS = {
    "periodic": {"periodic": "xyz", "steps": 2000},
    "float16": {"periodic": "xyz", "steps": 2000, "storage": "float16"},
    "mosaic": {"periodic": "xyz", "backend": "mosaic"},
    "cavity": {},
    "short": {"steps": 104},
    "xla": {"steps": 104, "backend": "xla"},
    "odd": {"side": 251},
    "sphere": {"solid": dfl.shapes.Sphere((0.5, 0.5, 0.5), 0.2)},
    "D3Q27": {"steps": 400, "lattice": "D3Q27", "collision": "regularised", "smagorinsky": 0.17},
    "double": {"steps": 400},
}


def runner(side=256, steps=1000, periodic="", backend="auto", **options):
    """The start is stirred, since zeros move faster than real numbers."""
    cells = 3 * (round(scaled(side, 0.5)),)
    grid, lid = dfl.Grid(size=(1, 1, 1), cells=cells, periodic=periodic), {"top": lbm.Wall((1, 0, 0))}
    model = lbm.LatticeBoltzmann(grid, viscosity=0.01, max_speed=1, boundaries={} if periodic else lid, **options)
    initial, until = {"velocity": 0.02 * jax.random.normal(jax.random.key(0), (*cells, 3))}, steps * model.time_step
    return functools.partial(dfl.simulate, model, initial=initial, until=scaled(until, 0.5), backend=backend)


def lattice(*kinds):
    jax.config.update("jax_enable_x64", "double" in kinds)
    runs, found = {kind: runner(**KINDS[kind]) for kind in kinds}, {}
    for simulate in runs.values():
        compile_run(simulate)
    take_card()
    for kind, simulate in runs.items():
        (run, seconds), (model,) = timed(simulate, warm=True), simulate.args
        moved = 2 * int(model.lattice[3:]) * {"float16": 2, "double": 8}.get(kind, 4)
        size = {"cells": int(np.prod(model.grid.cells)), "steps": int(run.steps), "bytes an update": moved}
        found[f"lattice {kind}"] = size | {"seconds": seconds, "backend": run.backend}
    return found


def lattice_gradient(side, steps):
    simulate = runner(int(side), int(steps))
    (model,), options = simulate.args, dict(simulate.keywords, memory=40 * 10**9)

    def energy(lid, model, initial):
        run = dfl.simulate(eqx.tree_at(lambda m: m.boundaries["top"].velocity, model, lid), initial=initial, **options)
        return jnp.mean(run.fields["velocity"] ** 2), run.steps

    cost = gradient_cost(energy, model.boundaries["top"].velocity, model, options.pop("initial"))
    return {f"lattice gradient {steps}": cost | {"cells": int(np.prod(model.grid.cells))}}


def lbmpy_on_gpu(side=256, steps=200):
    """A periodic box with the periodicity in the kernel, at the best of several block sizes."""
    import cupy
    import pystencils
    from lbmpy import LBMConfig, LBMOptimisation, LBStencil, Method, Stencil
    from lbmpy.lbstep import LatticeBoltzmannStep

    def build(block):
        options = pystencils.CreateKernelConfig(default_dtype="float32", target=pystencils.Target.CUDA)
        options.gpu.default_block_size = block
        box = LatticeBoltzmannStep(
            3 * (side,),
            lbm_config=LBMConfig(stencil=LBStencil(Stencil.D3Q19), method=Method.SRT, relaxation_rate=1.6),
            lbm_optimisation=LBMOptimisation(field_layout="fzyx", builtin_periodicity=3 * (True,), cse_global=True),
            config=options,
        )
        stirred = box.data_handling.gpu_arrays[box.pdf_array_name]
        stirred[...] = 1e-4 * cupy.random.standard_normal(stirred.shape, "float32")

        # Its `run` would also copy the populations to the host and back.
        def run():
            for _ in range(steps):
                box.time_step()
            cupy.cuda.Device().synchronize()

        box.time_step()
        return run

    runs = {block: build(block) for block in ((128, 1, 1), (256, 1, 1), (64, 2, 1))}
    take_card()
    seconds, block = min((timed(run, warm=True)[1], block) for block, run in runs.items())
    return {"lbmpy": {"cells": side**3, "steps": steps, "seconds": seconds, "bytes an update": 152, "block": block}}


JOBS = [
    "lbmpy_on_gpu",
    "lattice periodic float16 mosaic",
    "lattice cavity short xla odd",
    "lattice sphere D3Q27",
    "lattice double",
    "lattice_gradient 256 100",
    "lattice_gradient 128 10000",
]
