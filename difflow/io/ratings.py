"""Reads a rating: the discharge of a river at each stage."""

import math
import re
from typing import NamedTuple

import numpy as np

from difflow.base.errors import InputError, quoted
from difflow.base.files import PathLike
from difflow.io import numbers
from difflow.io.agencies import is_widths
from difflow.io.table import Row, below_header, find_header, open_table, padded, read_cell, split_table, trimmed
from difflow.io.units import DISCHARGES, FOOT, LEVELS, split_unit

_WANTED = "a stage and then a discharge. Save it as a text table of those two columns."
_STAGE = re.compile(r"(stage|level|height|h)(?![a-z])", re.IGNORECASE)
_DISCHARGE = re.compile(r"(discharge|flow|q)(?![a-z])", re.IGNORECASE)
_MOST_PIECES = 1000


class Rating(NamedTuple):
    """What `read_rating` gives: the discharge of a river at each stage.

    Attributes:
        stages: rising, in metres.
        discharges: at those stages, in m³/s.
    """

    stages: np.ndarray
    discharges: np.ndarray


def read_rating(path: PathLike, *, datum: float = 0.0, pieces: int = 1, decimal: str | None = None) -> Rating:
    """Read a USGS rating, or a table of stages and discharges, for `shallow_water.RatingCurve(*rating)`.

    Args:
        path: a base or an expanded USGS rating, or a text table.
        datum: the elevation of the gauge's zero in metres, which is added to the stages.
        pieces: into how many to cut each step of a logarithmic USGS rating, so that straight lines follow it.
        decimal: "." or ","; needed only where 1,234 could be read either way.
    """
    if not isinstance(pieces, int) or not 1 <= pieces <= _MOST_PIECES:
        raise InputError(f"pieces is {pieces!r}, but must be a whole number from 1 to {_MOST_PIECES}.")
    if not isinstance(datum, int | float | np.number) or not math.isfinite(datum):
        raise InputError(f"datum is {datum!r}, but must be an elevation in metres.")
    with open_table(path, decimal) as text:
        headers, rows, delimiter, columns, scales = _usgs_table(text) or _plain_table(text)
        decimal = decimal or numbers.find_decimal(((r.line, r.cells[c]) for r in rows for c in columns), delimiter)
        table = np.array([[read_cell(row, c, headers, decimal, "remove the line") for c in columns] for row in rows])
        table = table.reshape(-1, 2)
        table, firsts = np.unique(table, axis=0, return_index=True)
        lines = np.array([row.line for row in rows])[firsts]
        is_whole = np.isfinite(table).all(axis=1)
        (stages, flows), lines = table[is_whole].T, lines[is_whole]
        if len(stages) < 2:
            raise InputError(f"it has {len(stages)} rows with a stage and a discharge. A rating needs two or more.")
        if (wrong := (np.diff(stages) <= 0) | (np.diff(flows) < 0)).any():
            first = np.argmax(wrong)
            raise InputError(
                f"on lines {lines[first]} and {lines[first + 1]} the discharge does not rise with the stage. Mend one."
            )
        if pieces > 1:
            stages, flows = _fill_in(text, stages, flows, pieces)
        return Rating(stages * scales[0] + datum, flows * scales[1])


_Table = tuple[list[str], list[Row], str, list[int], list[float]]


def _usgs_table(text: str) -> _Table | None:
    if (found := find_header(text, lambda cells: "indep" in cells)) is None:
        return None
    header, rows, delimiter = found
    headers = [cell.upper() for cell in trimmed(header.cells)]
    kind = re.search(r'RATING ID=.*TYPE="+(\w+)', text)
    if "DEP" not in headers or (kind and kind[1] != "STGQ"):
        raise InputError("it is not a rating of discharge by stage. Download the base or the expanded (exsa) rating.")
    rows = [row for row in rows if not is_widths(row.cells) and row.cells != header.cells]
    labels = dict(re.findall(r'RATING_(INDEP|DEP) .*PARAMETER="+([^"]*)', text))
    scales = [_unit(labels.get("INDEP", ""), LEVELS) or FOOT, _unit(labels.get("DEP", ""), DISCHARGES) or FOOT**3]
    return headers, padded(rows, headers), delimiter, [headers.index("INDEP"), headers.index("DEP")], scales


def _plain_table(text: str) -> _Table:
    def is_data(cells: list[str]) -> bool:
        return sum(map(numbers.is_number, cells)) > 1

    table = split_table(text, is_data, numbers.is_number, _WANTED)
    table = below_header(table, lambda cell: _STAGE.match(cell) or _DISCHARGE.match(cell))
    heading = [trimmed(row.cells) for row in table.heading if len(trimmed(row.cells)) > 1]
    headers = heading[-1] if heading else ["stage", "discharge"]
    stages, flows = (
        [c for c, header in enumerate(headers) if name.match(header) or _unit(header, known)]
        for name, known in ((_STAGE, LEVELS), (_DISCHARGE, DISCHARGES))
    )
    if len(headers) == 2:
        columns = [1, 0] if flows == [0] or stages == [1] else [0, 1]
    elif len(stages) == len(flows) == 1:
        columns = stages + flows
    else:
        raise InputError(f'it has {len(headers)} columns. Keep two, or name one "stage" and one "discharge".')
    if "/" in (header := headers[columns[1]]) and not _unit(header, DISCHARGES):
        raise InputError(f'the unit of column "{header}" is not known. Convert it to one of {quoted(DISCHARGES)}.')
    scales = [_unit(headers[c], known) or 1.0 for c, known in zip(columns, (LEVELS, DISCHARGES), strict=True)]
    rows = [row for row in table.rows if trimmed(row.cells) not in heading]
    return headers, padded(rows, headers), table.delimiter, columns, scales


def _unit(header: str, known: dict[str, float]) -> float | None:
    """The factor to SI of a header, or of a cell in a row of units."""
    return known.get(split_unit(header, known)[1] or split_unit(f"({header})", known)[1] or "")


def _fill_in(text: str, stages: np.ndarray, flows: np.ndarray, pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """Between rows, the discharge is a power of the stage above an offset, which changes at the breakpoints."""
    if not re.search(r'EXPANSION="*logarithmic', text, re.IGNORECASE):
        raise InputError("pieces is for USGS ratings whose header says that they are logarithmic. Leave it out.")
    offsets, breaks = (
        [float(value) for _, value in sorted(re.findall(rf"\b{key}(\d)=([-+]?\d+\.?\d*(?:E[-+]?\d+)?)", text))]
        for key in ("OFFSET", "BREAKPOINT")
    )
    low, share = stages[:-1, None], np.arange(pieces) / pieces
    offset = np.take(offsets or [0.0], np.searchsorted(breaks, low, side="right"), mode="clip")
    between = low + share * np.diff(stages)[:, None]
    with np.errstate(all="ignore"):
        along = np.log((between - offset) / (low - offset)) / np.log((stages[1:, None] - offset) / (low - offset))
        curved = flows[:-1, None] * (flows[1:, None] / flows[:-1, None]) ** along
    # A step that starts from no flow has no logarithm.
    filled = np.where((flows[:-1, None] > 0) & (low > offset), curved, np.interp(between, stages, flows))
    return np.append(between, stages[-1]), np.append(filled, flows[-1])
