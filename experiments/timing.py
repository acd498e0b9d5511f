"""What the benchmarks share."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time

import jax
import jax.numpy as jnp

import difflow as dfl

_READY = "Ready.\n"


def timed(function, warm=False):
    """The result, and the median seconds of three calls after one to compile, unless it is `warm`."""
    seconds = []
    for _ in range(4 - warm):
        began = time.perf_counter()
        result = jax.block_until_ready(function())
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds[-3:])


def in_turn(module, jobs):
    """Runs the module with `--job NAME` for each job, and gives what each one reports.

    All set up at once, as far as `take_card`. Then each has the machine to itself, in order, so put the largest last.
    """
    names = os.environ | {"TAKES_TURNS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = {job: subprocess.Popen([sys.executable, "-m", module, "--job", job], env=names, **pipes) for job in jobs}
    first = {job: list(itertools.takewhile(_READY.__ne__, process.stdout)) for job, process in started.items()}
    reports = {}
    for job, process in started.items():
        lines = first[job] + process.communicate("")[0].splitlines()
        reports[job] = {} if process.returncode else json.loads(lines[-1])
        print(f"{job}: {json.dumps(reports[job]) if reports[job] else 'failed'}", flush=True)
    return reports


def compile_run(simulate):
    """By a run of one step, which it gives."""
    try:
        return simulate(max_steps=1)
    except dfl.SimulationError as failure:
        return failure.run


def take_card():
    """Until this process ends, and so frees the card's memory."""
    if "TAKES_TURNS" in os.environ:
        print(end=_READY, flush=True)
        sys.stdin.read()


def gradient_cost(loss, *arguments):
    """Of a `loss` that also gives its steps, by its first argument. A long one is timed once."""
    plain, backward = (jax.jit(f).lower(*arguments).compile() for f in (loss, jax.grad(loss, has_aux=True)))
    take_card()
    (_, steps), forward = timed(lambda: plain(*arguments))
    began = time.perf_counter()
    slopes, _ = jax.block_until_ready(backward(*arguments))
    if (seconds := time.perf_counter() - began) < 3:
        seconds = timed(lambda: backward(*arguments), warm=True)[1]
    assert jnp.isfinite(slopes).all() and slopes.any()
    held = backward.memory_analysis()
    size = held.temp_size_in_bytes + held.argument_size_in_bytes + held.output_size_in_bytes
    return {"steps": int(steps), "forward": forward, "seconds": seconds, "bytes": size}


def scaled(size, power=1.0):
    """SPEED_SCALE=0.001 shrinks the cases, to try the scripts out."""
    return size * float(os.environ.get("SPEED_SCALE", 1)) ** power


def show(label, figure):
    print(f"{label:62}{figure}", flush=True)


def copy_bandwidth():
    values = jax.random.uniform(jax.random.key(0), (2**28,), jnp.float32)
    repeat = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x * 1.0001, x))
    rate = 200 * values.nbytes / timed(lambda: repeat(values))[1]
    show("Copy bandwidth, read plus write", f"{rate / 1e9:.0f} GB/s")
    return rate
