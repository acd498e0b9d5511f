"""What the benchmarks share."""

import statistics
import time

import jax
import jax.numpy as jnp


def timed(function):
    """The result, and the median seconds of three calls after one to compile."""
    seconds = []
    for _ in range(4):
        began = time.perf_counter()
        result = jax.block_until_ready(function())
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds[1:])


def show(label, figure):
    print(f"{label:62}{figure}", flush=True)


def copy_bandwidth():
    values = jax.random.uniform(jax.random.key(0), (2**28,), jnp.float32)
    repeat = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x * 1.0001, x))
    rate = 200 * values.nbytes / timed(lambda: repeat(values))[1]
    show("Copy bandwidth, read plus write", f"{rate / 1e9:.0f} GB/s")
    return rate
