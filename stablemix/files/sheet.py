"""Read chosen columns of a DataFrame, or of a CSV file as people save it, keeping each row's place for messages."""

from __future__ import annotations

import csv
import io
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count, islice
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TextIO, TypeAlias

import numpy as np

from stablemix.arrays import MAX_TRANSITIONS, Bools, Floats, Ints, is_pandas, pandas_floats, refuse
from stablemix.errors import ModelError
from stablemix.files.cells import in_order, parse_json_label, text_labels
from stablemix.files.disk import FilePath, opened
from stablemix.files.numbers import NumberColumns
from stablemix.mdp.labels import Labels, coded, listing, plain_label

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "FilePath | pd.DataFrame"

MISSING = frozenset(("", "na", "n/a", "nan", "null", "#n/a"))  # as exports write an unknown value
SEPARATORS = ",;\t|"
HEADER_WITHIN = 1000  # lines
LONGEST_LINE = 1_000_000  # characters
_BATCH = 500  # rows; larger batches wake the garbage collector


class NoHeader(ModelError):
    """The table does not have the columns that were asked for. It may still be a table of another form."""


class Column(NamedTuple):
    """A column to look for. Titles match whatever their case, spacing, punctuation and text in brackets."""

    name: str
    synonyms: tuple[str, ...] = ()
    numeric: bool = False
    required: bool = True
    may_be_missing: bool = False  # a missing number is then NaN, and a missing label has position -1


class Header(NamedTuple):
    separator: str
    line: int  # on which the header ends
    titles: list[str]
    places: dict[str, int]  # of the columns that were found, by name
    above: list[tuple[int, list[str]]]  # the earlier rows, with their lines


class LabelColumn(NamedTuple):
    """Row i holds `cells[codes[i]]`. The cells are in order of first appearance: a file's texts, a frame's values."""

    cells: Labels
    codes: Ints


class Sheet(NamedTuple):
    text: dict[str, LabelColumn]
    numbers: dict[str, Floats]
    lines: Ints | pd.Index  # of each row
    header_line: int | None  # None in a DataFrame
    unread: list[str]  # titles of the other columns
    comments: list[tuple[int, str]]  # the line and first cell of rows that start with #

    def place(self, row: int) -> str:
        return f"Row {plain_label(self.lines[row])!r}" if self.header_line is None else f"Line {self.lines[row]}"

    def places(self, rows: Bools) -> str:
        lines = self.lines[rows].tolist()
        noun = "row" if self.header_line is None else "line"
        return f"{noun}s {listing(lines)}" if len(lines) > 1 else f"{noun} {listing(lines)}"

    def header_error(self, cause: str) -> ModelError:
        return ModelError(f"{_header_place(self.header_line)}: {cause}")

    def refuse(self, bad: Bools, cause: Callable[[int], str]) -> None:
        """Raise for the first bad row, if there is one."""
        refuse(bad, lambda row: f"{self.place(row)}: {cause(row)}")

    def refuse_texts(self, name: str, is_bad: Callable[[str], bool], cause: str) -> None:
        """Raise for a column's first bad cell. In `cause`, {} stands for its text."""
        texts, codes = list(map(str, self.text[name].cells)), self.text[name].codes
        bad = np.array(list(map(is_bad, texts)))[codes]
        self.refuse(bad, lambda row: cause.replace("{}", repr(texts[codes[row]][:40])))

    def refuse_columns(self, titles: Iterable[str], cause: str) -> None:
        """Raise if a column that is not read has one of these titles."""
        for title in self.unread:
            if title_key(title) in map(title_key, titles):
                raise self.header_error(f"the column {title!r} {cause}")

    def labels(self, *names: str) -> tuple[Labels, list[Ints]]:
        """The labels that some columns share, and for each column the position of every row's label among them."""
        cells, places = coded([self.text[name].cells for name in names], first=[""])
        meanings = cells[1:] if self.header_line is None else text_labels(list(map(str, cells[1:])))
        labels = in_order(meanings)
        position = np.r_[-1, coded([meanings], labels)[1][0]]
        return labels, [position[place][self.text[name].codes] for name, place in zip(names, places, strict=True)]

    def json_labels(self, *names: str, first: Iterable[Hashable] = ()) -> tuple[Labels, list[Ints]]:
        """As `labels`, for cells in JSON. The labels are in order of first appearance, after those in `first`."""
        columns, meanings = [self.text[name] for name in names], []
        for cells, codes in columns:
            first_rows = np.unique(codes, return_index=True)[1]
            meanings.append(list(map(parse_json_label, map(str, cells), self.lines[first_rows])))
        labels, places = coded(meanings, first)
        return labels, [place[column.codes] for place, column in zip(places, columns, strict=True)]


def read_sheet(table: Table, columns: Sequence[Column]) -> Sheet:
    """The columns that the table has, with no cell missing unless it may be. Call it within `naming(table)`."""
    if is_pandas(table):
        sheet = _from_frame(table, columns)
    else:
        with opened_text(table) as (head, rest):
            header = find_header(head, columns)
            sheet = collected(chain(head[header.line :], rest), header, columns)
    for column in columns:
        if column.name in sheet.text and not column.may_be_missing:
            sheet.refuse_texts(column.name, lambda cell: not cell, f"the {column.name} is missing.")
    return sheet


def present_columns(table: Table, columns: Sequence[Column]) -> set[str]:
    """The names of those of the columns that the table has, without reading its rows."""
    if is_pandas(table):
        return set(_frame_places(_flat(table.iloc[:0]), columns))
    with opened_text(table) as (head, _):
        return set(find_header(head, columns).places)


@contextmanager
def opened_text(path: FilePath) -> Iterator[tuple[list[str], TextIO]]:
    """The lines in which a header may stand, and the rest of the file."""
    with opened(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
        try:
            yield list(_first_lines(text)), text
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
    names = _names_by_title(columns)
    required = [column.name for column in columns if column.required]
    nearest: tuple[int, list[str]] = (0, required)
    for separator in SEPARATORS:
        above: list[tuple[int, list[str]]] = []
        for line, row in split_rows(lines, separator):
            found = [names.get(title_key(title)) for title in row]
            missing = [name for name in required if name not in found]
            if not missing:
                width = max(place for place, title in enumerate(row) if title.strip()) + 1
                return Header(separator, line, row[:width], _places(found, row, line), above)
            if len(missing) < min(len(nearest[1]), max(len(required) - 1, 2)):
                nearest = line, missing
            above.append((line, row))
    raise NoHeader(_why_no_header(lines, *nearest, required))


def _names_by_title(columns: Sequence[Column]) -> dict[str, str]:
    return {title_key(title): column.name for column in columns for title in (column.name, *column.synonyms)}


def split_rows(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row, as far as the separator fits."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # then this is not the separator
        for row in reader:
            yield reader.line_num, row


def _places(found: list[str | None], titles: list[str], line: int | None) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, name in enumerate(found):
        if name and places.setdefault(name, place) != place:
            raise ModelError(
                f"{_header_place(line)}: the columns {titles[places[name]]!r} and {titles[place]!r} both stand for "
                f"{name}. Rename or delete one."
            )
    return places


def _header_place(line: int | None) -> str:
    return "The DataFrame" if line is None else f"Line {line}"


def _why_no_header(lines: Sequence[str], line: int, missing: list[str], required: list[str]) -> str:
    if not any(map(str.strip, lines)):
        return "The file is empty."
    advice = f"A header must name the columns {', '.join(required)}, separated by commas, semicolons or tabs."
    if line:
        return f"Line {line}: the header {lines[line - 1].strip()[:120]!r} lacks {' and '.join(missing)}. {advice}"
    return f"There is no header in lines 1 to {len(lines)}; line 1 is {lines[0].strip()[:60]!r}. {advice}"


def collected(source: Iterable[str], header: Header, columns: Sequence[Column]) -> Sheet:
    """The rows below a header, in one pass."""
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
        for column in present:
            own = _marking_missing(cells[header.places[column.name]], column)
            if column.numeric:
                numbers.extend(column.name, own, batch_lines)
            else:
                codes[column.name].extend(map(code_of[column.name].__getitem__, map(str.strip, own)))
    if not lines:
        raise ModelError(f"There are no rows below the header in line {header.line}.")
    text = {name: LabelColumn(list(code_of[name]), np.asarray(codes[name])) for name in codes}
    unread = [title for i, title in enumerate(header.titles) if title.strip() and i not in header.places.values()]
    return Sheet(text, numbers.finished(), np.asarray(lines), header.line, unread, comments)


def _marking_missing(cells: Sequence[str], column: Column) -> Sequence[str]:
    if not column.may_be_missing:
        return cells
    mark = "nan" if column.numeric else ""
    return [mark if cell.strip().casefold() in MISSING else cell for cell in cells]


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


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """Named levels of the index count as columns, as after `set_index` or `groupby`."""
    if frame.ndim == 1:
        frame = frame.to_frame()
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels).set_axis(frame.index) if levels else frame


def _frame_places(frame: pd.DataFrame, columns: Sequence[Column]) -> dict[str, int]:
    names, titles = _names_by_title(columns), list(map(str, frame.columns))
    found = [names.get(title_key(title)) for title in titles]
    if missing := [column.name for column in columns if column.required and column.name not in found]:
        raise NoHeader(f"The DataFrame lacks {' and '.join(missing)}. Its columns are {listing(titles, 12)}.")
    return _places(found, titles, None)


def _from_frame(given: pd.DataFrame, columns: Sequence[Column]) -> Sheet:
    frame = _flat(given)
    places = _frame_places(frame, columns)
    if not 0 < len(frame) <= MAX_TRANSITIONS:
        raise ModelError(f"The DataFrame has {len(frame):,} rows, but needs from 1 to {MAX_TRANSITIONS:,}.")
    present = {column: frame.iloc[:, places[column.name]] for column in columns if column.name in places}
    text = {column.name: _frame_labels(values) for column, values in present.items() if not column.numeric}
    numbers = frame_numbers({column: values for column, values in present.items() if column.numeric})
    others = [str(title) for place, title in enumerate(frame.columns) if place not in places.values()]
    unread = [title for title in others if not title.startswith("Unnamed: ")]  # read_csv's name for an empty title
    return Sheet(text, numbers, frame.index, None, unread, [])


def _frame_labels(values: pd.Series) -> LabelColumn:
    if values.dtype == object:
        values = values.map(plain_label)
    try:
        codes, distinct = values.factorize()
    except TypeError as error:
        raise ModelError(f"The labels in the column {values.name!r} must be hashable: {error}.") from None
    # Whole numbers turn into floats in a column with a missing value, as after `shift`.
    cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in distinct.tolist()]
    return LabelColumn([*cells, ""], np.where(codes < 0, len(cells), codes))


def frame_numbers(columns: dict[Column, pd.Series]) -> dict[str, Floats]:
    """The columns as floats. Those that pandas left as text, such as "25%", are read as a file's would be."""
    found, texts = {}, NumberColumns(",", "Row")
    for column, values in columns.items():
        if values.dtype.kind in "biuf":
            found[column.name] = pandas_floats(values, column.name).copy()
        else:
            cells = ["" if absent else str(cell) for cell, absent in zip(values, values.isna(), strict=True)]
            texts.extend(column.name, _marking_missing(cells, column), values.index.tolist())
    return found | texts.finished()
