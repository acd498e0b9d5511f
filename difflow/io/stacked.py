"""Finds tables that stack several gauges in one column, which would otherwise be read as one gauge."""

import re
from collections.abc import Iterable

import numpy as np

from difflow.base.errors import InputError, quoted, warn
from difflow.io import numbers
from difflow.io.table import Row

_PLACE = r"site|station|location|sensor|logger|messstelle|estaci[oó]n|stazione"
_ANY = rf"{_PLACE}|gauge|gage|pegel|point|name|parameter|variable|quantity|series"
_CODE = r"[ _.-]*(id|no\.?|nr\.?|number|code|ref|reference|name)"
_HEADS_WORDS = re.compile(rf"id|({_ANY})({_CODE})?", re.I)
# Whole numbers under a bare "gauge" are more likely its readings.
_HEADS_NUMBERS = re.compile(rf"id|{_PLACE}|({_ANY}){_CODE}", re.I)
_CURE = "Give each its own column, as a pivot table does"


def refuse_stacked(headers: list[str], rows: list[Row]) -> None:
    """By a column that is headed as a site or a quantity, and names more than one."""
    for column, header in enumerate(headers):
        if len(headers) < 3 or not _HEADS_WORDS.fullmatch(header):
            continue
        firsts: dict[str, Row] = {}
        for row in rows:
            firsts.setdefault(row.cells[column].casefold(), row)
        names = [name for name in firsts if numbers.is_number(name) or not numbers.is_reading(name)]
        codes = [name for name in names if numbers.is_number(name)]
        if codes and not (_HEADS_NUMBERS.fullmatch(header) and all(map(str.isdigit, codes))):
            continue
        # These may only number the rows, and then never come again.
        serials = names if header.lower() == "id" else codes
        if len(names) > 1 and len(serials) <= len({tuple(row.cells) for row in rows}) / 2:
            first, second = (firsts[name] for name in names[:2])
            raise InputError(
                f'it stacks several gauges: column "{header}" has "{first.cells[column]:.60}" on line {first.line} and '
                f'"{second.cells[column]:.60}" on line {second.line}. {_CURE}. '
                f'If they are not gauges, rename "{header}".'
            )


def warn_if_alternating(headers: list[str], rows: list[Row], seconds: np.ndarray, columns: Iterable[int]) -> None:
    """Under any header, a few words that take turns are more likely sites than quality flags."""
    for column in (column for column in columns if not numbers.is_reading(rows[0].cells[column])):
        labels = [rows[place].cells[column] for place in np.argsort(seconds, kind="stable")]
        names, changes = dict.fromkeys(labels), sum(map(str.__ne__, labels, labels[1:]))
        if "" not in names and len(names) <= len(labels) / 2 < changes:
            warn(
                f'The column "{headers[column]}" takes turns between {quoted(names)}, but its rows are read as one '
                f"gauge's. {_CURE}, if those are gauges."
            )
