"""A PeKa2D case's .DAT: its times, its start, and what it switches on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from difflow.base.errors import InputError, warn
from difflow.cases.peka2d_files import as_number, in_seconds, open_words
from difflow.shallow_water.physics import WET_DEPTH

# How many numbers each line has. A last line, of further components, is optional.
_COUNTS = (1, 1, 11, 1, 5, 5, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
# By line and place. Every switch of lines 3 and 19 changes the flow, whether it is named here or not.
_PHYSICS = {
    **{(3, 1): "rain", (3, 2): "sediment", (3, 4): "weirs", (3, 6): "sources", (3, 10): "a dam breach"},
    **{(7, 2): "a hot start", (8, 1): "Manning values by depth", (11, 1): "English units"},
    **{(15, 1): "wind", (16, 1): "mud flow"},
}
_OUTPUTS = {
    **{(5, 2): "cross sections", (5, 3): "profiles", (5, 4): "an output", (5, 5): "observation points"},
    (18, 1): ".EXP files",
}


class Control(NamedTuple):
    """Times are in seconds. `start` is 0 for a uniform `level`, 1 for dry, and 2 for the .FED's levels."""

    courant: float
    series_interval: float
    field_interval: float
    until: float
    start: int
    level: float
    manning_factor: float
    has_solutes: bool
    has_extremes: bool


def read_control(path: Path) -> Control:
    with open_words(path) as words:
        words.check_release()
        rows = {n: [as_number(line, word, "a number") for word in row] for n, (line, row) in enumerate(words.rows, 1)}
        lines = {n: line for n, (line, _) in enumerate(words.rows, 1)}
        if len(rows) < len(_COUNTS):
            raise InputError(f"it has {len(rows)} of {len(_COUNTS)} lines. It is cut short: copy it again.")
        for n, count in enumerate(_COUNTS, 1):
            if len(rows[n]) != count:
                raise InputError(f"line {lines[n]} has {len(rows[n])} numbers, but must have {count}.")
        for n, place in ((n, place) for n, row in rows.items() for place, value in enumerate(row, 1) if value):
            if (n, place) in _PHYSICS or n == 3 or n > len(_COUNTS):
                raise InputError(
                    f"line {lines[n]} switches on {_PHYSICS.get((n, place), 'a component')} (number {place}), which "
                    "difflow does not read from a PeKa2D case. Set it to 0, or describe the case in a case.toml."
                )
            if (n, place) in _OUTPUTS:
                warn(
                    f"{path}: line {lines[n]} asks for {_OUTPUTS[n, place]} (number {place}), which difflow does not "
                    f'write. For gauges and sections, give a case.toml peka2d = "{path.name}" and an [output].'
                )
        if rows[2][0] != 1:
            raise InputError(f"line {lines[2]} selects model {rows[2][0]:g}. Only 1, shallow water, can be run.")
        if min(rows[6][1:]) <= 0:
            raise InputError(f"line {lines[6]} has {rows[6][1:]}. The CFL number and the three times must be above 0.")
        if rows[7][0] not in (0, 1, 2):
            raise InputError(
                f"line {lines[7]} has the start {rows[7][0]:g}. It must be 0 (a level), 1 (dry) or 2 (.FED)."
            )
        if rows[6][1] > 1:
            warn(f"{path}: line {lines[6]} has a CFL number of {rows[6][1]:g}, which is not stable. 1 is used.")
        if rows[12][0] > WET_DEPTH:
            warn(f"{path}: line {lines[12]} stops water under {rows[12][0]:g} m deep. In difflow such water flows.")
    series, fields, until = (float(in_seconds(np.array([hours]))[0]) for hours in rows[6][2:])
    switches = bool(rows[14][0]), bool(rows[5][0])
    return Control(min(rows[6][1], 1.0), series, fields, until, int(rows[7][0]), rows[13][0], rows[9][0], *switches)
