"""What users put on a grid's sides and on bodies.

A value may be one number, a function of position, an array or a Zoned with an entry for each cell of a side
(for a body, each of its `boundary_points`), or a TimeSeries of numbers or such arrays.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from difflow.base.display import Described
from difflow.base.errors import InputError, quoted
from difflow.base.names import by_name
from difflow.electrokinetics.materials import Reaction, read_value


class Boundary(Described):
    pass


class Solid(Boundary):
    concentration: dict[str, Any]
    flux: dict[str, Any]
    reactions: tuple[Reaction, ...]

    def _read_exchange(self, concentration: Any, flux: Any, reactions: Any) -> None:
        self.concentration, self.flux = _by_ion(concentration, "concentration"), _by_ion(flux, "flux")
        self.reactions = read_reactions(reactions)
        if both := self.concentration.keys() & self.flux.keys():
            raise InputError(f"A wall is given both a concentration and a flux of {quoted(sorted(both))}. Keep one.")


class Wall(Solid):
    """An insulator, with a `zeta` potential in V or a surface `charge` in C/m². By default it has no charge.

    Args:
        velocity: at which it slides or spins.
        concentration: by ion, held at the wall, in mol/m³.
        flux: by ion, into the fluid, in mol/(m² s). Ions with neither do not cross.
        reactions: those on its surface.
    """

    zeta: Any
    charge: Any
    velocity: Any

    def __init__(
        self,
        *,
        zeta: Any = None,
        charge: Any = None,
        velocity: Any = None,
        concentration: Mapping[str, Any] | None = None,
        flux: Mapping[str, Any] | None = None,
        reactions: Sequence[Reaction] = (),
    ) -> None:
        if zeta is not None and charge is not None:
            raise InputError("A Wall is given both zeta and charge, but each follows from the other. Keep one.")
        self.zeta = read_value(zeta, "A Wall's zeta", optional=True)
        self.charge = read_value(charge, "A Wall's charge", optional=True)
        self.velocity = read_value(velocity, "A Wall's velocity", optional=True)
        self._read_exchange(concentration, flux, reactions)


class Electrode(Solid):
    """A conductor at `potential`, in V. It blocks ions, unless given the exchanges that a Wall takes.

    Args:
        concentration: by ion, held at the electrode, in mol/m³.
        flux: by ion, into the fluid, in mol/(m² s).
        reactions: those on its surface.
    """

    potential: Any

    def __init__(
        self,
        potential: Any,
        *,
        concentration: Mapping[str, Any] | None = None,
        flux: Mapping[str, Any] | None = None,
        reactions: Sequence[Reaction] = (),
    ) -> None:
        self.potential = read_value(potential, "An Electrode's potential")
        self._read_exchange(concentration, flux, reactions)


class Reservoir(Boundary):
    """A side that opens on well-stirred solution at `potential`, in V. Fluid, ions and current cross it.

    Args:
        pressure: in Pa; by default zero.
        velocity: pumps fluid instead: a vector, or one number for the speed straight in.
        concentration: by ion, where it is not the ion's bulk. An ion with neither is absent.
    """

    potential: Any
    pressure: Any
    velocity: Any
    concentration: dict[str, Any]

    def __init__(
        self,
        potential: Any = 0.0,
        *,
        pressure: Any = None,
        velocity: Any = None,
        concentration: Mapping[str, Any] | None = None,
    ) -> None:
        if pressure is not None and velocity is not None:
            raise InputError("A Reservoir is given both a pressure and a velocity. Keep one.")
        self.potential = read_value(potential, "A Reservoir's potential")
        pressure = 0.0 if pressure is None and velocity is None else pressure
        self.pressure = read_value(pressure, "A Reservoir's pressure", optional=True)
        self.velocity = read_value(velocity, "A Reservoir's velocity", optional=True)
        self.concentration = _by_ion(concentration, "concentration")


class Symmetry(Boundary):
    """A side that is a mirror for the ions, the potential and the flow."""


def read_reactions(reactions: Any) -> tuple[Reaction, ...]:
    if not isinstance(reactions, list | tuple) or not all(isinstance(item, Reaction) for item in reactions):
        raise InputError(f"reactions must be a list of electrokinetics.Reaction, not {reactions!r:.80}.")
    return tuple(reactions)


def _by_ion(values: Any, kind: str) -> dict[str, Any]:
    return {name: read_value(value, f'The {kind} of "{name}"') for name, value in by_name(values, "ion").items()}
