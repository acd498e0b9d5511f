"""Pictures, drawn with matplotlib."""

from difflow.plot.fits import fit
from difflow.plot.maps import field

__all__ = ["field", "fit"]
