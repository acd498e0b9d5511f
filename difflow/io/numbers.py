"""Numbers as tables spell them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable

from difflow.base.errors import InputError

_GAPS = {"", "-", "--", "---", "–", "—", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "missing"}
_GAP_CODES = {-999.0, -9999.0, -99999.0, -999999.0, -999.9, -999.99, -9999.9, -9999.99}
_NUMBER = re.compile(r"[+-]?(?=[.,]?\d)\d*([.,' ]\d+)*[.,]?([eEdD][+-]?\d+)?", re.ASCII)
_PLAIN = re.compile(r"[+-]?\d{1,99}(\.\d*)?([eE][+-]?\d\d?)?", re.ASCII)
_OTHER = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_reading(cell: str) -> bool:
    return is_number(cell) or cell.lower() in _GAPS


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal is {decimal!r}, but must be "." or ",".')


def find_decimal(cells: Iterable[tuple[int, str]], delimiter: str) -> str:
    """The decimal mark of a whole table, from its (line, cell) pairs."""
    sure: dict[str, tuple[int, str]] = {}
    unsure: dict[str, tuple[int, str]] = {}
    for line, cell in cells:
        if "." in sure and "," not in cell and cell.count(".") < 2:
            continue
        marks = [character for character in cell if character in _OTHER] if is_number(cell) else []
        if len(marks) > 1:
            sure.setdefault(marks[-1] if marks[0] != marks[-1] else _OTHER[marks[0]], (line, cell))
        elif marks:
            is_like_thousands = re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell)
            (unsure if is_like_thousands else sure).setdefault(marks[0], (line, cell))
    if len(sure) == 2:
        (first, point), (second, comma) = sure["."], sure[","]
        raise InputError(f'line {first} has "{point}" but line {second} has "{comma}". Use one decimal mark.')
    if sure:
        return next(iter(sure))
    if "," not in unsure:
        return "."
    if delimiter == ";" and "." not in unsure:
        return ","
    line, cell = unsure[","]
    raise InputError(f'line {line} has "{cell}", which reads two ways. Pass decimal="," or decimal=".".')


def to_number(cell: str, decimal: str) -> float | None:
    """None if the cell is no number."""
    # Nearly every cell of a large file is this simple.
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    if not is_number(cell):
        return None
    whole, mark, rest = cell.partition(decimal)
    if re.fullmatch(rf"[+-]?\d{{1,3}}([{_OTHER[decimal]}' ]\d{{3}})+", whole):
        whole = re.sub(r"[.,' ]", "", whole)
    elif _OTHER[decimal] in whole:
        return None
    try:
        number = float(re.sub("[dD]", "e", whole + "." * len(mark) + rest))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def to_reading(cell: str, decimal: str) -> float | None:
    """NaN for a gap, and None if the cell is neither a gap nor a number."""
    number = to_number(cell, decimal)
    return math.nan if cell.lower() in _GAPS or number in _GAP_CODES else number
