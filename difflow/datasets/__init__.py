"""Cases to learn and test on: measured ones, downloaded on first use, and a made-up river."""

from difflow.datasets.berea_rock import berea
from difflow.datasets.building_flume import isolated_building
from difflow.datasets.fda_nozzle_data import fda_nozzle
from difflow.datasets.malpasset_dam import malpasset
from difflow.datasets.marin_box import box_impact
from difflow.datasets.meander import meandering_river
from difflow.datasets.merewether_flood import merewether
from difflow.datasets.monai_valley import monai
from difflow.datasets.rhine_at_wesel import wesel

__all__ = [
    "berea",
    "box_impact",
    "fda_nozzle",
    "isolated_building",
    "malpasset",
    "meandering_river",
    "merewether",
    "monai",
    "wesel",
]
