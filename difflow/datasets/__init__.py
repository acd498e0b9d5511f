"""Cases to learn and test on: measured ones, downloaded on first use, and a made-up river."""

from difflow.datasets.malpasset_dam import malpasset
from difflow.datasets.meander import meandering_river

__all__ = ["malpasset", "meandering_river"]
