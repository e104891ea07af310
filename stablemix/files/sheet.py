"""Read chosen columns of a CSV file as people save it, in one pass, keeping each row's line number."""

import csv
import io
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from typing import BinaryIO, NamedTuple, TextIO

import numpy as np

from stablemix.arrays import MAX_TRANSITIONS, Bools, Floats, Ints
from stablemix.errors import ModelError
from stablemix.files.cells import in_order, parse_json_label, text_labels
from stablemix.files.disk import FilePath, opened
from stablemix.files.numbers import NumberColumns
from stablemix.mdp.labels import Labels, coded

SEPARATORS = ",;\t|"
HEADER_WITHIN = 1000  # lines
LONGEST_LINE = 1_000_000  # characters
_BATCH = 500  # rows; larger batches wake the garbage collector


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


class TextColumn(NamedTuple):
    """Row i holds `texts[codes[i]]`. The texts are in order of first appearance."""

    texts: list[str]
    codes: Ints


class Sheet(NamedTuple):
    text: dict[str, TextColumn]
    numbers: dict[str, Floats]
    lines: Ints  # of each row
    header_line: int
    unread: list[str]  # titles of the other columns
    comments: list[tuple[int, str]]  # the line and first cell of rows that start with #

    def refuse(self, bad: Bools, cause: Callable[[int], str]) -> None:
        """Raise for the first bad row, if there is one."""
        if bad.any():
            row = int(bad.argmax())
            raise ModelError(f"Line {self.lines[row]}: {cause(row)}")

    def refuse_texts(self, name: str, is_bad: Callable[[str], bool], cause: str) -> None:
        """Raise for a column's first bad cell. `cause` may have a place for its text."""
        texts, codes = self.text[name]
        self.refuse(np.array(list(map(is_bad, texts)))[codes], lambda row: cause.format(texts[codes[row]][:40]))

    def refuse_columns(self, titles: Iterable[str], cause: str) -> None:
        """Raise if a column that is not read has one of these titles."""
        for title in self.unread:
            if title_key(title) in map(title_key, titles):
                raise ModelError(f"Line {self.header_line}: the column {title!r} {cause}")

    def labels(self, *names: str) -> tuple[Labels, list[Ints]]:
        """The labels that some columns share, and for each column the position of every row's label among them."""
        texts, places = coded([self.text[name].texts for name in names])
        meanings = text_labels(list(map(str, texts)))
        labels = in_order(meanings)
        _, (position,) = coded([meanings], labels)
        return labels, [position[place][self.text[name].codes] for name, place in zip(names, places, strict=True)]

    def json_labels(self, *names: str, first: Iterable[Hashable] = ()) -> tuple[Labels, list[Ints]]:
        """As `labels`, for cells in JSON. The labels are in order of first appearance, after those in `first`."""
        columns, meanings = [self.text[name] for name in names], []
        for texts, codes in columns:
            first_rows = np.unique(codes, return_index=True)[1]
            meanings.append(list(map(parse_json_label, texts, self.lines[first_rows])))
        labels, places = coded(meanings, first)
        return labels, [place[column.codes] for place, column in zip(places, columns, strict=True)]


def read_sheet(path: FilePath, columns: Sequence[Column]) -> Sheet:
    """The columns that the file has, with no cell missing. Call it within `naming(path)`."""
    with opened(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
        try:
            head = list(_first_lines(text))
            header = find_header(head, columns)
            return _collected(chain(head[header.line :], text), header, columns)
        except UnicodeDecodeError:
            raise ModelError(
                f'Line {_first_undecodable_line(file)} is not UTF-8 text. Save the table as "CSV UTF-8".'
            ) from None


def _first_lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(islice(iter(lambda: text.readline(LONGEST_LINE + 1), ""), HEADER_WITHIN), 1):
        if len(line) > LONGEST_LINE:
            raise ModelError(f"Line {number} has more than {LONGEST_LINE:,} characters, so this is not a table.")
        yield line


def _first_undecodable_line(file: BinaryIO) -> int:
    file.seek(0)
    return next((n for n, line in enumerate(file, 1) if line.decode(errors="ignore").encode() != line), 1)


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


def _collected(source: Iterable[str], header: Header, columns: Sequence[Column]) -> Sheet:
    present = [column for column in columns if column.name in header.places]
    numbers, lines = NumberColumns(header.separator), array("q")
    codes = {column.name: array("i") for column in present if not column.numeric}
    code_of: dict[str, dict[str, int]] = {name: defaultdict(count().__next__) for name in codes}
    comments = [(line, row[0]) for line, row in header.above if row and row[0].startswith("#")]
    rows = _data_rows(source, header, comments)
    while batch := list(islice(rows, _BATCH)):
        *cells, batch_lines = zip(*batch, strict=True)
        lines.extend(batch_lines)
        if len(lines) > MAX_TRANSITIONS:
            raise ModelError(f"The table has more than {MAX_TRANSITIONS:,} rows, which is the limit.")
        for name, place in header.places.items():
            if name in codes:
                codes[name].extend(map(code_of[name].__getitem__, map(str.strip, cells[place])))
            else:
                numbers.extend(name, cells[place], batch_lines)
    if not lines:
        raise ModelError(f"There are no rows below the header in line {header.line}.")
    text = {name: TextColumn(list(code_of[name]), np.asarray(codes[name])) for name in codes}
    unread = [title for i, title in enumerate(header.titles) if title.strip() and i not in header.places.values()]
    sheet = Sheet(text, numbers.finished(), np.asarray(lines), header.line, unread, comments)
    for name in text:
        sheet.refuse_texts(name, lambda cell: not cell, f"the {name} is missing.")
    return sheet


def _data_rows(source: Iterable[str], header: Header, comments: list[tuple[int, str]]) -> Iterator[list]:
    """Each row's cells, as many as there are titles, and then its line. Comments are set aside."""
    reader = csv.reader(source, delimiter=header.separator, skipinitialspace=True, strict=True)
    titles, width, line = header.titles, len(header.titles), header.line + 1
    try:
        for row in reader:
            if len(row) == width and row[-1].strip() and row != titles:
                yield [*row, line]
            elif row and row[0].startswith("#") and not _has_all_columns(row, header):
                comments.append((line, row[0]))
            elif any(map(str.strip, row)) and row[:width] != titles:
                yield [*_fitted(row, header, line), line]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise ModelError(f"Line {line} is not valid CSV ({error}). Look for a stray quotation mark.") from None


def _has_all_columns(row: list[str], header: Header) -> bool:
    return all(place < len(row) and row[place].strip() for place in header.places.values())


def _fitted(row: list[str], header: Header, line: int) -> list[str]:
    width = len(header.titles)
    if any(map(str.strip, row[width:])):
        hint = " Put quotes around decimal commas and names with commas." if header.separator == "," else ""
        raise ModelError(f"Line {line} has {len(row)} cells, but the header has {width}.{hint}")
    return (row + [""] * width)[:width]
