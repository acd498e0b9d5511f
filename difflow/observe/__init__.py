"""What a run records."""

from difflow.observe.running import Arrival, Peak
from difflow.observe.timed import Gauges, Snapshots

__all__ = ["Arrival", "Gauges", "Peak", "Snapshots"]
