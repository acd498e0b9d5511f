"""The spectral-element model: what the user describes, checked, and prepared for a run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from difflow.base.arrays import Frozen, float_type, read_count, read_fixed, read_positive, thawed
from difflow.base.compensated import Compensated
from difflow.base.errors import InputError, unknown_name
from difflow.base.names import by_name
from difflow.base.time_series import forcing_at
from difflow.core.model import Integral, Model
from difflow.geometry.nodes import Nodes
from difflow.kernels.backend import Backend
from difflow.spectral import drives, loads, reading
from difflow.spectral.boundaries import Outflow
from difflow.spectral.domain import NodeDomain
from difflow.spectral.krylov import Effort, Solver
from difflow.spectral.layout import Layout
from difflow.spectral.operators import FastLaplacian
from difflow.spectral.splitting import Splitting
from difflow.spectral.stepper import Flow, FlowStepper
from difflow.spectral.tables import Tables, device_tables

# By the bytes in a float.
_TOLERANCES = {4: 1e-4, 8: 1e-8}


class NavierStokes(Model):
    """Incompressible flow on spectral elements. Where it is smooth, the error falls exponentially with the degree.

        ∇·u = 0,    ∂u/∂t + u·∇u = -∇p/ρ + ν ∇²u + acceleration

    Fields have a row for each of `model.nodes.points`: "velocity", "speed", "pressure" and "vorticity". A run's
    `initial` takes "velocity"; by default the fluid is at rest. Its ledger is `run.balance["volume"]`.

    Args:
        mesh: a Mesh of quads, a Grid or an ElementMesh. Each of its cells is an element.
        degree: of the polynomials in each element.
        viscosity: kinematic, in m²/s.
        density: in kg/m³.
        time_step: in seconds. The flow should cross at most half the gap between two nodes in one.
        boundaries: conditions by name. All others are walls at rest.
        acceleration: a vector, a field of vectors or a TimeSeries, in m/s². By default zero.
        order: in time, from 1 to 3.
        tolerance: how far each solve cuts the residual that the last step leaves it. By default 1e-4 in float32,
            and 1e-8 in float64.
        max_iterations: of each solve.
    """

    viscosity: Array
    density: Array
    boundaries: dict[str, Any]
    acceleration: Any
    order: int = eqx.field(static=True)
    # The time step and the tolerance.
    _pace: Frozen = eqx.field(repr=False)
    _max_iterations: Array = eqx.field(repr=False)
    _layout: Layout = eqx.field(static=True, repr=False)
    _tables: Tables = eqx.field(repr=False)

    def __init__(
        self,
        mesh: Any,
        *,
        viscosity: Any,
        time_step: float,
        degree: int = 7,
        density: Any = 1000.0,
        boundaries: Mapping[Any, Any] | None = None,
        acceleration: Any = None,
        order: int = 3,
        tolerance: float | None = None,
        max_iterations: int = 1000,
    ) -> None:
        self.viscosity = read_positive(viscosity, "viscosity", "in m²/s: 1e-6 for water")
        self.density = read_positive(density, "density", "in kg/m³")
        self.order = read_count(order, "order", 3)
        step, share = read_fixed(time_step, "time_step"), read_fixed(tolerance, "tolerance")
        if step is None or (share or 0) >= 1:
            raise InputError(f"time_step is {step} and tolerance {share}. Give a step in seconds, and a share under 1.")
        self._pace = Frozen.of(np.array([step, share or _TOLERANCES[float_type().itemsize]]))
        self._max_iterations = jnp.asarray([read_count(max_iterations, "max_iterations", 10**6)], jnp.int32)
        given = reading.read_conditions(mesh, boundaries)
        self._layout = layout = reading.read_layout(mesh, degree, given)
        self.boundaries = {name: drives.bind(layout, name, condition) for name, condition in given.items()}
        for name, condition in self.boundaries.items():
            drives.check_shapes(layout, name, condition)
            drives.check_slides(layout, name, condition)
        self.acceleration = reading.read_acceleration(layout.nodes, acceleration)
        self._tables = device_tables(layout)

    @property
    def nodes(self) -> Nodes:
        return self._layout.nodes

    @property
    def time_step(self) -> float:
        return float(self._pace.on_host()[0])

    def boundary_points(self, boundary: str) -> np.ndarray:
        """A boundary's nodes, sorted by x, then y, then z: the order in which values for each are given."""
        if boundary not in (facets := self.nodes.mesh._facets):
            raise unknown_name("Boundary", boundary, "the mesh", facets)
        return self.nodes.points[self.nodes._on_facets(facets[boundary])]

    @property
    def geometry(self) -> Nodes:
        return self.nodes

    @property
    def field_units(self) -> Mapping[str, str]:
        return {"speed": "m/s", "velocity": "m/s", "pressure": "Pa", "vorticity": "1/s"}

    @property
    def _launchers(self) -> tuple[str, ...]:
        """Its kernel works on whole elements, and Mosaic's on one cell at a time."""
        return ("triton",)

    @property
    def _prefers_kernels(self) -> bool:
        """Only where the kernel is known to beat XLA. At other degrees it computes padding too."""
        return (self._layout.dimensions, self.nodes.degree) == (3, 7)

    def _integral_unit(self, integral: Integral) -> str:
        return loads.integral_unit(self._layout, integral)

    def _read_initial(self, initial: Any) -> dict[str, Any]:
        given = by_name(initial, "initial field")
        for name in given.keys() - {"velocity", "pressure", "_earlier", "_ages"}:
            raise unknown_name("Field", name, "what initial takes", ("velocity", "pressure"))
        given["velocity"] = reading.read_field(self.nodes, given.get("velocity"), "The initial velocity", True)
        if "pressure" in given:
            given["pressure"] = reading.read_field(self.nodes, given["pressure"], "The initial pressure", False)
        return given

    def _initial_fields(self, initial: Any) -> dict[str, Any]:
        return {"velocity": initial["velocity"]}

    def _begin(self, initial: Any, time: Compensated, backend: Backend, key: Array | None = None) -> Any:
        layout, tables, (step, tolerance) = self._layout, thawed(self._tables), self._pace.thaw()
        for name, condition in self.boundaries.items():
            if reading.kind_of(condition) != dict(layout.kinds).get(name):
                raise InputError(f'"{name}" was edited to a {reading.kind_of(condition)}. Build a new model for that.')
            drives.check_shapes(layout, name, condition)
        outflows = [item for item in self.boundaries.values() if isinstance(item, Outflow)]
        # Pressures are held above it, so that an atmosphere costs float32 no digits.
        datum = forcing_at(outflows[0].pressure, time) if outflows else 0 * step
        solver, laplacian = Solver(tolerance, self._max_iterations[0]), FastLaplacian(tables.metrics.stiffness, backend)
        splitting = Splitting(tables, self.viscosity, solver, not outflows, laplacian)
        domain = NodeDomain(layout, tables.value_of_node, tables.node_of_value)
        acceleration = reading.read_acceleration(layout.nodes, self.acceleration)
        stepper = FlowStepper(domain, splitting, self.boundaries, acceleration, self.density, datum, step, None)
        state = self._start(stepper, initial, time)
        return dataclasses.replace(
            stepper, opening=stepper.first_step(state, time)
        ) if self.order == 3 else stepper, state

    def _start(self, stepper: FlowStepper, initial: dict[str, Any], time: Compensated) -> Flow:
        domain, step, known = stepper.domain, stepper.time_step, jnp.ones((), jnp.int32)
        velocities = [domain.adopt(initial["velocity"])]
        # Earlier velocities are of use only if they lie whole steps back.
        for back, (earlier, age) in enumerate(
            zip(initial.get("_earlier", ()), initial.get("_ages", ()), strict=True), 1
        ):
            velocities.append(domain.adopt(earlier.astype(step.dtype)))
            known += ((known == back) & (jnp.abs(age.astype(step.dtype) / step - back) < 1e-6)).astype(jnp.int32)
        pressure = jnp.broadcast_to(initial.get("pressure", stepper.datum) - stepper.datum, domain.value_of_node.shape)
        effort = Effort(0 * known, 0 * step)
        return Flow(
            jnp.stack((velocities + self.order * velocities[-1:])[: self.order]),
            pressure[domain.node_of_value] / self.density,
            jnp.minimum(known, self.order),
            (effort, effort),
            0 * step,
            inflows := stepper.inflows(velocities[0], time),
            Compensated.of(np.zeros(len(inflows))),
        )
