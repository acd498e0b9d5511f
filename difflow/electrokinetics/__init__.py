"""Ions, their potential and the flow that carries them."""

from difflow.electrokinetics.boundaries import Electrode, Reservoir, Symmetry, Wall
from difflow.electrokinetics.materials import Ion, Reaction, Solvent
from difflow.electrokinetics.model import Electrokinetics

__all__ = ["Electrode", "Electrokinetics", "Ion", "Reaction", "Reservoir", "Solvent", "Symmetry", "Wall"]
