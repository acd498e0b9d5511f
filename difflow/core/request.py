"""Reads the arguments that `simulate` and `steady_state` share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from difflow.base.arrays import float_type, is_float, is_traced
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, warn
from difflow.base.fields import FieldLike
from difflow.base.names import by_name
from difflow.base.time_series import find_time_series
from difflow.base.times import Date, common_start
from difflow.base.types import Number
from difflow.core.distributed.placement import ArrayLayout, Devices, Placement, brought, place
from difflow.core.protocols.model import Geometry, Model
from difflow.core.protocols.observer import FieldObserver, Observer, RunningObserver, TimedObserver
from difflow.core.protocols.writer import Writer
from difflow.core.run import Run, State, numbering_of
from difflow.geometry.grids.edited_shapes import EditedShapes
from difflow.kernels.backend import Backend, choose_backend, native_launcher, obstacle_to
from difflow.kernels.distributed.device_mesh import DeviceMesh

ModelT = TypeVar("ModelT", bound=Model)
# Fields by name, or the state of an earlier run.
InitialLike: TypeAlias = "Mapping[str, FieldLike] | State"


@dataclass(frozen=True)
class Options:
    """What a compiled program depends on, apart from shapes.

    Attributes:
        streamed: the observers whose records go into files.
        map_units: the unit of each record that is one value for each cell.
        date: of t = 0, if the run has dates.
        spread: if devices were named.
        counts_steps: whether the run ends after a number of steps, and not at a time.
    """

    backend: Backend
    observers: tuple[tuple[str, Observer], ...]
    geometry: Geometry
    field_units: tuple[tuple[str, str], ...]
    streamed: tuple[str, ...]
    map_units: tuple[tuple[str, str], ...]
    date: Date | None
    spread: ArrayLayout | None
    counts_steps: bool = False

    @property
    def device_mesh(self) -> DeviceMesh | None:
        return self.spread and self.spread.device_mesh


class Inputs(NamedTuple):
    model: Model
    initial: PyTree
    clock: Compensated
    key: Array | None

    def are_traced(self) -> bool:
        # Inside jit even concrete inputs give traced results, so ask JAX itself.
        return is_traced((self, jnp.negative(self.clock.high)))


def read_request(
    model: Model,
    initial: "InitialLike | None",
    record: Mapping[str, Observer] | None,
    backend: str,
    derivative: str,
    key: Array | None,
    devices: "Devices | Placement | None",
) -> tuple[Options, Inputs, float]:
    """Also gives the time at which the run starts, as `read_start` does."""
    observers = _read_observers(model, record)
    placement = place(model, devices)
    spread = None if placement is None else placement.spread
    initial, clock, start = read_start(model, initial)
    chosen = _read_backend(model, backend, derivative)
    units = tuple(model.field_units.items())
    inputs = brought(Inputs(for_run(model), initial, clock, _read_key(key) if model.is_random else None), spread)
    inputs = inputs if placement is None else inputs._replace(model=placement.of(inputs.model))
    maps = tuple(
        (name, item.unit(model))
        for name, item in observers.items()
        if isinstance(item, RunningObserver) and isinstance(item, FieldObserver) and item.points is None
    )
    timed = [item for item in observers.values() if isinstance(item, TimedObserver)]
    date = common_start(item.start for item in [*find_time_series(model).values(), *timed])
    detached = tuple((name, item.detached()[0]) for name, item in observers.items())
    streamed = tuple(read_writers(observers))
    return Options(chosen, detached, model.geometry, units, streamed, maps, date, spread), inputs, start


def read_writers(record: Mapping[str, Observer] | None) -> dict[str, Writer]:
    names: dict[Writer, str] = {}
    for name, observer in by_name(record, "record").items():
        if (writer := observer.detached()[1]) is not None and names.setdefault(writer, name) != name:
            raise InputError(f'Records "{names[writer]}" and "{name}" both go into {writer}. Give each its own file.')
    return {name: writer for writer, name in names.items()}


def read_start(model: Model, initial: object) -> tuple[PyTree, Compensated, float]:
    """The model's own form of `initial`; and its time, as a clock and as a number, which is NaN if it is traced."""
    if isinstance(initial, Run):
        raise InputError("initial is a whole run. To go on from it, pass initial=run.state.")
    if isinstance(initial, State):
        if initial.numbering != numbering_of(model.geometry):
            raise InputError(
                f"The state is of a run on other cells than this model's {model.geometry!r:.120}. Interpolate that "
                "run's fields onto these, and give them by name as initial."
            )
        fields, time = model.read_initial(initial._fields), initial.time
        if not isinstance(time, float):
            return fields, initial.clock, math.nan
        # A float holds fewer digits than a clock of two, and until=state.time must take no step.
        return fields, Compensated.on_host(time) if initial._time is None else initial.clock, time
    return model.read_initial(initial), Compensated.on_host(0.0), 0.0


def require_known_start(start: float, what: str) -> None:
    if math.isnan(start):
        raise InputError(
            f"{what} needs to know when it starts, but initial is the state of a run by steps, and its time is traced "
            "by jit, grad, vmap or scan. Go on with steps=. Or fix the time before the trace, with "
            "state = simulate(model, initial=state, until=state.time).state."
        )


def _read_backend(model: Model, name: str, derivative: str) -> Backend:
    chosen, native = choose_backend(name, derivative, model.prefers_kernels, model.launchers), native_launcher()
    if chosen.is_fused:
        obstacle = model.obstacle_to_kernels
    else:
        obstacle = obstacle_to(native) if name == "auto" and native in model.launchers else None
    if not obstacle:
        return chosen
    if name != "auto":
        raise InputError(f'backend="{name}" cannot run: {obstacle}. Use backend="xla".')
    # A CPU with no kernels at all leaves its user nothing to change.
    if native != "cpu" or chosen.is_fused:
        warn(f'This run goes through XLA, which is slower than the kernels: {obstacle}. backend="xla" accepts that.')
    return chosen.unfused()


def _read_key(key: Array | None) -> Array:
    try:
        return jax.random.key_data(key).reshape(2)  # pyright: ignore[reportArgumentType]
    except (TypeError, ValueError):
        raise InputError(f"This model is random, but key is {key!r:.60}. Pass key=jax.random.key(0).") from None


def _read_observers(model: Model, record: Mapping[str, Observer] | None) -> dict[str, Observer]:
    if not isinstance(model, Model):
        raise InputError(f"A run needs a model, such as shallow_water.ShallowWater, not {model!r:.80}.")
    observers = by_name(record, "record")
    for name, observer in observers.items():
        if not isinstance(observer, Observer):
            raise InputError(f'record["{name}"] is {observer!r:.80}. Use a class from difflow.observe.')
        observer.check_model(model)
    return observers


def as_arrays(model: ModelT) -> ModelT:
    """A Python number put into a model by `tree_at` must not compile a program of its own."""
    return jax.tree.map(
        lambda leaf: leaf.as_arrays(_as_array) if _is_shapes(leaf) else _as_array(leaf), model, is_leaf=_is_shapes
    )


def for_run(model: ModelT) -> ModelT:
    """As arrays, and without the numbers of shapes that have not moved."""
    return jax.tree.map(lambda leaf: leaf.pruned() if _is_shapes(leaf) else leaf, as_arrays(model), is_leaf=_is_shapes)


def _is_shapes(node: object) -> bool:
    return isinstance(node, EditedShapes)


def _as_array(leaf: Number) -> Array:
    if isinstance(leaf, jax.Array) and is_traced(leaf) and not leaf.size:
        # So that an ensemble does not close over it: JAX 0.11.2's compiler crashes on those.
        return jnp.zeros(leaf.shape, leaf.dtype)
    if isinstance(leaf, jax.Array) and not leaf.weak_type and (leaf.dtype.kind != "f" or leaf.dtype == float_type()):
        return leaf
    if callable(leaf):
        raise InputError(f"The model has {leaf!r:.60} in place of numbers. Only its constructor takes a function.")
    is_index = not is_float(leaf) and jnp.ndim(leaf) > 0
    return jnp.asarray(leaf, None if is_index else float_type())
