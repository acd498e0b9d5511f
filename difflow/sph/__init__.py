"""Smoothed particle hydrodynamics, for splashing flow and floating bodies."""

from difflow.sph.boundaries import DrivenBody, FreeBody, Outflow, Wall
from difflow.sph.model import Fluid

__all__ = ["DrivenBody", "Fluid", "FreeBody", "Outflow", "Wall"]
