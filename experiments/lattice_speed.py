"""Lattice Boltzmann speed through `simulate`, beside XLA and the card's copy bandwidth. Needs an NVIDIA GPU."""

import equinox as eqx
import jax
import jax.numpy as jnp
from timing import copy_bandwidth, show, timed

import difflow as dfl
from difflow import lbm


def cavity(cells, **options):
    grid = dfl.Grid(size=(1, 1, 1), cells=3 * (cells,))
    return lbm.LatticeBoltzmann(grid, viscosity=0.01, max_speed=1, boundaries={"top": lbm.Wall((1, 0, 0))}, **options)


def stirred(cells):
    """A start with no zeros, which move faster than real numbers."""
    return {"velocity": 0.02 * jax.random.normal(jax.random.key(0), (*3 * (cells,), 3))}


def forward(label, cells, steps, bandwidth, backend="pallas", **options):
    model, initial = cavity(cells, **options), stirred(cells)
    run, seconds = timed(lambda: dfl.simulate(model, initial=initial, until=steps * model.time_step, backend=backend))
    rate = cells**3 * int(run.steps) / seconds
    share = rate * 2 * int(model.lattice[3:]) * run.time.itemsize / bandwidth
    show(f"{cells}³, {run.steps} steps, {label}", f"{rate / 1e9:.1f}e9 updates/s, {share:.1%} of the bandwidth")


def gradient(cells, steps, memory=None):
    model = cavity(cells)
    until = steps * model.time_step

    def energy(lid, model, initial):
        model = eqx.tree_at(lambda m: m.boundaries["top"].velocity, model, lid)
        return jnp.mean(dfl.simulate(model, initial=initial, until=until, memory=memory).fields["velocity"] ** 2)

    arguments = (model.boundaries["top"].velocity, model, stirred(cells))
    plain, backward = (jax.jit(function).lower(*arguments).compile() for function in (energy, jax.grad(energy)))
    (slope, seconds), (_, forward_seconds) = timed(lambda: backward(*arguments)), timed(lambda: plain(*arguments))
    assert jnp.isfinite(slope).all() and slope[0] > 0
    held = backward.memory_analysis()
    size = held.temp_size_in_bytes + held.argument_size_in_bytes + held.output_size_in_bytes
    show(
        f"{cells}³, gradient over {steps:,} steps", f"{seconds / forward_seconds:.2f} forward runs, {size / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    copied = copy_bandwidth()
    forward("D3Q19", 256, 1000, copied)
    forward("D3Q19", 256, 104, copied)
    forward("D3Q19", 251, 1000, copied)
    forward("D3Q19, XLA", 256, 104, copied, backend="xla")
    forward("D3Q19, round a sphere", 256, 1000, copied, solid=dfl.shapes.Sphere((0.5, 0.5, 0.5), 0.2))
    forward(
        "D3Q27, regularised, Smagorinsky", 256, 400, copied, lattice="D3Q27", collision="regularised", smagorinsky=0.17
    )
    with jax.enable_x64():
        forward("D3Q19, float64", 256, 400, copied)
    gradient(256, 100)
    gradient(128, 10_000, memory=40 * 10**9)
