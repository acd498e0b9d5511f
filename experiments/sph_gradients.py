"""For how long a dam break's gradients are of use: exact slopes, beside the trend across a 4 % change."""

import jax
import jax.numpy as jnp
import numpy as np

import difflow as dfl
from difflow import observe
from experiments.sph_validation import G, lobovsky

# In units of √(H/g). The surge strikes the far wall at 2.5, and falls back on itself from about 6.
TIMES = np.arange(1, 11)
SECONDS = TIMES * np.sqrt(0.3 / G)


def centre(gravity, spacing):
    """The water's mean x at each time."""
    record = {"s": observe.Snapshots("position", times=SECONDS)}
    run = dfl.simulate(lobovsky(spacing, gravity), until=SECONDS[-1], record=record, derivative="forward")
    return run.records["s"]["position"][..., 0].mean(axis=1)


def report(spacing):
    slope = jax.jit(lambda g: jax.jvp(lambda g: centre(g, spacing), (g,), (jnp.ones_like(g),)))
    (low, first), (_, second), (high, third) = (slope(jnp.float32(G * share)) for share in (0.98, 1, 1.02))
    print(f"H / {0.3 / spacing:.0f}: three slopes by gravity, each over the trend, at t √(g/H) = {TIMES}")
    with np.printoptions(precision=3, linewidth=150):
        print(np.array([first, second, third]) / np.asarray((high - low) / (0.04 * G)), flush=True)


if __name__ == "__main__":
    report(0.02)
    report(0.01)
