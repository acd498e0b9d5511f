"""Pictures, drawn with matplotlib."""

from difflow.plot.fits import fit
from difflow.plot.maps import field, streamlines

__all__ = ["field", "fit", "streamlines"]
