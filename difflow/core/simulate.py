"""`simulate`: the one way to run any model."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.arrays import Hashed, float_type, is_float, is_traced
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, SimulationError
from difflow.base.names import by_name
from difflow.base.time_series import find_time_series
from difflow.core.loop import TO_THE_END, run_blocks, run_reversibly
from difflow.core.model import Model, join_components
from difflow.core.observer import Observer
from difflow.core.progress import run_in_chunks
from difflow.core.recording import Rows, complete_rows, empty_rows
from difflow.core.run import Run, State
from difflow.core.schedule import (
    make_schedule,
    observer_times,
    read_count,
    read_max_steps,
    read_until,
)
from difflow.core.status import find_status, has_fault
from difflow.core.stepping import Carry, Course, Schedule
from difflow.kernels.backend import Backend, choose_backend


@dataclass(frozen=True)
class _Options:
    """What a compiled program depends on, apart from shapes."""

    backend: Backend
    observers: tuple[tuple[str, Observer], ...]
    geometry: Any
    field_names: tuple[str, ...]


def simulate(
    model: Model,
    *,
    until: Any,
    initial: Any = None,
    record: Mapping[str, Observer] | None = None,
    backend: str = "auto",
    derivative: str = "reverse",
    memory: int | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
    key: Array | None = None,
    devices: Any = None,
) -> Run:
    """Run `model` to the time `until`. `jit`, `vmap` and `grad` work through it.

    Args:
        until: the end, in seconds from t = 0; or a duration; or a date, if the run's inputs have dates.
        initial: fields by name, or the `state` of an earlier run.
        record: observers by name.
        backend: "auto", "xla", "pallas", or "interpret" (the Pallas kernels on a CPU).
        derivative: "reverse" allows `jax.grad`; "forward" allows `jax.jvp`.
        memory: the most bytes a gradient may use. By default a quarter of the GPU, or 2 GiB on a CPU.
        max_steps: fail after this many steps; by default 10⁸.
        progress: show a bar. By default one appears after two seconds, in a terminal or a notebook.
        key: for models with random forcing; the others ignore it.
        devices: must be None. A run uses JAX's default device.

    Raises:
        SimulationError: the run failed; its `.run` has all that was recorded. Under a trace nothing is
            raised: `run.ok` is false, and results and gradients are NaN.
    """
    del key
    observers = _read_observers(model, record)
    if devices is not None:
        raise InputError(f"devices is {devices}, but a run uses one device. Choose it with jax.default_device.")
    if isinstance(initial, Run):
        raise InputError("initial is a whole run. To go on from it, pass initial=run.state.")
    if isinstance(initial, State):
        start, clock, initial = initial.time, initial._clock, initial._fields
    else:
        start, clock = 0.0, Compensated.of(0.0)
    forcings = find_time_series(model)
    until, max_steps = read_until(until, forcings, observers, start), read_max_steps(max_steps)
    memory = None if memory is None else read_count(memory, "memory", 2**60)
    times = observer_times(observers, start, until)
    schedule = make_schedule(forcings, times, start, until, max_steps)
    chosen = choose_backend(backend, derivative)
    options = _Options(chosen, tuple(observers.items()), model.geometry, tuple(model.field_units))
    inputs = (as_arrays(model), model.read_initial(initial), clock, schedule)

    def as_run(parts: dict[str, Any]) -> Run:
        fields, time = parts.pop("state")
        is_short = not is_traced(parts) and parts["status"].code
        state = State(fields, time, float(time.exact()) if is_short else until)
        hashed = tuple((name, Hashed(values)) for name, values in times.items())
        return Run(**parts, state=state, backend=chosen.name, _times=hashed)

    # Inside jit even concrete inputs give traced results, so ask JAX itself.
    if is_traced((inputs, jnp.negative(clock.high))):
        return as_run(_run_traced(options, max_steps, memory, *inputs))
    course, first, rows = _begin(options, *inputs)
    last, rows, interrupted = run_in_chunks(course, first, rows, start, until, progress)
    run = as_run(_finish(options, course, first, last, rows))
    if interrupted:
        interruption = KeyboardInterrupt(str(run.status))
        interruption.run = run  # pyright: ignore[reportAttributeAccessIssue]
        raise interruption
    if not run.ok:
        raise SimulationError(str(run.status), run)
    model.review(run.fields, run.balance)
    return run


def _read_observers(model: Model, record: Mapping[str, Observer] | None) -> dict[str, Observer]:
    if not isinstance(model, Model):
        raise InputError(f"simulate needs a model, such as shallow_water.ShallowWater, not {model!r:.80}.")
    observers = by_name(record, "record")
    for name, observer in observers.items():
        if not isinstance(observer, Observer):
            raise InputError(f'record["{name}"] is {observer!r:.80}. Use a class from difflow.observe.')
        observer.check(model)
    return observers


def as_arrays(model: Model) -> Model:
    """A Python number put into a model by `tree_at` must not compile a program of its own."""
    return jax.tree.map(_as_array, model)


def _as_array(leaf: Any) -> Array:
    if isinstance(leaf, jax.Array) and not leaf.weak_type and (leaf.dtype.kind != "f" or leaf.dtype == float_type()):
        return leaf
    if callable(leaf):
        raise InputError(f"The model has {leaf!r:.60} in place of numbers. Only its constructor takes a function.")
    is_index = not is_float(leaf) and jnp.ndim(leaf) > 0
    return jnp.asarray(leaf, None if is_index else float_type())


@functools.partial(jax.jit, static_argnums=0)
def _begin(
    options: _Options, model: Model, initial: Any, clock: Compensated, schedule: Schedule
) -> tuple[Course, Carry, Rows]:
    stepper = model.prepare(options.backend)
    course = Course(stepper, schedule, options.observers, unroll=options.backend.name == "pallas")
    state = stepper.start(initial)
    return course, course.begin(state, clock, has_fault(stepper.faults(state))), empty_rows(course, state)


@functools.partial(jax.jit, static_argnums=0)
def _finish(options: _Options, course: Course, first: Carry, last: Carry, rows: Rows) -> dict[str, Any]:
    stepper, gathered = course.stepper, dict(last.memories)
    for name, probe in course.probe(first.state).items():
        gathered[name] = complete_rows(course.schedule.times[name], rows[name], probe, first.time, last.time)
    records = {name: observer.finish(stepper, gathered[name]) for name, observer in options.observers}
    return {
        "fields": {
            name: join_components(jax.tree.map(stepper.domain.publish, stepper.field(last.state, name)))
            for name in options.field_names
        },
        "records": {name: record.values for name, record in records.items()},
        "dry": {name: record.dry for name, record in records.items() if record.dry is not None},
        "balance": stepper.balance(first.state, last.state),
        "time": last.time.value,
        "steps": last.steps,
        "state": (stepper.restart(last.state), last.time),
        "status": find_status(*jax.lax.stop_gradient((course, last)), options.geometry),
    }


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_traced(options: _Options, max_steps: int, memory: int | None, *inputs: Any) -> dict[str, Any]:
    course, first, rows = _begin(options, *inputs)
    if options.backend.derivative == "reverse":
        last, rows = run_reversibly(course, first, max_steps, memory)
    else:
        last, rows, _ = run_blocks(course, first, rows, TO_THE_END)
    parts = _finish(options, course, first, last, rows)
    results = {name: parts[name] for name in ("fields", "records", "balance")} | {"state": parts["state"][0]}
    results = _poison(results, inputs[:2], parts["status"].code == 0)
    return parts | results | {"state": (results["state"], parts["state"][1])}


def _poison(results: Any, inputs: Any, ok: Array) -> Any:
    """Make a failed run's results NaN, and their derivatives by every input too.

    A run that fails at once takes no step, so a plain factor would leave some derivatives at zero.
    """
    poison = jnp.where(ok, 0, jnp.nan).astype(float_type())
    every_input = sum(jnp.sum(poison * leaf) for leaf in jax.tree.leaves(inputs) if is_float(leaf))
    return jax.tree.map(lambda value: value * (1 + poison) + every_input, results)
