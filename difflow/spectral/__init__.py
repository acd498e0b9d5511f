"""Spectral-element Navier-Stokes flow, for smooth flows in curved geometry."""

from difflow.spectral.boundaries import Outflow, Periodic, Symmetry, Velocity, Wall
from difflow.spectral.model import NavierStokes

__all__ = ["NavierStokes", "Outflow", "Periodic", "Symmetry", "Velocity", "Wall"]
