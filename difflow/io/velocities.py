"""Reads velocities measured at scattered points, as PIV programs and spreadsheets save them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difflow.base.errors import InputError
from difflow.base.files import PathLike
from difflow.base.times import DURATIONS
from difflow.io import numbers
from difflow.io.table import Row, Table, open_table, read_cell, split_table
from difflow.io.velocity_columns import (
    COMPONENTS,
    MARKERS,
    PIV_LENGTHS,
    PIXELS,
    POSITIONS,
    Columns,
    find_columns,
    parse_unit,
    split_header,
)

_WANTED = "a position and a velocity. Save it as a text table with columns such as x, y, u and v."
# PIVlab writes 3 for a valid vector from the second peak of the correlation.
_VALID = (1, 3)
_SAY_UNITS = (
    'Pass length_unit and velocity_unit, such as "m" and "m/s"; or, for pixels, pixel_size in metres and '
    "frame_interval in seconds."
)


@dataclass(frozen=True, eq=False)
class VelocityRecords:
    """What `read_velocities` gives: vectors at scattered points, in the file's order.

    Attributes:
        points: (n, d) in metres.
        values: (n, d) in m/s, with NaN for gaps and rejected vectors.
    """

    points: np.ndarray
    values: np.ndarray


def read_velocities(
    path: PathLike,
    *,
    columns: Columns | None = None,
    length_unit: str | None = None,
    velocity_unit: str | None = None,
    pixel_size: float | None = None,
    frame_interval: float | None = None,
    origin: Sequence[float] | None = None,
    y_down: bool = False,
    decimal: str | None = None,
) -> VelocityRecords:
    """Read velocity vectors from an OpenPIV, PIVlab, ParaView or other text table.

    The result is 3-D if the file has z or w. A missing coordinate is 0, and a missing component is NaN.

    Args:
        path: a file of up to 64 MiB, gzipped or not.
        columns: for any of "x", "y", "z", "u", "v", "w", "flags", "mask" and "valid", the column's name, its
            number counting from 1, or None to leave it out. The others are recognised by their names.
        length_unit: of positions whose header gives none, such as "mm".
        velocity_unit: of velocities whose header gives none, such as "px/s".
        pixel_size: metres to a pixel. Positions with no other unit are then in pixels.
        frame_interval: seconds between the two frames. Velocities with no other unit are then shifts per frame.
        origin: where the file's zero lies in your coordinates, in metres.
        y_down: the file's y and v point down the image; both change sign before `origin` is added.
        decimal: "." or ","; needed only where 1,234 could be read either way.
    """
    with open_table(path, decimal) as text:
        if not isinstance(columns, Mapping | None):
            raise InputError(f'columns is {columns!r}, but must be a dict such as {{"u": "Vx", "v": "Vy"}}.')
        table = split_table(text, _is_data, numbers.is_number, _WANTED)
        headers, rows, found = find_columns(table, columns or {})
        cells = ((row.line, row.cells[column]) for row in rows for column in found.values())
        decimal = decimal or numbers.find_decimal(cells, table.delimiter)
        data = {quantity: _column(quantity, column, headers, rows, decimal) for quantity, column in found.items()}
        named = {quantity: headers[found[quantity]] for quantity in POSITIONS + COMPONENTS if quantity in found}
        assume_si = not _may_be_pixels(table, headers, data)
        scales = _scales(named, length_unit, velocity_unit, pixel_size, frame_interval, assume_si)
        dimensions = 3 if "z" in found or "w" in found else 2
        points, values = np.zeros((len(rows), dimensions)), np.full((len(rows), dimensions), np.nan)
        for array, quantities in ((points, POSITIONS), (values, COMPONENTS)):
            for axis, quantity in enumerate(quantities):
                if quantity in found:
                    array[:, axis] = data[quantity] * scales[quantity] * (-1 if y_down and axis == 1 else 1)
        for marker in found.keys() & MARKERS:
            values[~np.isin(np.nan_to_num(data[marker]), _VALID if marker == "valid" else 0)] = np.nan
        if np.isnan(values).all():
            raise InputError(
                "every vector is a gap, flagged or masked. If a column of flags means something else here, "
                'leave it out, as in columns={"mask": None}.'
            )
        return VelocityRecords(points + _origin(origin, dimensions), values)


def _is_data(cells: list[str]) -> bool:
    count = sum(any(numbers.to_number(cell, mark) is not None for mark in ".,") for cell in cells)
    return count >= 3 or (count == 2 and all(map(numbers.is_reading, cells)))


def _column(quantity: str, column: int, headers: list[str], rows: list[Row], decimal: str) -> np.ndarray:
    if quantity in POSITIONS:
        # Unlike a reading, a position may well be -999.
        values = np.array([numbers.to_number(row.cells[column], decimal) for row in rows], float)
        is_bad, problem = np.isnan(values), "no position. Mend it, or start the line with # to skip it"
    else:
        cure = f'pass columns={{"{quantity}": None}} to leave the column out'
        words = {"true": 1.0, "false": 0.0} if quantity in MARKERS else {}
        values = np.array(
            [
                words[word]
                if (word := row.cells[column].lower()) in words
                else read_cell(row, column, headers, decimal, cure)
                for row in rows
            ]
        )
        is_bad, problem = (values % 1 > 0) & (quantity in MARKERS), f"no flag. Mend it, or {cure}"
    if is_bad.any():
        row = rows[np.argmax(is_bad)]
        raise InputError(
            f'line {row.line} has "{row.cells[column]:.60}" in column "{headers[column]}", which is {problem}.'
        )
    return values


def _may_be_pixels(table: Table, headers: list[str], data: dict[str, np.ndarray]) -> bool:
    """Without a header, with OpenPIV's columns, with pixels mentioned, or on a wide grid of half units."""
    words = " ".join(cell for row in table.preamble for cell in row.cells)
    points = np.array([data[axis] for axis in POSITIONS if axis in data])
    return bool(
        headers[0] == "1"
        or re.search(r"(?<![a-z])(px|pix|pixels?|flags|mask|sig2noise|s2n|openpiv|pivlab)(?![a-z])", words, re.I)
        or (points.max() >= 32 and not (points % 0.5).any())
    )


def _scales(
    headers: dict[str, str],
    length_unit: str | None,
    velocity_unit: str | None,
    pixel_size: float | None,
    frame_interval: float | None,
    assume_si: bool,
) -> dict[str, float]:
    """The factor to SI of each position and component."""
    pixel_size, frame_interval = _positive(pixel_size, "pixel_size"), _positive(frame_interval, "frame_interval")
    lengths = PIV_LENGTHS | dict.fromkeys(PIXELS, pixel_size)
    times = DURATIONS | dict.fromkeys(("", "frame", "dt"), frame_interval)
    units = {
        quantity: _unit(
            header, *(("length_unit", length_unit) if quantity in POSITIONS else ("velocity_unit", velocity_unit))
        )
        for quantity, header in headers.items()
    }
    stated = [unit for unit in units.values() if unit]
    is_si = all(lengths[length] == 1 and (not time or times[time] == 1) for length, time in stated)
    is_si = is_si and (assume_si or bool(stated)) and not (pixel_size or frame_interval)
    scales, used = {}, []
    for quantity, header in headers.items():
        unit = units[quantity]
        if unit is None and quantity in POSITIONS and pixel_size:
            unit = ("px", "")
        elif unit is None and quantity in COMPONENTS and frame_interval:
            unit = (used[0][0], "frame")
        elif unit is None and quantity in COMPONENTS and pixel_size:
            raise InputError(
                f'column "{header}" has no unit. Pass frame_interval in seconds if it holds shifts per frame, '
                'or else velocity_unit, such as "px/s".'
            )
        elif unit is None and not is_si:
            raise InputError(f'column "{header}" has no unit, and may not be in SI units. {_SAY_UNITS}')
        length, time = unit or ("m", "s")
        metres, seconds = lengths[length], 1.0 if quantity in POSITIONS else times[time]
        if metres is None:
            raise InputError(f'column "{header}" is in pixels. Pass pixel_size, the metres to a pixel.')
        if seconds is None:
            raise InputError(f'column "{header}" holds shifts per frame. Pass frame_interval, in seconds.')
        scales[quantity] = metres / seconds
        used.append((length, time if quantity in COMPONENTS else "s"))
    if pixel_size and not any(length in PIXELS for length, _ in used):
        raise InputError(f"pixel_size is {pixel_size}, but no column is in pixels. Leave it out.")
    if frame_interval and all(time in DURATIONS for _, time in used):
        raise InputError(f"frame_interval is {frame_interval}, but the velocities are not per frame. Leave it out.")
    return scales


def _unit(header: str, option: str, given: str | None) -> tuple[str, str] | None:
    """The length and the time that the header or else the option states."""
    written = split_header(header)[1]
    from_header, from_option = parse_unit(written), parse_unit(str(given))
    example = 'm, cm, mm, um, ft, in or px, and for a velocity a time too, as in "mm/s" or "px/frame"'
    if given is not None and (from_option is None or bool(from_option[1]) != (option == "velocity_unit")):
        raise InputError(f"{option} is {given!r}, but must be {example}.")
    if written and not (from_header or from_option):
        raise InputError(f'the unit of column "{header}" is not known. Pass {option}: {example}.')
    if from_header and from_header[1] and option == "length_unit":
        raise InputError(f'column "{header}" should hold positions, but has the unit of a velocity. Check columns.')
    if from_header and from_option and _canonical(from_header) != _canonical(from_option):
        raise InputError(f'{option}="{given}" contradicts the header "{header}". Leave {option} out.')
    return from_header or from_option


def _canonical(unit: tuple[str, str]) -> tuple[float | None, float | None]:
    return PIV_LENGTHS.get(unit[0]), DURATIONS.get(unit[1])


def _positive(value: Any, option: str) -> float | None:
    if value is None:
        return None
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf" or not 0 < value < math.inf:
        raise InputError(f"{option} is {value!r}, but must be one positive number, in SI units.")
    return float(value)


def _origin(origin: Any, dimensions: int) -> np.ndarray:
    try:
        shift = np.zeros(dimensions) if origin is None else np.asarray(origin, float)
    except (TypeError, ValueError):
        shift = np.empty(0)
    if shift.shape != (dimensions,) or not np.isfinite(shift).all():
        raise InputError(
            f"origin is {origin!r}, but the points are {dimensions}-D. Give {dimensions} numbers, in metres."
        )
    return shift
