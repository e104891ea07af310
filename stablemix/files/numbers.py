"""Read numbers as people and spreadsheets write them, and refuse those that could mean two things."""

import re
from array import array
from collections.abc import Sequence

import numpy as np

from stablemix.arrays import Floats
from stablemix.errors import ModelError

_MARKS = {".": "point", ",": "comma"}
# These two search cells that are joined by, and enclosed in, line breaks. 1,234 is doubtful; 0,234 and 1,23 are not.
_DOUBTFUL = {mark: re.compile(rf"\n[^\d\n.,]*[1-9]\d{{0,2}}[{mark}]\d{{3}}[^\d\n]*(?=\n)") for mark in _MARKS}
_DECIMAL = {mark: re.compile(rf"[{mark}]\d+[^\d\n.,]*(?:[eE][+-]?\d+)?\n") for mark in _MARKS}
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_REPEATED_GROUPS = re.compile(r"\d(?:([.,])\d{3})(?:\1\d{3})+")
_CURRENCY = re.compile(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$")


def parse_number(cell: str) -> float:
    """One number, in which a lone point or comma is the decimal mark.

    >>> [parse_number(cell) for cell in ("0,5", "1.234,5", "25%", "1/4", "−2", "($3.50)")]
    [0.5, 1234.5, 0.25, 0.25, -2.0, -3.5]
    """
    text = cell.strip().replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if text.endswith("%"):
        return _decimal(text[:-1].rstrip()) / 100
    if re.fullmatch(r"[+-]?\d+ */ *\d+", text):
        numerator, denominator = text.split("/")
        return float(numerator) / float(denominator)
    return _decimal(_CURRENCY.sub(r"\1", text))


def _decimal(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        grouped = _GROUPED.fullmatch(text)
        if not grouped:
            raise
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")


class NumberColumns:
    """Collects the number columns of one file, which together show what its decimal mark is."""

    def __init__(self, separator: str) -> None:
        self._usual_marks = set() if separator == ";" else {"."}
        self._seen_marks: set[str] = set()
        self._doubts: dict[str, str] = {}
        self._values: dict[str, array[float]] = {}

    def extend(self, name: str, cells: Sequence[str], lines: Sequence[int]) -> None:
        try:
            values = list(map(float, cells))
        except ValueError:
            values = [_parsed(name, cell, line) for cell, line in zip(cells, lines, strict=True)]
        self._values.setdefault(name, array("d")).fromlist(values)
        self._note_marks(name, cells, lines)

    def _note_marks(self, name: str, cells: Sequence[str], lines: Sequence[int]) -> None:
        text = "\n".join(["", *cells, ""])
        for mark in filter(text.__contains__, _MARKS):
            doubtful = _DOUBTFUL[mark]
            if mark not in self._seen_marks and _DECIMAL[mark].search(_REPEATED_GROUPS.sub("", doubtful.sub("", text))):
                self._seen_marks.add(mark)
            if mark not in self._doubts and doubtful.search(text):
                row = next(row for row, cell in enumerate(cells) if doubtful.search(f"\n{cell}\n"))
                self._doubts[mark] = f"Line {lines[row]}: the {name} {cells[row].strip()!r}"

    def finished(self) -> dict[str, Floats]:
        for mark, place in self._doubts.items():
            if (self._seen_marks or self._usual_marks) != {mark}:
                raise ModelError(
                    f"{place} is ambiguous: its {_MARKS[mark]} could mark decimals or thousands. "
                    "Write numbers without thousands separators, or give this one a fourth decimal."
                )
        return {name: np.asarray(values) for name, values in self._values.items()}


def _parsed(name: str, cell: str, line: int) -> float:
    try:
        return parse_number(cell)
    except (ValueError, ZeroDivisionError):
        found = f"{cell[:40]!r} is not a number" if cell.strip() else "is missing"
        raise ModelError(f"Line {line}: the {name} {found}.") from None
