"""Cases to learn and test on: measured ones, downloaded on first use, and a made-up river."""

from difflow.datasets.berea_rock import berea
from difflow.datasets.fda_nozzle_data import fda_nozzle
from difflow.datasets.malpasset_dam import malpasset
from difflow.datasets.meander import meandering_river

__all__ = ["berea", "fda_nozzle", "malpasset", "meandering_river"]
