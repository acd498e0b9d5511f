"""Pictures, drawn with matplotlib."""

from difflow.plot.dots import particles
from difflow.plot.films import animation
from difflow.plot.floods import flood
from difflow.plot.maps import field, streamlines

__all__ = ["animation", "field", "flood", "particles", "streamlines"]
