"""Read chosen columns of a CSV file as people save it, in one pass, keeping each row's line number."""

import csv
import io
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import BinaryIO, NamedTuple, TextIO

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.errors import ModelError
from stablemix.files.disk import FilePath, opened
from stablemix.files.header import Column, Header, find_header
from stablemix.files.numbers import NumberColumns
from stablemix.mdp import MAX_TRANSITIONS

HEADER_WITHIN = 1000  # lines
LONGEST_LINE = 1_000_000  # characters
_BATCH = 500  # rows; larger batches wake the garbage collector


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
    for name in codes:
        if "" in code_of[name]:
            raise ModelError(f"Line {lines[codes[name].index(code_of[name][''])]}: the {name} is missing.")
    text = {name: TextColumn(list(code_of[name]), np.asarray(codes[name])) for name in codes}
    unread = [title for i, title in enumerate(header.titles) if title.strip() and i not in header.places.values()]
    return Sheet(text, numbers.finished(), np.asarray(lines), header.line, unread, comments)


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
