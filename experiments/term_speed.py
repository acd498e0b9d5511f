"""What a user's term, a resistance or a law of viscosity costs: a step with it, over one without. Run it on a GPU."""

import functools
import json
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import difflow as dfl
from difflow import lbm
from difflow import shallow_water as sw
from experiments.timing import compile_run, copy_bandwidth, in_turn, scaled, take_card, timed
from experiments.water_on_gpu import ground, square


class Reeds(dfl.Term):
    density: jax.Array

    def acceleration(self, cell):
        speed = jnp.sqrt(sum(c * c for c in cell.velocity) + 1e-12)
        return tuple(-self.density * speed * c for c in cell.velocity)


class Learned(dfl.Term):
    network: eqx.nn.MLP

    def acceleration(self, cell):
        speed = jnp.sqrt(sum(c * c for c in cell.velocity) + 1e-12)
        rate = 0.02 * jnp.exp(self.network(jnp.stack([cell.depth, speed]))) * speed
        return tuple(-rate * c for c in cell.velocity)


def compared(runs):
    """Seconds a step with no term, and the ratio for each other run."""
    take_card()
    found = {name: timed(simulate) for name, simulate in runs.items()}
    steps = {name: seconds / int(run.steps) for name, (run, seconds) in found.items()}
    ratios = {name: step / steps["none"] for name, step in steps.items() if name != "none"}
    return {"seconds": steps["none"], **ratios, "backends": sorted({run.backend for run, _ in found.values()})}


def water():
    """Eight million wet triangles, at first order."""
    mesh, runs = square(8e6, "triangle"), {}
    bed, manning, depth = ground(mesh)
    network = eqx.nn.MLP(2, "scalar", 5, 1, jnp.tanh, key=jax.random.key(0))
    terms = {"none": None, "one density": Reeds(0.02), "a density a cell": Reeds(manning), "network": Learned(network)}
    for name, term in terms.items():
        model = sw.ShallowWater(mesh, bed=bed, manning=manning, terms=term and {"it": term})
        simulate = functools.partial(dfl.simulate, model, initial={"depth": jnp.asarray(depth)})
        step = float(compile_run(functools.partial(simulate, until=1e3)).time)
        runs[name] = functools.partial(simulate, until=1000 * step)
    return compared(runs)


def lattice():
    """D3Q19 on 256³, periodic."""
    side, runs = round(scaled(256, 1 / 3)), {}
    grid = dfl.Grid(size=3 * (side,), cells=3 * (side,), periodic="xyz")
    resistance = 10 ** np.random.default_rng(0).uniform(-6, 2, grid.cells)
    choices = {"none": {}, "one density": {"terms": {"it": Reeds(0.001)}}, "resistance": {"resistance": resistance}}
    for name, options in (choices | {"power law": {"viscosity": lbm.PowerLaw(1e-4, 0.5)}}).items():
        model = lbm.LatticeBoltzmann(grid, time_step=1, **{"viscosity": 0.01} | options)
        runs[name] = functools.partial(dfl.simulate, model, initial={"velocity": np.full(3, 0.02)}, until=500)
        compile_run(runs[name])
    return compared(runs)


def copy():
    take_card()
    return {"bytes a second": copy_bandwidth()}


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({"water": water, "lattice": lattice, "copy": copy}[sys.argv[-1]]()))
    else:
        in_turn(__spec__.name, ["copy", "lattice", "water"])
