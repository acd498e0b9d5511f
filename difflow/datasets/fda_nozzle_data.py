"""The US FDA's benchmark nozzle at a throat Reynolds number of 500, measured by PIV (Hariharan and others, 2011)."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from difflow.datasets.download import Remote, fetch

PROFILES = Remote(
    "fda_nozzle/SE_exp_0500.zip",
    "c33d8d604c072edd0298890274e9b8d625bb39281e2b691c51dac639aaf95d58",
    "https://raw.githubusercontent.com/OSEL-DAM/CFD-and-Blood-Damage-Benchmarks"
    "/319612e48bb59f8a79bf1cd1a3490c920ceae499/Nozzle/Data/SE_exp_0500.zip",
)
_WALL = ((-0.12, 0.006), (-0.062685, 0.006), (-0.04, 0.002), (0.0, 0.002), (0.0, 0.006), (0.16, 0.006))
_DENSITY, _DYNAMIC_VISCOSITY, _FLOW_RATE = 1056.0, 0.0035, 5.20624e-6


@dataclass(frozen=True, eq=False)
class FdaNozzle:
    """Flow along +z through a pipe, a cone and a throat, which opens suddenly at z = 0. Units are SI.

    Attributes:
        points: (n, 2) axial position z and signed radial position r, all within the wall.
        axial_velocity: (n,) measured at those points.
        laboratory: (n,) the code of each point's set: 243, 297, 468, 763 or 999.
        density: of the fluid.
        viscosity: kinematic.
        flow_rate: as pumped. At the median the profiles carry 0.95 of it.
        wall: (6, 2) corners (z, radius) of the wall, from inlet to outlet.
    """

    points: np.ndarray
    axial_velocity: np.ndarray
    laboratory: np.ndarray
    density: float
    viscosity: float
    flow_rate: float
    wall: np.ndarray


def fda_nozzle() -> FdaNozzle:
    """Five sets of PIV profiles in the FDA's nozzle at a throat Reynolds number of 500 (Hariharan and others, 2011)."""
    with zipfile.ZipFile(fetch(PROFILES)) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".txt"))
        rows = [row for name in names for row in _profiles(name, archive.read(name).decode("latin-1"))]
    table, wall = np.array(rows), np.array(_WALL)
    z, r = table[:, :2].T
    # At the step itself only the throat is open.
    radius = np.where(z <= 0, np.interp(z, *wall[:4].T), wall[-1, 1])
    table = table[np.abs(r) <= radius]
    viscosity = _DYNAMIC_VISCOSITY / _DENSITY
    return FdaNozzle(table[:, :2], table[:, 2], table[:, 3].astype(int), _DENSITY, viscosity, _FLOW_RATE, wall)


def _profiles(name: str, text: str) -> list[tuple[float, ...]]:
    """Rows of z, r, velocity and the set's code. A block is a title with its z, a count, and that many rows."""
    code, lines, rows = int(PurePosixPath(name).stem[-3:]), text.splitlines(), []
    for place, line in enumerate(lines):
        if title := re.match(r"plot-profile-axial-velocity-at-z\s+(\S+)", line):
            block = lines[place + 2 : place + 2 + int(lines[place + 1])]
            rows += [(float(title[1]), *map(float, row.split()), code) for row in block]
    return rows
