"""Solid shapes, in metres."""

from difflow.geometry.solids import Box, Cylinder, Shape, Sphere
from difflow.geometry.surface import Surface

__all__ = ["Box", "Cylinder", "Shape", "Sphere", "Surface"]
