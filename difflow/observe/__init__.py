"""What a run records."""

from difflow.observe.integrals import Current, FlowRate, Force, Motion, Torque
from difflow.observe.running import Arrival, Mean, Peak
from difflow.observe.timed import Gauges, Snapshots

__all__ = ["Arrival", "Current", "FlowRate", "Force", "Gauges", "Mean", "Motion", "Peak", "Snapshots", "Torque"]
