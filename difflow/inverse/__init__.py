"""Which parameters make a simulation match what was measured."""

from difflow.inverse.data import Observed
from difflow.inverse.fitting import fit
from difflow.inverse.problem import Problem
from difflow.inverse.result import Fit
from difflow.inverse.unknowns import Unknown

__all__ = ["Fit", "Observed", "Problem", "Unknown", "fit"]
