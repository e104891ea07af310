"""Read numbers as people and spreadsheets write them, and refuse those that could mean two things."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stablemix.arrays import Floats
from stablemix.errors import ModelError

_MARKS = {".": "point", ",": "comma"}
# These two search cells that are joined by, and enclosed in, line breaks. 1,234 is doubtful; 0,234 and 1,23 are not.
_DOUBTFUL = {mark: re.compile(rf"\n[^\d\n.,]*[1-9]\d{{0,2}}[{mark}]\d{{3}}[^\d\n]*(?=\n)") for mark in _MARKS}
_DECIMAL = {mark: re.compile(rf"[{mark}]\d+[^\d\n.,]*(?:[eE][+-]?\d+)?\n") for mark in _MARKS}
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_THOUSANDS = re.compile(r"([.,])\d{3}[.,]\d")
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
    """Collects the number columns of one file, which together show what a point and a comma mean in it."""

    def __init__(self, separator: str, row_noun: str = "Line") -> None:
        self._row_noun = row_noun
        self._usual_decimal_marks = set() if separator == ";" else {"."}
        self._decimal_marks: set[str] = set()
        self._thousands_marks: set[str] = set()
        self._first_doubt: dict[str, str] = {}
        self._doubtful_rows: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
        self._values: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def extend(self, name: str, cells: Sequence[str], lines: Sequence[object]) -> None:
        text = "\n".join(["", *cells, ""])
        try:
            values = list(map(float, cells))
        except ValueError:
            values = [_parsed(name, cell, f"{self._row_noun} {line}") for cell, line in zip(cells, lines, strict=True)]
            self._thousands_marks.update(_THOUSANDS.findall(text))
        for mark in filter(text.__contains__, _MARKS):
            if mark not in self._decimal_marks and _shows_decimal_mark(text, mark):
                self._decimal_marks.add(mark)
            if _DOUBTFUL[mark].search(text):
                self._note_doubts(name, mark, cells, lines)
        self._values[name].fromlist(values)

    def _note_doubts(self, name: str, mark: str, cells: Sequence[str], lines: Sequence[object]) -> None:
        if mark in self._first_doubt and mark in self._decimal_marks:
            return  # these cells cannot turn out to be thousands, so their rows are not needed
        rows = [row for row, cell in enumerate(cells) if _DOUBTFUL[mark].search(f"\n{cell}\n")]
        self._first_doubt.setdefault(mark, f"{self._row_noun} {lines[rows[0]]}: the {name} {cells[rows[0]].strip()!r}")
        self._doubtful_rows[name, mark].extend(len(self._values[name]) + row for row in rows)

    def finished(self) -> dict[str, Floats]:
        columns = {name: np.asarray(values) for name, values in self._values.items()}
        for (name, mark), rows in self._doubtful_rows.items():
            if mark in self._thousands_marks - self._decimal_marks:
                columns[name][rows] = np.round(columns[name][rows] * 1000, 2)  # 1,234% has two decimals
            elif (self._decimal_marks or self._usual_decimal_marks) != {mark} or mark in self._thousands_marks:
                raise ModelError(
                    f"{self._first_doubt[mark]} is ambiguous: its {_MARKS[mark]} could mark decimals or thousands. "
                    "Write numbers without thousands separators, or give this one a fourth decimal."
                )
        return columns


def _shows_decimal_mark(text: str, mark: str) -> bool:
    return bool(_DECIMAL[mark].search(_REPEATED_GROUPS.sub("", _DOUBTFUL[mark].sub("", text))))


def _parsed(name: str, cell: str, place: str) -> float:
    try:
        return parse_number(cell)
    except (ValueError, ZeroDivisionError):
        found = f"{cell[:40]!r} is not a number" if cell.strip() else "is missing"
        raise ModelError(f"{place}: the {name} {found}.") from None
