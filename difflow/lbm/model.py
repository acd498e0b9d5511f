"""The lattice Boltzmann model: what the user describes, checked, and prepared for a run."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from difflow.base.arrays import Frozen, float_type, is_traced
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, unknown_name, warn
from difflow.base.fields import as_field
from difflow.base.names import by_name
from difflow.base.time_series import TimeSeries, forcing_values
from difflow.core.model import Balance, Integral, Model
from difflow.core.run import Run, State
from difflow.geometry.grid import Grid
from difflow.kernels.backend import Backend
from difflow.lbm import editing, loads, reading
from difflow.lbm.boundaries import Outflow, Pressure, Wall
from difflow.lbm.domain import GridDomain
from difflow.lbm.drives import Drive, bind, settings, top_speed
from difflow.lbm.links import Layout
from difflow.lbm.permeability import permeability
from difflow.lbm.rim import Tables, account_names, device_tables
from difflow.lbm.state import Fresh, Saved
from difflow.lbm.stepper import Edge, FluidStepper
from difflow.lbm.units import BOLTZMANN, LATTICE_SPEED, Regime, Units, shortened
from difflow.lbm.update import Medium, Update


class LatticeBoltzmann(Model):
    """Incompressible flow on a grid of square or cubic cells.

        ∇·u = 0,    ∂u/∂t + u·∇u = -∇p/ρ + ν ∇²u + acceleration

    A run's `initial` takes "velocity" and "pressure"; by default the fluid is at rest. Its fields are
    "velocity", "speed", "pressure", "density" and the viscous "stress"; its ledger is `run.balance["mass"]`.

    Args:
        viscosity: kinematic, in m²/s.
        density: in kg/m³.
        max_speed: the highest speed expected, from which the time step is chosen.
        time_step: fixes the step instead.
        boundaries: conditions by the names of sides and bodies. All others are walls at rest.
        solid: a shape, a list of shapes, a mask or a test of position; or a dictionary of such bodies
            by name. Without a name the body is "solid".
        acceleration: a vector, a field of vectors or a TimeSeries, in m/s². By default zero.
        lattice: "D2Q9", "D3Q19" (the default in 3-D) or "D3Q27".
        collision: "trt", "bgk", or "regularised" for high Reynolds numbers.
        smagorinsky: the constant of the eddy viscosity, such as 0.17.
        temperature: in kelvin, for thermal fluctuations. A run then needs a `key`.
    """

    grid: Grid = eqx.field(static=True)
    viscosity: Array
    density: Array
    boundaries: dict[str, Any]
    acceleration: Any
    smagorinsky: Array | None
    temperature: Array | None
    collision: str = eqx.field(static=True)
    # The longest step, and the speed that it was chosen for.
    _pace: Frozen = eqx.field(repr=False)
    _is_step_given: bool = eqx.field(static=True, repr=False)
    _layout: Layout = eqx.field(static=True, repr=False)
    _tables: Tables = eqx.field(repr=False)
    _by_link: frozenset[tuple[str, str]] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        grid: Grid,
        *,
        viscosity: Any,
        density: Any = 1000.0,
        max_speed: float | None = None,
        time_step: float | None = None,
        boundaries: Mapping[Any, Any] | None = None,
        solid: Any = None,
        acceleration: Any = None,
        lattice: str | None = None,
        collision: str = "trt",
        smagorinsky: Any = None,
        temperature: Any = None,
    ) -> None:
        speed, step = reading.read_fixed(max_speed, "max_speed"), reading.read_fixed(time_step, "time_step")
        if speed is None and step is None:
            raise InputError("LatticeBoltzmann needs max_speed, the highest speed you expect in m/s, or a time_step.")
        given = by_name(boundaries, "boundary")
        self.grid, self._layout = grid, (layout := reading.read_layout(grid, lattice, solid, given))
        self.boundaries = {name: bind(layout, name, condition) for name, condition in given.items()}
        self._by_link = frozenset((n, part) for n in given for part, v in settings(given[n]).items() if callable(v))
        self.viscosity = reading.read_number(viscosity, "viscosity", "in m²/s, 1e-6 for water", -np.inf)
        self.density = reading.read_number(density, "density", "positive, in kg/m³", np.finfo(np.float32).tiny)
        self.acceleration = reading.read_acceleration(grid, acceleration)
        self.smagorinsky, self.temperature = None, None
        if smagorinsky is not None:
            self.smagorinsky = reading.read_number(smagorinsky, "smagorinsky", "from 0 to 1, such as 0.17", most=1)
        if temperature is not None:
            self.temperature = reading.read_number(temperature, "temperature", "at least 0, in kelvin")
        self.collision = reading.read_collision(collision, temperature is not None)
        pace = np.array([step or LATTICE_SPEED * grid.spacing[0] / (speed or 1), speed or 0], float_type())
        self._pace, self._is_step_given = Frozen.of(pace), step is not None
        self._tables = device_tables(layout)
        if not is_traced(self):
            self._regime().check(self.collision, bool(self.smagorinsky))

    @property
    def time_step(self) -> float:
        return self._regime().step

    @property
    def mach_number(self) -> float:
        """At `max_speed`, or at the fastest boundary if that is faster."""
        return self._regime().mach_number

    @property
    def relaxation_time(self) -> float:
        """In steps, without any eddy viscosity."""
        return self._regime().relaxation_time

    @property
    def lattice(self) -> str:
        return self._layout.lattice.name

    @property
    def solid(self) -> np.ndarray:
        """True in the cells of any body."""
        return self._layout.solid.copy()

    def link_points(self, boundary: str) -> np.ndarray:
        """Where each link meets a side or a body: (links, axes), in the order in which values per link are given."""
        if boundary not in (known := [*self._layout.sides, *dict(self._layout.bodies)]):
            raise unknown_name("Boundary", boundary, "this model", known)
        return self._layout.meeting_points(self._layout.links(boundary))

    def read(self, state: Any, field: str, at: Any = ...) -> Array:
        """A field of a run's `state`, or of an `initial`. `at` indexes the grid, as `(3, 4)` or `np.s_[2:8, :]`."""
        return editing.read(self, state, field, at)

    def set(self, state: Any, field: str, value: Any, at: Any = ...) -> State:
        """A new state, with its "velocity", "pressure" or "density" replaced in the fluid cells `at`."""
        return editing.edit(self, state, field, value, at, adding=False)

    def add(self, state: Any, field: str, value: Any, at: Any = ...) -> State:
        """As `set`, but adding to what is there."""
        return editing.edit(self, state, field, value, at, adding=True)

    def permeability(self, run: Run) -> Array:
        """Darcy's permeability in m², along the drive: a uniform acceleration, or pressures on opposite sides."""
        return permeability(self, run.fields["velocity"])

    @property
    def geometry(self) -> Grid:
        return self.grid

    @property
    def field_units(self) -> Mapping[str, str]:
        return {"speed": "m/s", "velocity": "m/s", "pressure": "Pa", "density": "kg/m³", "stress": "Pa"}

    @property
    def is_random(self) -> bool:
        return self.temperature is not None

    def integral_unit(self, integral: Integral) -> str:
        return loads.integral_unit(self._layout, integral)

    def read_initial(self, initial: Any) -> Fresh | Saved:
        if isinstance(initial, Saved) and (initial.layout.grid, initial.layout.lattice.name) != (
            self.grid,
            self.lattice,
        ):
            raise InputError(
                f"The state is of {initial.layout.lattice.name} on {initial.layout.grid}, not {self.lattice} on "
                f'{self.grid}. Pass its "velocity" and "pressure" fields as initial instead.'
            )
        if isinstance(initial, Fresh | Saved):
            return initial
        given, coordinates = by_name(initial, "initial field"), self.grid.coordinates
        for name in given.keys() - {"velocity", "pressure"}:
            raise unknown_name("Field", name, "what initial takes", ("velocity", "pressure"))
        velocity = given.get("velocity", np.zeros(len(coordinates)))
        velocity = as_field(velocity, "The initial velocity", coordinates, len(coordinates))[0]
        pressure = as_field(given["pressure"], "The initial pressure", coordinates)[0] if "pressure" in given else None
        return Fresh(velocity, pressure)  # pyright: ignore[reportArgumentType]

    def prepare(self, backend: Backend, key: Array | None = None) -> FluidStepper:
        layout, tables, domain = self._layout, self._tables, GridDomain(self._layout)
        if reading.kinds_of(self.boundaries) != layout.kinds:
            raise InputError("The kinds of boundary, and which walls move, cannot be edited. Build a new model.")
        pressures, spacing = self._side_pressures(jnp), self.grid.spacing[0]
        datum = sum(map(jnp.mean, pressures), jnp.zeros_like(self.density)) / max(len(pressures), 1)
        step = lax.stop_gradient(self._step(self._pace.thaw()[0], jnp))
        units = Units(jnp.full_like(step, spacing), step, self.density, datum)

        force = jax.tree.map(
            lambda leaf: leaf * (step / units.speed) if leaf.dtype.kind == "f" else leaf, self.acceleration
        )
        if not isinstance(force, TimeSeries):
            force = tuple(map(domain.adopt, jnp.unstack(reading.read_acceleration(self.grid, force), axis=-1)))
        agitation, seeds = None, None
        if self.temperature is not None:
            agitation = jnp.sqrt(BOLTZMANN / spacing**3 * self.temperature / self.density) / units.speed
            seeds = jnp.zeros(2, jnp.int32) if key is None else jax.random.bits(key, (2,), jnp.uint32).view(jnp.int32)
        medium = Medium(self.viscosity / spacing / units.speed, (), self.smagorinsky, agitation, seeds, None)

        is_fluid = jnp.arange(domain.size) < self.grid._count if tables.solid is None else ~tables.solid
        words = layout.streams.words(tables.solid, None if tables.rim is None else tables.rim.cells)
        update = Update(layout.lattice, self.collision, account_names(layout)[1])
        return FluidStepper(domain, units, medium, force, words, is_fluid, self._edge(units, force), update, backend)

    def review(self, fields: dict[str, Array], balance: dict[str, Balance]) -> None:
        speed, spread = map(float, _extremes(fields["speed"], fields["pressure"]))
        regime = self._regime()
        found = regime._replace(speed=speed, head=spread / float(self.density))
        for doubt in sorted(found.doubts().keys() - regime.doubts().keys()):
            warn(found.doubts()[doubt])
        for name, (axis, _) in () if self._side_pressures(np) else self._layout.sides.items():
            wall = self.boundaries.get(name)
            if isinstance(wall, Wall) and wall.velocity is not None:
                across = np.asarray(forcing_values(wall.velocity))[..., axis].mean()
                if abs(across) > 0.01 * regime.speed:
                    warn(
                        f'The Wall "{name}" moves through itself at {across:.3g} m/s in a closed box, so fluid is '
                        "made or lost evenly all over. If fluid should cross it, use a Velocity and an open side."
                    )

    def _edge(self, units: Units, force: Any) -> Edge | None:
        layout, (_, rim, lean, account, partner, feeds) = self._layout, self._tables
        if rim is None:
            return None
        names, accounts = account_names(layout)
        pushes = (jnp.zeros(len(rim.sources), float_type()), jnp.zeros(accounts.count, float_type())) if feeds else None
        changing = []
        for name, feed in feeds.items():
            number = 1 + names.index(name) if name in names else 0
            drive = Drive.of(layout, name, self.boundaries[name], feed, units, number, self._by_link)
            if isinstance(drive.values, TimeSeries):
                changing.append(drive)
            elif pushes is not None:
                pushes = drive.add_to(pushes, Compensated.of(0.0))
        is_field = isinstance(force, tuple) and force[0].ndim
        on_rim = tuple(part[rim.cells] for part in force) if is_field else None
        return Edge(rim, on_rim, None if lean is None else lean.thaw(), account, partner, pushes, tuple(changing))

    def _side_pressures(self, maths: Any) -> list[Any]:
        open_sides = [item for item in self.boundaries.values() if isinstance(item, Pressure | Outflow)]
        return [maths.asarray(forcing_values(getattr(item, "pressure", 0 * self.density))) for item in open_sides]

    def _head(self, maths: Any) -> Any:
        """The range of pressure over density that the sides and the weight of the fluid will bring about."""
        pressures = maths.concatenate([values.ravel() for values in self._side_pressures(maths)] or [maths.zeros(1)])
        pull = maths.abs(maths.asarray(forcing_values(self.acceleration))).reshape(-1, len(self.grid.cells)).max(axis=0)
        heights = np.where(self.grid._wraps, 0, self.grid.size).astype(pull.dtype)
        return maths.ptp(pressures) / maths.asarray(self.density) + maths.sum(pull * heights)

    def _step(self, longest: Any, maths: Any) -> Any:
        if self._is_step_given:
            return longest
        model = lax.stop_gradient(self) if maths is jnp else self
        return shortened(longest, self.grid.spacing[0], maths.asarray(model.viscosity), model._head(maths), maths)

    def _regime(self) -> Regime:
        if is_traced(self):
            raise InputError("The step and its checks need concrete values. Read them outside jit, grad and vmap.")
        longest, speed = np.asarray(self._pace.bits).view(f"f{self._pace.bits.dtype.itemsize}")
        speed = max([speed, *map(top_speed, self.boundaries.values())])
        numbers = (self._step(longest, np), self.viscosity, speed, self._head(np))
        return Regime(self.grid.spacing[0], *map(float, numbers))


@jax.jit
def _extremes(speed: Array, pressure: Array) -> Array:
    """The top speed, and the range of an even slope with the pressure's spread: sharp corners have no bound."""
    return jnp.stack([speed.max(), 12**0.5 * jnp.std(pressure)])
