"""What the benchmarks share."""

import fcntl
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp

import difflow as dfl


def timed(function, warm=False):
    """The result, and the median seconds of three calls after one to compile, unless it is `warm`."""
    seconds = []
    for _ in range(4 - warm):
        began = time.perf_counter()
        result = jax.block_until_ready(function())
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds[-3:])


def in_turn(script, jobs, together):
    """Runs `script --job NAME` for each job, and gives what each one reports.

    Several compile at once, but from `take_card` on each has the card to itself.
    """

    def run(job):
        found = subprocess.run([sys.executable, script, "--job", job], env=names, capture_output=True, text=True)
        if found.returncode:
            print(f"{job} failed:\n{found.stderr[-2500:]}", flush=True)
            return {}
        print(job, line := found.stdout.splitlines()[-1], flush=True)
        return json.loads(line)

    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(together) as pool:
        names = os.environ | {"CARD_LOCK": lock.name, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return dict(zip(jobs, pool.map(run, jobs), strict=True))


def compile_run(simulate):
    """By a run of one step, which hardly disturbs whoever has the card. Gives its back end."""
    try:
        return simulate(max_steps=1).backend
    except dfl.SimulationError as failure:
        return failure.run.backend


def take_card():
    """Until this process ends, and so frees the card's memory."""
    if "CARD_LOCK" in os.environ:
        fcntl.flock(os.open(os.environ["CARD_LOCK"], os.O_RDWR), fcntl.LOCK_EX)


def show(label, figure):
    print(f"{label:62}{figure}", flush=True)


def copy_bandwidth():
    values = jax.random.uniform(jax.random.key(0), (2**28,), jnp.float32)
    repeat = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x * 1.0001, x))
    rate = 200 * values.nbytes / timed(lambda: repeat(values))[1]
    show("Copy bandwidth, read plus write", f"{rate / 1e9:.0f} GB/s")
    return rate
