"""Reads a table of gauge records: a column of times, then a column for each gauge."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from difflow.base.errors import InputError, quoted, unknown_name, warn
from difflow.base.files import PathLike
from difflow.base.time_series import TimeSeries
from difflow.base.times import DURATIONS, Date, as_seconds
from difflow.io import dates, numbers
from difflow.io.agencies import Published, read_published
from difflow.io.gauge_csv import FORMAT_VERSION, STAMP
from difflow.io.stacked import refuse_stacked, warn_if_alternating
from difflow.io.table import Row, Table, below_header, open_table, padded, read_cell, split_table, trimmed
from difflow.io.units import READINGS, in_brackets, looks_like_unit, plain, si_unit, split_unit

_MOST_VALUES = 2**27
_WANTED = (
    "a time and then a number. Save it as a text table with the time in the first column and a column for each gauge."
)
_TIME_NAME = re.compile(r"(t|time|date|date[ _]?time|timestamp|seconds|minutes|hours)(?![a-z0-9])", re.I)
_UTC_TIME = re.compile(r"(date|time)[a-z _]*[ _(\[](utc|gmt)[)\]]?", re.I)
_ROW_NUMBERS = ("", "index", "id", "no", "no.", "row", "unnamed: 0")


@dataclass(frozen=True, eq=False)
class GaugeRecords:
    """What `read_gauges` gives: several gauges on one clock.

    Attributes:
        names: of the gauges.
        times: rising, in seconds.
        values: (times, gauges) in SI units, with NaN for gaps.
        start: the date of t = 0, or None if there are no dates.
    """

    names: tuple[str, ...]
    times: np.ndarray
    values: np.ndarray
    start: Date | None
    # The SI unit of each gauge, or None where none was stated.
    _units: tuple[str | None, ...] = field(repr=False)

    def series(self, name: str | None = None) -> TimeSeries:
        """One gauge as a forcing, which runs straight across the gaps.

        Args:
            name: of the gauge; needed only if there are several.
        """
        if name is None and len(self.names) > 1:
            raise InputError(f"Say which gauge to make a series of: {quoted(self.names)}.")
        if name is not None and str(name) not in self.names:
            raise unknown_name("Gauge", name, "the table", self.names)
        column = 0 if name is None else self.names.index(str(name))
        known = ~np.isnan(self.values[:, column])
        if not known.any():
            raise InputError(f'Gauge "{self.names[column]}" has only gaps. Choose another, or another period.')
        return TimeSeries(self.times[known], self.values[known, column], start=self.start)


def read_gauges(
    path: PathLike,
    *,
    columns: Sequence[str] | None = None,
    start: Any = None,
    unit: str | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> GaugeRecords:
    """Read gauge records: a text table, or a USGS, NOAA or Environment Agency file.

    An agency's rainfall is a depth for each interval. A day's total is put at the end of that day.

    Args:
        path: a file of up to 64 MiB, gzipped or not.
        columns: the gauges to read, in this order; by default all, leaving out columns of words.
        start: the date of t = 0; by default the earliest in the file.
        unit: of gauges whose header gives none, such as "cm"; by default SI.
        time_unit: of times whose header gives none, such as "h"; by default seconds.
        time_zone: of dates that have none, such as "Europe/London".
        decimal: "." or ","; needed only where 1,234 could be read either way.
        day_first: needed only where 01/02/2024 could be read either way.
    """
    options = _Options(columns, start, unit, time_unit, time_zone, decimal, day_first)
    with open_table(path, decimal) as text:
        published = read_published(text)
        return _read_table(text, options) if published is None else _read_published(published, options)


class _Options(NamedTuple):
    columns: Sequence[str] | None
    start: Any
    unit: str | None
    time_unit: str | None
    time_zone: str | None
    decimal: str | None
    day_first: bool | None


def _read_table(text: str, options: _Options) -> GaugeRecords:
    columns, start, unit, time_unit, time_zone, decimal, day_first = options
    if (stamp := STAMP.search(text, 0, 1000)) and int(stamp[1]) > FORMAT_VERSION:
        raise InputError(f"it is a gauge table of version {stamp[1]}, from a later difflow. Upgrade difflow.")
    table = below_header(split_table(text, _is_data, _is_time, _WANTED), _TIME_NAME.match)
    headers, rows = _line_up(table)
    if stamp:
        headers, start = [headers[0], *map(_with_known_unit, headers[1:])], stamp[2] if start is None else start
    chosen = _choose(headers, rows, columns)
    cells = ((row.line, row.cells[column]) for row in rows for column in (0, *chosen))
    decimal = decimal or numbers.find_decimal(cells, table.delimiter)
    times = [(row.line, row.cells[0]) for row in rows]
    is_dated = "date" in headers[0].lower() or (stamp and stamp[2] and headers[0] == "time")
    if any(dates.is_date(row.cells[0]) for row in rows[:2]):
        is_utc = any(_UTC_TIME.fullmatch(cell) for row in table.heading for cell in row.cells)
        stamps = dates.read_dates(times, day_first, "UTC" if is_utc else time_zone)
        seconds, origin = _seconds_since(stamps, stamps.min() if start is None else start)
    elif is_dated and numbers.is_number(rows[0].cells[0]) and time_unit is None:
        raise InputError(
            f'column "{headers[0]}" holds numbers such as {rows[0].cells[0]}, not dates. Format it as dates '
            'before saving; or pass time_unit, which is "d" for a spreadsheet\'s serial days.'
        )
    else:
        seconds, origin = as_seconds(_undated(times, headers[0], time_unit, decimal), "its times", start)
    warn_if_alternating(headers, rows, seconds, sorted(set(range(1, len(headers))) - set(chosen)))
    names, units = zip(*(_split_unit(headers[column], READINGS, unit, "unit") for column in chosen), strict=True)
    for name in (name for name, own in zip(names, units, strict=True) if own is None):
        if looks_like_unit(in_brackets(name) or ""):
            warn(f'The unit of the gauge "{name}" is not known, so it is read as SI. Convert it, or pass unit=.')
    scales = [READINGS[own or "si"] for own in units]
    cure = "pass columns=[...] to read only the gauges"
    values = np.array([[read_cell(row, column, headers, decimal, cure) for column in chosen] for row in rows])
    return GaugeRecords(names, *_in_order(seconds, values * scales, rows), origin, tuple(map(si_unit, units)))


def _undated(times: list[tuple[int, str]], header: str, time_unit: str | None, decimal: str) -> np.ndarray:
    unit = _split_unit(header, DURATIONS, time_unit, "time_unit")[1]
    seconds = np.array([_seconds(*time, decimal, DURATIONS[unit or "s"]) for time in times])
    if all(dates.CLOCK.fullmatch(cell) for _, cell in times):
        return dates.past_midnight(seconds, times)
    if unit is None and in_brackets(header):
        raise InputError(f'the unit of the times in "{header}" is not known. Pass time_unit="s", "min", "h" or "d".')
    return seconds


def _with_known_unit(header: str) -> str:
    """`write_gauges` ends every header with a unit, which is SI unless it is one that can be converted."""
    return header if split_unit(header, READINGS)[1] else re.sub(r" \([^()]*\)$", " (SI)", header)


def _read_published(published: Published, options: _Options) -> GaugeRecords:
    gauges = published.by_name()
    names = _listed(options.columns) or [name for name, gauge in gauges.items() if gauge.unit] or list(gauges)
    columns = []
    for name in names:
        if name not in gauges:
            raise unknown_name("Column", name, "the table", gauges)
        unit = gauges[name].unit
        if unit is None and options.unit is None:
            raise InputError(f'the file gives no unit that is known for "{name}". Pass unit=, such as "m" or "ft".')
        unit = _split_unit(f"{name} ({unit})" if unit else "", READINGS, options.unit, "unit")[1]
        columns.append((name, unit or "si", published.readings[gauges[name]]))
    every = [row for _, _, rows in columns for row in rows]
    decimal = options.decimal or numbers.find_decimal(((row.line, row.cells[1]) for row in every), published.delimiter)
    zone = options.time_zone or published.time_zone
    # A gauge at a time, since the hour that comes twice when the clocks go back is known by its order.
    read_dates = functools.cache(lambda cells: dates.read_dates(cells, options.day_first, zone))
    stamps = [read_dates(tuple((row.line, row.cells[0]) for row in rows)) for *_, rows in columns]
    if len({part.tz is None for part in stamps}) > 1:
        raise InputError("some of its gauges have a time zone and others none. Pass time_zone=, or columns=[...].")
    start = min(part.min() for part in stamps) if options.start is None else options.start
    series, origin = [], None
    for (name, unit, rows), part in zip(columns, stamps, strict=True):
        seconds, origin = _seconds_since(part, start)
        readings = np.array([[read_cell(row, 1, ["time", name], decimal, "remove the line")] for row in rows])
        series.append(_in_order(seconds + gauges[name].delay, readings * READINGS[unit], rows))
    times = np.unique(np.concatenate([seconds for seconds, _ in series]))
    if len(times) * len(names) > _MOST_VALUES:
        raise InputError(f"it has {len(names):,} gauges at {len(times):,} times. Pass columns=[...] to read fewer.")
    values = np.full((len(times), len(names)), np.nan)
    for column, (seconds, readings) in enumerate(series):
        values[np.searchsorted(times, seconds), column] = readings[:, 0]
    return GaugeRecords(tuple(names), times, values, origin, tuple(si_unit(unit) for _, unit, _ in columns))


def _seconds_since(stamps: Any, start: Any) -> tuple[np.ndarray, Date | None]:
    # One date is enough to check `start` against, and as_seconds is slow on many.
    origin = as_seconds(stamps[:1], "its dates", start)[1]
    return np.asarray((stamps - origin) / np.timedelta64(1, "s")), origin


def _listed(columns: Sequence[str] | None) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(map(str, columns))


def _is_data(cells: list[str]) -> bool:
    return len(cells) > 1 and _is_time(cells[0]) and any(numbers.is_reading(c) or _is_time(c) for c in cells[1:])


def _is_time(cell: str) -> bool:
    return numbers.is_number(cell) or dates.is_date(cell) or dates.clock_seconds(cell) is not None


def _line_up(table: Table) -> tuple[list[str], list[Row]]:
    """The headers, and rows of the same width with the time first."""
    heading = [row.cells for row in table.heading]
    rows = [row for row in table.rows if row.cells not in heading]
    headers = _headers(heading)
    # A date and a clock time side by side are one time.
    if any(dates.is_date(row.cells[0]) and dates.CLOCK.match("".join(row.cells[1:2])) for row in rows[:2]):
        rows = [Row(row.line, [" ".join(row.cells[:2]), *row.cells[2:]]) for row in rows]
        if table.delimiter != " " or len(headers) > max(len(row.cells) for row in rows):
            headers = headers[:1] + headers[2:]
    width = max(len(trimmed(row.cells)) for row in rows)
    headers = trimmed(headers) or ["time", *map(str, range(1, width))]
    rows = padded(rows, headers)
    refuse_stacked(headers, rows)
    named = [column for column, header in enumerate(headers) if _TIME_NAME.match(header)]
    time = named[0] if named else 0
    if not named and not any(row.cells[0] for row in rows):
        time = next(column for column, cell in enumerate(rows[0].cells) if cell)
    order = [
        time,
        *(c for c, header in enumerate(headers) if c > time or (c < time and header.lower() not in _ROW_NUMBERS)),
    ]
    order = [c for c in order if c == time or headers[c] or any(row.cells[c] for row in rows)]
    return [headers[c] for c in order], [Row(row.line, [row.cells[c] for c in order]) for row in rows]


def _headers(heading: list[list[str]]) -> list[str]:
    """The last row above the data, or the one before if the last holds units. A lone cell is a title."""
    heading = [cells for cells in heading if sum(map(bool, cells)) > 1 or not cells[0]]
    units = [cell.strip("()[] ") for cell in heading[-1]] if heading else []
    if len(heading) > 1 and any(units[1:]) and all(map(_is_unit_cell, units[1:])):
        units += [""] * len(heading[-2])
        return [
            name + f" ({unit})" * (unit not in ("", "-") and not name.endswith((f"({unit})", f"[{unit}]")))
            for name, unit in zip(heading[-2], units, strict=False)
        ]
    return heading[-1] if heading else []


def _is_unit_cell(cell: str) -> bool:
    return cell in ("", "-") or plain(cell) in READINGS or looks_like_unit(cell)


def _choose(headers: list[str], rows: list[Row], columns: Sequence[str] | None) -> list[int]:
    names = [_split_unit(header, READINGS, None, "unit")[0] for header in headers]
    if columns is None:
        wanted = [name for column, name in enumerate(names) if column and not _is_remarks(rows, column)]
    else:
        wanted = _listed(columns)
    for name in wanted:
        if name not in names[1:] + headers[1:]:
            raise unknown_name("Column", name, "the table", names[1:])
        if names[1:].count(name) > 1 and headers[1:].count(name) != 1:
            raise InputError(f'two columns are named "{name}". Rename one.')
    if not wanted:
        raise InputError("there is no gauge to read. The table needs a column of times and one for each gauge.")
    return [(headers if name in headers[1:] else names).index(name, 1) for name in wanted]


def _is_remarks(rows: list[Row], column: int) -> bool:
    """Words and no digits, as in a column of quality flags."""
    cells = {row.cells[column] for row in rows}
    return not all(map(numbers.is_reading, cells)) and not any(re.search(r"\d", cell) for cell in cells)


def _split_unit(header: str, known: dict[str, float], default: str | None, option: str) -> tuple[str, str | None]:
    """A column's name and its unit, which is the `default` if the header has none."""
    if default is not None and plain(default) not in known:
        raise unknown_name("Unit", default, f"what {option} takes", known)
    name, unit = split_unit(header, known)
    if unit is None:
        return header, plain(default) if default else None
    if default is not None and known[plain(default)] != known[unit]:
        raise InputError(f'{option}="{default}" contradicts the header "{header}". Leave {option} out.')
    return name, unit


def _seconds(line: int, cell: str, decimal: str, scale: float) -> float:
    if (clock := dates.clock_seconds(cell)) is not None:
        return clock
    if (number := numbers.to_number(cell, decimal)) is None:
        raise InputError(f'line {line} has the time "{cell:.60}". Mend it, or start the line with # to skip it.')
    return number * scale


def _in_order(seconds: np.ndarray, values: np.ndarray, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Sorted by time, with rows that are repeated exactly kept once."""
    times, firsts, inverse = np.unique(seconds, return_index=True, return_inverse=True)
    same = np.isclose(values, values[firsts][inverse], rtol=0, atol=0, equal_nan=True).all(axis=1)
    if not same.all():
        late = int(np.argmin(same))
        raise InputError(
            f"lines {rows[firsts[inverse[late]]].line} and {rows[late].line} have the same time, "
            f'"{rows[late].cells[0]}", but different readings. Remove one; if the clocks changed, pass time_zone.'
        )
    return times, values[firsts]
