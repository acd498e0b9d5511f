"""Finds the header and the rows of a delimited table, however a person or a spreadsheet saved it."""

import contextlib
import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from difflow.base.errors import InputError, quoted
from difflow.base.files import PathLike
from difflow.io import numbers
from difflow.io.paths import naming
from difflow.io.text import decode
from difflow.io.unpacking import unpacked

_LARGEST = 2**26
_DELIMITERS = ("\t", ";", ",", "|", " ")
# A spreadsheet's error in the first cell, such as #DIV/0!, does not make the row a comment.
_COMMENT = re.compile(r'[ \t"]*(#(?!N/A|NAME\?|[A-Z/0]+!)|%|//|!)')
_SAMPLE_LINES = 200
_HEADER_LINES = 20
# Odd spaces, minus signs and full-width forms hide numbers. Every other character of a name stays as typed.
_PLAIN_FORMS = (
    dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a\0"))
    | dict.fromkeys((0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " ")
    | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | {ord("−"): "-"}
)
# A spreadsheet quotes a cell whose text was wrapped by hand.
_OPENS_CELL = re.compile(r'(^|[\t;,|])"(?![\t;,|])[^"]*$')
_CLOSES_CELL = re.compile(r'[^"]*"([\t;,|]|$)')
_MOST_WRAPS = 5


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False


class Table(NamedTuple):
    """`heading` has the rows that may name the columns, and `preamble` every row above the data."""

    preamble: list[Row]
    heading: list[Row]
    rows: list[Row]
    delimiter: str


@contextlib.contextmanager
def open_table(path: PathLike, decimal: str | None) -> Iterator[str]:
    """The text of a table. Any InputError raised within gains the file's name."""
    content = unpacked(Path(path), limit=_LARGEST)
    with naming(Path(path)):
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            raise InputError("it is a workbook or an archive. Save the table in it as CSV.")
        numbers.check_decimal(decimal)
        yield decode(content)


def split_table(text: str, is_data: Callable[[list[str]], bool], is_key: Callable[[str], bool], wanted: str) -> Table:
    """Data begin at the first row whose filled cells pass `is_data`, or at rows just above that start with a key.

    `wanted` says what a row should hold, and the cure if none does.
    """
    lines = list(_filled_lines(text))

    def has_data(row: Row) -> bool:
        return not row.is_comment and is_data([cell for cell in row.cells if cell])

    def score(delimiter: str) -> int:
        return sum(has_data(split_line(*line, delimiter)) for line in lines[:_SAMPLE_LINES])

    delimiter = max(_DELIMITERS, key=score)
    if not score(delimiter):
        raise InputError(f"none of its first {_SAMPLE_LINES} lines holds {wanted}")
    rows = [row for line in lines if any((row := split_line(*line, delimiter)).cells)]
    first = next(place for place, row in enumerate(rows) if has_data(row))
    # The first readings may be gaps. Without a header above them, a lone number is a title instead.
    start = first
    while start and not rows[start - 1].is_comment and is_key(rows[start - 1].cells[0]):
        start -= 1
    first = start if start or len(rows[0].cells) > 1 else first
    width = len(rows[first].cells)
    heading = [row for row in rows[:first] if not row.is_comment]
    if not heading or len(heading[-1].cells) < min(width, 2):
        heading = [row for row in rows[:first] if len(row.cells) == width]
    return Table(rows[:first], heading, [row for row in rows[first:] if not row.is_comment], delimiter)


def below_header(table: Table, is_header: Callable[[str], object]) -> Table:
    """Under a full row with a cell that passes `is_header`, a row with any number is data, however damaged."""
    wide = [row for row in table.heading if len(trimmed(row.cells)) >= len(trimmed(table.rows[0].cells))]
    line = max((row.line for row in wide if any(map(is_header, row.cells))), default=table.rows[0].line)
    early = [row for row in table.heading if row.line > line and any(map(numbers.is_number, row.cells))]
    early = [row for row in early if not row.is_comment]
    return table._replace(heading=[row for row in table.heading if row not in early], rows=early + table.rows)


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[Row, list[Row], str] | None:
    """The first row whose cells, in lower case, pass `is_header`; the rows below it; and their delimiter."""
    lines = (line for line in _filled_lines(text) if not _COMMENT.match(line[1]))
    for line in itertools.islice(lines, _HEADER_LINES):
        for delimiter in _DELIMITERS[:-1]:
            header = split_line(*line, delimiter)
            if len(header.cells) > 1 and is_header([cell.lower() for cell in header.cells]):
                return header, [row for rest in lines if any((row := split_line(*rest, delimiter)).cells)], delimiter
    return None


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = re.split(r"\r*\n|\r", text) if "\r" in text else text.split("\n")
    for place, line in enumerate(lines):
        if '"' in line:
            line = _unwrapped(lines, place)
        if line.strip():
            is_plain = line.isascii() and "\x1a" not in line and "\0" not in line
            yield place + 1, line if is_plain else unicodedata.normalize("NFC", line).translate(_PLAIN_FORMS)


def _unwrapped(lines: list[str], place: int) -> str:
    """A line, with the rest of its wrapped cells moved up from the lines below."""
    line, below = lines[place], place + 1
    while line.count('"') % 2 and _OPENS_CELL.search(line):
        end = next((n for n in range(below, min(below + _MOST_WRAPS, len(lines))) if '"' in lines[n]), None)
        if end is None or not _CLOSES_CELL.match(lines[end]):
            break
        line = " ".join([line, *lines[below : end + 1]])
        lines[below : end + 1], below = [""] * (end + 1 - below), end + 1
    return line


def trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def padded(rows: list[Row], headers: list[str]) -> list[Row]:
    """Rows with a cell for every header."""
    for row in rows:
        if any(row.cells[len(headers) :]):
            raise InputError(
                f"line {row.line} has {len(trimmed(row.cells))} cells, but the header names {len(headers)}: "
                f"{quoted(headers)}. Name every column; with decimal commas, separate columns by semicolons."
            )
    return [Row(row.line, row.cells + [""] * (len(headers) - len(row.cells))) for row in rows]


def read_cell(row: Row, column: int, headers: list[str], decimal: str, cure: str) -> float:
    """A number, or NaN for a gap."""
    if (reading := numbers.to_reading(row.cells[column], decimal)) is None:
        raise InputError(
            f'line {row.line} has "{row.cells[column]:.60}" in column "{headers[column]}", which is no number. '
            f"Leave a gap empty, or {cure}."
        )
    return reading


def split_line(number: int, line: str, delimiter: str) -> Row:
    if is_comment := bool(_COMMENT.match(line)):
        line = line.lstrip(" \t#%/!")
    if delimiter == " ":
        # A unit in brackets belongs to the name before it.
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {number} is not a row of a text table ({error}).") from None
    return Row(number, [cell.strip().removeprefix("'").removesuffix("'") for cell in cells], is_comment)
