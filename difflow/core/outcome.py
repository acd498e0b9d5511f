"""What comes before a run's first step and after its last."""

import dataclasses
import functools
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from difflow.base.arrays import Hashed, float_type, is_float
from difflow.base.compensated import Compensated
from difflow.base.errors import SimulationError, warn
from difflow.base.ragged import end_to_end
from difflow.core.distributed.processes import to_host
from difflow.core.loop.joining import join, parted, probe_each
from difflow.core.loop.recording import Rows, complete_rows, empty_rows
from difflow.core.loop.stepping import Carry, LoopContext, Schedule
from difflow.core.protocols.model import Balance, Model
from difflow.core.protocols.observer import FieldObserver, TimedObserver
from difflow.core.protocols.pools import InsideCells
from difflow.core.request import Inputs, Options
from difflow.core.run import Run, State, numbering_of
from difflow.core.status import Status, find_status, has_fault, unfinished_steps
from difflow.kernels.fusion import longest_short

# Inputs of up to so many numbers are summed as one, since a model may have hundreds.
_SMALL_INPUT = 2**12


class Results(TypedDict):
    """The arrays of a Run. `state` is from `Stepper.restart`, and `clock` is its time."""

    fields: dict[str, Array]
    wet: Array
    filled: dict[str, Array]
    records: dict[str, PyTree]
    dry: dict[str, Array]
    inside_cells: dict[str, InsideCells]
    balance: dict[str, Balance]
    time: Array
    steps: Array
    state: PyTree
    clock: Compensated
    status: Status


@functools.partial(jax.jit, static_argnums=(0, 3))
def begin(
    options: Options, inputs: Inputs, schedule: Schedule, is_steady: bool = False
) -> tuple[LoopContext, Carry, Rows]:
    spread = options.spread
    if spread is not None and (spread.device_mesh.spans_processes or not spread.lengths):
        # So that every process gets the whole gradient, and a model that is not split runs on the device named.
        inputs = jax.tree.map(lambda leaf: spread.fix(leaf) if is_float(leaf) else leaf, inputs)
    model, start = inputs.model, (inputs.initial, inputs.clock, options.backend)
    stepper, state = model.begin_steady(*start) if is_steady else model.begin(*start, inputs.key)
    observers = () if is_steady else options.observers
    if options.counts_steps:
        observers = tuple((name, item) for name, item in observers if not isinstance(item, TimedObserver))
    observers, schedule = join(stepper, state, observers, schedule)
    is_endless = is_steady or options.counts_steps
    longest = longest_short(jax.eval_shape(stepper.is_wet, state).size)
    context = LoopContext(
        stepper if spread is None else spread.split(stepper),
        schedule,
        observers,
        options.backend,
        is_endless,
        spread,
        longest,
    )
    first = context.begin(state, inputs.clock, has_fault(stepper.faults(state)))
    return context, context.placed(first), empty_rows(context, state, options.streamed)


@functools.partial(jax.jit, static_argnums=0)
def finish(options: Options, context: LoopContext, first: Carry, last: Carry, rows: Rows) -> Results:
    times, probes = context.schedule.times, context.probe(first.state)
    rows = {name: complete_rows(times[name], rows[name], probes[name], first.time, last.time) for name in rows}
    gathered = last.memories | parted(context.schedule, rows)
    failures = unfinished_steps(*jax.lax.stop_gradient((context.schedule, last))) if options.counts_steps else ()
    status = find_status(*jax.lax.stop_gradient((context, last)), options.geometry, failures)
    if options.counts_steps:
        timed = {name: item for name, item in options.observers if isinstance(item, TimedObserver)}
        probes = probe_each(context.stepper, last.state, timed)
        gathered |= jax.tree.map(lambda values: jnp.where(status.code == 0, values, jnp.nan)[None], probes)
    return report(options, context, first, last, gathered, status)


def report(
    options: Options, context: LoopContext, first: Carry, last: Carry, gathered: dict[str, PyTree], status: Status
) -> Results:
    stepper = context.stepper
    records = {
        name: observer.finish(stepper, gathered[name]) for name, observer in options.observers if name in gathered
    }
    return {
        "fields": {name: stepper.domain.as_array(stepper.field(last.state, name)) for name, _ in options.field_units},
        "wet": stepper.domain.publish(stepper.is_wet(last.state)),
        "filled": {name: stepper.domain.publish(cells) for name, cells in stepper.filled_cells().items()},
        "records": {name: record.values for name, record in records.items()},
        "dry": {name: record.dry for name, record in records.items() if record.dry is not None},
        "inside_cells": {name: record.inside for name, record in records.items() if record.inside is not None},
        "balance": stepper.balance(first.state, last.state),
        "time": last.time.value,
        "steps": last.steps,
        "state": stepper.restart(last.state),
        "clock": last.time,
        "status": status,
    }


def nan_if_failed(options: Options, results: Results, inputs: Inputs) -> Results:
    """Make a failed run's results NaN, and their derivatives by every input too.

    A run that fails at once takes no step, so a plain factor would leave some derivatives at zero.
    """
    nan_or_zero = jnp.where(results["status"].code == 0, 0, jnp.nan).astype(float_type())
    leaves = [leaf for leaf in jax.tree.leaves(inputs[:2]) if is_float(leaf)]
    if small := [leaf for leaf in leaves if leaf.size <= _SMALL_INPUT]:
        leaves = [end_to_end(small)[0], *(leaf for leaf in leaves if leaf.size > _SMALL_INPUT)]
    every_input = sum(jnp.sum(nan_or_zero * leaf) for leaf in leaves)

    def masked(value: Array) -> Array:
        return (value * (1 + nan_or_zero) + every_input).astype(value.dtype) if is_float(value) else value

    results = results.copy()
    for name in ("fields", "records", "balance", "state"):
        results[name] = jax.tree.map(masked, results[name])
    if options.spread is None or not options.spread.device_mesh.spans_processes:
        return results
    return options.spread.device_mesh.whole(results) | {"state": options.spread.fix(results["state"])}


def gather_to_hosts(options: Options, results: Results) -> Results:
    """Each of several processes gets all of an untraced run's results, on its host. The state stays where it is."""
    if options.device_mesh is None or not options.device_mesh.spans_processes:
        return results
    return to_host(results | {"state": None}) | {"state": results["state"]}


def as_run(options: Options, results: Results, end: float | None, times: dict[str, np.ndarray]) -> Run:
    state = State(results["state"], results["clock"], end, numbering_of(options.geometry))
    hashed = tuple((name, Hashed(values)) for name, values in times.items())
    maps = {name: item for name, item in options.observers if name in dict(options.map_units)}
    return Run(
        fields=results["fields"],
        wet=results["wet"],
        filled=results["filled"],
        records=results["records"],
        dry=results["dry"],
        inside_cells=results["inside_cells"],
        balance=results["balance"],
        time=results["time"],
        steps=results["steps"],
        status=results["status"],
        state=state,
        backend=options.backend.name,
        _times=hashed,
        units=options.field_units,
        map_units=options.map_units,
        date=options.date,
        map_fields=tuple((n, (o.field, type(o).__name__)) for n, o in maps.items() if isinstance(o, FieldObserver)),
    )


def raise_or_warn(model: Model, run: Run, interrupted: bool) -> Run:
    """Raise or warn for an untraced run that was interrupted, failed or gave doubtful results."""
    run = dataclasses.replace(run, terrain=model.terrain())
    if interrupted:
        interruption = KeyboardInterrupt(str(run.status))
        interruption.run = run  # pyright: ignore[reportAttributeAccessIssue]
        raise interruption
    if int(run.status.code):
        raise SimulationError(str(run.status), run)
    warn(*model.result_warnings(run.fields, run.balance))
    return run
