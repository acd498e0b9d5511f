"""Gauge records as the USGS, NOAA CO-OPS and the Environment Agency publish them, known by their headers."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from difflow.base.errors import InputError, warn
from difflow.base.times import DURATIONS
from difflow.io import dates, numbers
from difflow.io.table import Row, find_header, trimmed
from difflow.io.units import READINGS, plain

_USGS_PARAMETERS = {
    "00045": ("rainfall", "in"),
    "00055": ("velocity", "ft/s"),
    "00060": ("discharge", "cfs"),
    "00061": ("discharge", "cfs"),
    "00062": ("elevation", "ft"),
    "00065": ("gauge height", "ft"),
    "00300": ("dissolved oxygen", "mg/l"),
    "30207": ("gauge height", "m"),
    "30208": ("discharge", "m3/s"),
    **dict.fromkeys(("62614", "62615", "62619", "62620", "63158", "63160"), ("elevation", "ft")),
    "72019": ("depth to water", "ft"),
    "72137": ("filtered discharge", "cfs"),
    **dict.fromkeys(("72254", "72255"), ("velocity", "ft/s")),
    "80154": ("suspended sediment", "mg/l"),
}
_USGS_PEAKS = {"peak_va": "00060", "gage_ht": "00065"}
_USGS_STATISTICS = {None: "", "00001": " max", "00002": " min", "00003": "", "00006": "", "00008": " median"}
_USGS_SERIES = re.compile(r"(\d+)_(\d{5})(?:_(\d{5}))?")
_USGS_CODE = re.compile(r"[A-Za-z*_ ]+")
# Hours ahead of UTC.
_USGS_ZONES = {
    **{"UTC": 0, "GMT": 0, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9, "HAST": -10, "HADT": -9},
    **{"SST": -11, "GST": 10, "CHST": 10},
}
_EA_MEASURE = re.compile(r"(.+?)-(level|flow|rainfall|gw|[a-z]+(?=-i-))-(.+)", re.IGNORECASE)
_EA_TIMES = ("datetime", "date time", "date_time", "date")
_EA_UNITS = {"maod": "m", "masd": "m", "mbdat": "m", "m3s": "m3/s", "m3_s": "m3/s", "l_s": "l/s", "mgl": "mg/l"}


class Gauge(NamedTuple):
    """`detail` tells apart two gauges of one quantity at one site. `unit` is None if it is not known.

    `delay` is the seconds to add to its dates. A day's rain is dated by the day's start, but has fallen by its end.
    """

    site: str
    quantity: str
    detail: str
    unit: str | None
    delay: float = 0.0


class Published(NamedTuple):
    """Each reading is a date and a value. `time_zone` is that of dates which give none, if the agency fixes it."""

    readings: dict[Gauge, list[Row]]
    delimiter: str
    time_zone: str | None = None

    def by_name(self) -> dict[str, Gauge]:
        """Each gauge by its quantity, with its site and detail only where they are needed."""
        has_sites = len({gauge.site for gauge in self.readings}) > 1
        counts = Counter(gauge[:2] for gauge in self.readings)
        return {
            f"{gauge.site} " * has_sites + gauge.quantity + f" {gauge.detail}" * (counts[gauge[:2]] > 1): gauge
            for gauge in self.readings
        }


def read_published(text: str) -> Published | None:
    """None if the table is no agency's."""
    for recognises, read, time_zone in ((_is_usgs, _usgs, None), (_is_noaa, _noaa, None), (_is_ea, _ea, "UTC")):
        if (found := find_header(text, recognises)) is not None:
            header, rows, delimiter = found
            widths = [len(row.cells) for row in rows[-3:]]
            if len(widths) > 1 and widths[-1] < min(widths[:-1]) and not text.endswith(("\n", "\r")):
                raise InputError(f"it is cut short in line {rows[-1].line}. Download it again, or remove that line.")
            readings: dict[Gauge, list[Row]] = {}
            for gauge, reading in read([cell.lower() for cell in trimmed(header.cells)], rows):
                readings.setdefault(gauge, []).append(reading)
            if not readings:
                raise InputError(f"it has no readings under its header on line {header.line}. Download it again.")
            return Published(readings, delimiter, time_zone)
    return None


def is_widths(cells: list[str]) -> bool:
    """The row under the names of a USGS table, such as 5s 15s 20d."""
    return all(re.fullmatch(r"\d*[sdnSDN]", cell) for cell in trimmed(cells))


def _by_header(row: Row, headers: list[str], needed: int) -> dict[str, str]:
    """A row must reach the column numbered `needed`, and not pass the last."""
    if len(row.cells) <= needed or any(row.cells[len(headers) :]):
        raise InputError(
            f"line {row.line} has {len(row.cells)} cells, but the header names {len(headers)}. It may be cut short "
            "or have decimal commas: download it again, or start the line with # to skip it."
        )
    return dict.fromkeys(headers, "") | dict(zip(headers, row.cells, strict=False))


def _is_usgs(cells: list[str]) -> bool:
    return "site_no" in cells and ("datetime" in cells or "peak_dt" in cells)


def _usgs(headers: list[str], rows: list[Row]) -> Iterator[tuple[Gauge, Row]]:
    undated, series = [], _usgs_series(headers)
    for row in rows:
        # Each site has its own header.
        if "site_no" in row.cells or "SITE_NO" in row.cells:
            cells = [cell.lower() for cell in row.cells]
            headers, series = trimmed(cells), _usgs_series(cells)
            continue
        if is_widths(row.cells):
            continue
        entry = _by_header(row, headers, headers.index("datetime" if "datetime" in headers else "peak_dt"))
        date = entry["datetime"] if "datetime" in entry else f"{entry['peak_dt']} {entry.get('peak_tm', '')}".strip()
        if re.match(r"\d{4}(-\d\d)?(-00|$)", date):
            undated.append(row.line)
            continue
        if zone := entry.get("tz_cd", "").upper():
            if zone not in _USGS_ZONES:
                raise InputError(f'line {row.line} has the unknown time zone "{zone}". Download it in UTC.')
            date += " 00:00" * (":" not in date) + f"{_USGS_ZONES[zone]:+03}:00"
        for header, gauge in series.items():
            cell = entry[header]
            # Ice, Eqp, Ssn, *** and the like stand in for a reading. ZFl means that nothing flows.
            if _USGS_CODE.fullmatch(cell):
                cell = "0" if cell.upper() == "ZFL" and "discharge" in gauge.quantity else ""
            yield gauge._replace(site=entry["site_no"]), Row(row.line, [date, cell])
    if undated:
        warn(f"{len(undated)} USGS readings whose day is not known are left out, the first on line {undated[0]}.")


def _usgs_series(headers: list[str]) -> dict[str, Gauge]:
    """By header, with no site."""
    series = {}
    for header in headers:
        if header in _USGS_PEAKS:
            code, statistic = _USGS_PEAKS[header], None
        elif match := _USGS_SERIES.fullmatch(header):
            code, statistic = match[2], match[3]
        else:
            continue
        quantity, unit = _USGS_PARAMETERS.get(code, (code, None))
        # Only daily values have a statistic.
        delay = DURATIONS["day"] if quantity == "rainfall" and statistic else 0.0
        series[header] = Gauge("", quantity + _USGS_STATISTICS.get(statistic, f" {statistic}"), header, unit, delay)
    return series


def _is_noaa(cells: list[str]) -> bool:
    # Highs and lows, and daily means, have the flags I and L but no Sigma.
    kinds = ({"water level", "sigma"}, {"water level", "i", "l"}, {"prediction"})
    return "date time" in cells and any(kind <= set(cells) for kind in kinds)


def _noaa(headers: list[str], rows: list[Row]) -> Iterator[tuple[Gauge, Row]]:
    gauge = Gauge("", "water level" if "water level" in headers else "prediction", "", None)
    for row in rows:
        entry = _by_header(row, headers, headers.index("date time"))
        if entry["date time"].lower() != "date time":
            yield gauge, Row(row.line, [entry["date time"], entry[gauge.quantity]])


def _is_ea(cells: list[str]) -> bool:
    return {"measure", "value"} <= set(cells) and any(name in cells for name in _EA_TIMES)


def _ea(headers: list[str], rows: list[Row]) -> Iterator[tuple[Gauge, Row]]:
    gauges: dict[str, Gauge] = {}
    for row in rows:
        entry = _by_header(row, headers, max(headers.index("measure"), headers.index("value") - 1))
        if (measure := entry["measure"]).lower() == "measure":
            continue
        date = next((entry[name] for name in _EA_TIMES if entry.get(name)), "")
        if not dates.is_date(date):
            raise InputError(f'line {row.line} has "{date:.60}" for a date. Mend it, or start it with # to skip it.')
        if measure not in gauges:
            gauges[measure] = _ea_gauge(measure.rpartition("/")[2])
        cell = entry["value"]
        # Two readings at one time are joined by a bar.
        is_gap = entry.get("quality", "").lower() == "missing" or (
            "|" in cell and all(map(numbers.is_number, cell.split("|")))
        )
        yield gauges[measure], Row(row.line, [date, "" if is_gap else cell])


def _ea_gauge(measure: str) -> Gauge:
    """From an id such as 1303TH-level-stage-i-15_min-mASD, or one that ends in -flow-m-86400-m3s-qualified."""
    if (match := _EA_MEASURE.fullmatch(measure)) is None:
        return Gauge("", measure, "", None)
    detail = match[3].removesuffix("-qualified")
    unit = plain(detail.rpartition("-")[2])
    unit = _EA_UNITS.get(unit, unit)
    quantity = match[2].lower()
    delay = DURATIONS["day"] if quantity == "rainfall" and detail.startswith("t-86400-") else 0.0
    return Gauge(match[1], quantity, detail, unit if unit in READINGS else None, delay)
