"""The two-dimensional shallow-water equations on unstructured meshes."""

from difflow.shallow_water.boundaries import (
    Discharge,
    NormalDepth,
    Outflow,
    RatingCurve,
    Stage,
    Velocity,
    Wall,
)
from difflow.shallow_water.model import ShallowWater
from difflow.shallow_water.sources import Source

__all__ = [
    "Discharge",
    "NormalDepth",
    "Outflow",
    "RatingCurve",
    "ShallowWater",
    "Source",
    "Stage",
    "Velocity",
    "Wall",
]
