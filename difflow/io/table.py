"""Finds the header and the rows of a delimited table, however a person or a spreadsheet saved it."""

import csv
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from difflow.base.errors import InputError

_DELIMITERS = ("\t", ";", ",", "|", " ")
_COMMENTS = ("#", "%", "//", "!")
_SAMPLE_LINES = 200
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a")) | {ord("−"): "-"}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """`heading` has the rows above the data, comments included."""

    heading: list[Row]
    rows: list[Row]
    delimiter: str


def split_table(text: str, is_key: Callable[[str], bool], is_value: Callable[[str], bool]) -> Table:
    """Data begin at the first row that has a key, such as a time, and then a value."""
    lines = [(number, line) for number, line in enumerate(re.split(r"\r*\n|\r", text), 1) if line.strip()]
    lines = [(number, unicodedata.normalize("NFKC", line).translate(_INVISIBLE)) for number, line in lines]

    def is_data(row: Row) -> bool:
        filled = [cell for cell in row.cells if cell]
        return len(filled) > 1 and is_key(filled[0]) and any(is_value(cell) or is_key(cell) for cell in filled[1:])

    def score(delimiter: str) -> int:
        sample = [_split(*line, delimiter) for line in lines[:_SAMPLE_LINES] if not _is_comment(line[1])]
        return sum(map(is_data, sample))

    delimiter = max(_DELIMITERS, key=score)
    if not score(delimiter):
        raise InputError(
            f"none of its first {_SAMPLE_LINES} lines holds a time and then a number. Save it as a text table "
            "with the time in the first column and a column for each gauge."
        )
    rows = [(_split(*line, delimiter), _is_comment(line[1])) for line in lines]
    rows = [(row, is_comment) for row, is_comment in rows if any(row.cells)]
    first = next(place for place, (row, is_comment) in enumerate(rows) if not is_comment and is_data(row))
    # The first readings may be gaps. Without a header above them, a lone number is a title instead.
    start = first
    while start and not rows[start - 1][1] and is_key(rows[start - 1][0].cells[0]):
        start -= 1
    first = start if start or len(rows[0][0].cells) > 1 else first
    width = len(rows[first][0].cells)
    heading = [row for row, is_comment in rows[:first] if not is_comment]
    if not heading or len(heading[-1].cells) < min(width, 2):
        heading = [row for row, _ in rows[:first] if len(row.cells) == width]
    return Table(heading, [row for row, is_comment in rows[first:] if not is_comment], delimiter)


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith(_COMMENTS)


def _split(number: int, line: str, delimiter: str) -> Row:
    if _is_comment(line):
        line = line.lstrip(" \t#%/!")
    if delimiter == " ":
        # A unit in brackets belongs to the name before it.
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {number} is not a row of a text table ({error}).") from None
    return Row(number, [cell.strip().removeprefix("'").removesuffix("'") for cell in cells])
