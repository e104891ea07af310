"""Find a table's header, and with it the separator and the place of each column."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from stablemix.errors import ModelError

SEPARATORS = ",;\t|"


class Column(NamedTuple):
    """A column to look for. Titles match whatever their case, spacing, punctuation and text in brackets."""

    name: str
    synonyms: tuple[str, ...] = ()
    numeric: bool = False
    required: bool = True


class Header(NamedTuple):
    separator: str
    line: int  # on which the header ends
    titles: list[str]
    places: dict[str, int]  # of the columns that were found, by name
    above: list[tuple[int, list[str]]]  # the earlier rows, with their lines


def title_key(title: str) -> str:
    """What is compared of a title.

    >>> title_key("# Next State"), title_key("Reward (EUR)"), title_key("s'")
    ('nextstate', 'reward', 'sprime')
    """
    bare = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", title.casefold()).strip()
    return re.sub(r"[\W_]", "", re.sub(r"^(\w+)['’′]$", r"\1prime", bare))


def find_header(lines: Sequence[str], columns: Sequence[Column]) -> Header:
    """The first row that names every required column, under whichever separator makes one do so."""
    names = {title_key(title): column.name for column in columns for title in (column.name, *column.synonyms)}
    required = [column.name for column in columns if column.required]
    nearest: tuple[int, list[str]] = (0, required)
    for separator in SEPARATORS:
        above: list[tuple[int, list[str]]] = []
        for line, row in _rows(lines, separator):
            found = [names.get(title_key(title)) for title in row]
            missing = [name for name in required if name not in found]
            if not missing:
                width = max(place for place, title in enumerate(row) if title.strip()) + 1
                return Header(separator, line, row[:width], _places(found, row, line), above)
            if len(missing) < min(len(nearest[1]), len(required) - 1):
                nearest = line, missing
            above.append((line, row))
    raise ModelError(_why_no_header(lines, *nearest, required))


def _rows(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # then this is not the separator
        for row in reader:
            yield reader.line_num, row


def _places(found: list[str | None], titles: list[str], line: int) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, name in enumerate(found):
        if name and places.setdefault(name, place) != place:
            raise ModelError(
                f"Line {line}: the columns {titles[places[name]]!r} and {titles[place]!r} both stand for {name}. "
                "Rename or delete one."
            )
    return places


def _why_no_header(lines: Sequence[str], line: int, missing: list[str], required: list[str]) -> str:
    if not any(map(str.strip, lines)):
        return "The file is empty."
    advice = f"A header must name the columns {', '.join(required)}, separated by commas, semicolons or tabs."
    if line:
        return f"Line {line}: the header {lines[line - 1].strip()[:120]!r} lacks {' and '.join(missing)}. {advice}"
    return f"There is no header in lines 1 to {len(lines)}; line 1 is {lines[0].strip()[:60]!r}. {advice}"
