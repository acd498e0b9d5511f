"""One of two processes: python worker.py PORT NUMBER FOLDER JOB... Each has two devices, and saves what it saw."""

import functools
import itertools
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import optax

PORT, NUMBER, FOLDER = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)
address = f"127.0.0.1:{PORT}"
# Short waits notice a killed process soon, but a busy machine can overrun them.
waits = ("heartbeat_timeout_seconds", "shutdown_timeout_seconds") if sys.argv[4].startswith("endless") else ()
jax.distributed.initialize(address, 2, NUMBER, coordinator_bind_address=address, **dict.fromkeys(waits, 10))

import seams  # noqa: E402
from devices.test_ensembles import tank_event  # noqa: E402

import difflow as dfl  # noqa: E402
from difflow import inverse  # noqa: E402

DEVICES = jax.devices()


def run(name):
    """Stopped and taken up again, through a file."""
    options = {"devices": DEVICES, "restart": FOLDER / f"{name}.restart"}
    try:
        seams.run(name, max_steps=9, **options)
    except dfl.SimulationError as failure:
        assert failure.run.steps == 9
    return seams.results(seams.run(name, **options))


def gradient(name):
    return jax.grad(functools.partial(seams.loss, name, devices=DEVICES))(np.array(seams.CASES[name].values))


def jitted_gradient(name):
    return seams.gradient(name, devices=tuple(DEVICES))


def in_parts(name):
    first = seams.run(name, until=seams.CASES[name].until / 2, record=None, devices=DEVICES)
    return [seams.run(name, initial=first.state, record=None, devices=devices).fields for devices in (DEVICES, None)]


def steady(name):
    model, initial = seams.CASES[name].build(np.array(seams.CASES[name].values), steady=True)
    return dfl.steady_state(model, initial=initial, devices=DEVICES).fields


def stream(name):
    record = {"maps": dfl.observe.Snapshots("depth", every=10, into=dfl.UGRID(FOLDER / "maps.nc"))}
    return seams.run(name, record=record, devices=DEVICES).fields


def fit(_):
    found = inverse.fit(seams.problem(devices=DEVICES), steps=3, restart=FOLDER / "fit.restart")
    if NUMBER == 0:
        print(found)
    return found.history


def interrupted_fit(_):
    """Only one process gets the signal, in its third step."""
    steps = itertools.count()

    def count():
        if next(steps) == 2 and NUMBER == 1:
            signal.raise_signal(signal.SIGINT)

    def update(updates, state, _=None):
        jax.debug.callback(count)
        return -1e-3 * jax.numpy.sign(updates), state

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        inverse.fit(seams.problem(devices=DEVICES), optax.GradientTransformation(lambda _: (), update), steps=9)
    except KeyboardInterrupt as interruption:
        return interruption.fit.history


def members_from_a_state(name):
    first = seams.run(name, until=seams.CASES[name].until / 2, record=None, devices=DEVICES)
    rows = np.array(2 * [seams.CASES[name].values])
    return dfl.ensemble(lambda row: seams.run(name, row, initial=first.state, record=None).fields, devices=DEVICES)(
        rows
    )


def events(_):
    problem = inverse.Problem.joint({str(q): tank_event(q) for q in (1.0, 2.0, 3.0)}, devices=DEVICES)
    return [inverse.fit(problem, optimiser, steps=3).history for optimiser in (None, "secant")]


def members(_):
    return dfl.ensemble(jax.value_and_grad(jax.numpy.sin), devices=DEVICES)(np.arange(5.0))


def unwritable(name):
    try:
        seams.run(name, devices=DEVICES, restart=Path(__file__) / "run.restart")
    except dfl.InputError as error:
        return np.array(str(error))


def endless(name):
    options = {"record": None, "restart": FOLDER / "run.restart", "restart_every": 0}
    return seams.run(name, until=1e7, devices=DEVICES, **options).steps


if __name__ == "__main__":
    for job in sys.argv[4:]:
        function, name = job.split(":")
        np.savez(FOLDER / f"{function}-{name}-{NUMBER}", *map(np.asarray, jax.tree.leaves(globals()[function](name))))
