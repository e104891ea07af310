"""Read a chain from a square table: a row for each state, and a column for each next state."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from stablemix.arrays import Floats, Labels, check_same_states, from_percent, is_pandas, label_positions, with_both_axes
from stablemix.errors import ModelError
from stablemix.files.cells import text_labels
from stablemix.files.disk import FilePath
from stablemix.files.sheet import SEPARATORS, Column, Header, Table, collected, frame_numbers, opened_text, split_rows
from stablemix.mdp import MDP

if TYPE_CHECKING:
    import pandas as pd


def read_matrix(table: Table) -> MDP | None:
    """The model with one action and no reward, or None if the rows do not start with the columns' labels.

    The states are in the order of the rows. An empty cell is 0, which the rows' sums confirm.
    """
    found = _from_frame(table) if is_pandas(table) else _from_file(table)
    if found is None:
        return None
    rows, columns, values = found
    check_same_states(rows, columns, "The matrix")
    if len(set(rows)) < len(rows):
        raise ModelError(f"The matrix has several rows for {max(rows, key=rows.count)!r}.")
    order = np.argsort(label_positions(columns, rows, "The matrix", "state"))
    return MDP(from_percent(np.where(np.isnan(values), 0, values)[:, order]), states=rows)


def _probability_columns(titles: Labels) -> list[Column]:
    return [Column(f"probability of {title!r}", numeric=True, may_be_missing=True) for title in titles]


def _from_file(path: FilePath) -> tuple[Labels, Labels, Floats] | None:
    with opened_text(path) as (head, rest):
        header = _find_header(head)
        if header is None:
            return None
        titles = [title.strip() for title in header.titles[1:]]
        columns = [Column("state"), *_probability_columns(titles)]
        header = header._replace(places={column.name: place for place, column in enumerate(columns)})
        sheet = collected(chain(head[header.line :], rest), header, columns)
    sheet.refuse_texts("state", lambda cell: not cell, "the state is missing.")
    cells, codes = sheet.text["state"]
    labels = text_labels([*titles, *(str(cells[code]) for code in codes)])
    values = np.column_stack([sheet.numbers[column.name] for column in columns[1:]])
    return labels[len(titles) :], labels[: len(titles)], values


def _find_header(lines: list[str]) -> Header | None:
    """The first row of two or more distinct titles that mostly start the rows below it."""
    for separator in SEPARATORS:
        rows = [(line, _trimmed(row)) for line, row in split_rows(lines, separator) if any(map(str.strip, row))]
        starts = [row[0].strip() for _, row in rows]
        for place, (line, row) in enumerate(rows[:-1]):
            if place and len(rows[place - 1][1]) >= len(row):
                continue  # a row in the midst of a table
            below = starts[place + 1 :]
            if starts[place] in below[: len(row)] and len(rows[place + 1][1]) == len(row) + 1:
                row = ["", *row]  # R leaves out the corner
            titles = [title.strip() for title in row[1:]]
            if 2 <= len(titles) == len(set(titles)) and all(titles) and _mostly_shared(below[: len(titles)], titles):
                return Header(separator, line, row, {}, [])
    return None


def _mostly_shared(rows: Labels, titles: Labels) -> bool:
    """A few labels may differ, so that a slip or a column of totals gets a message of its own."""
    shared = set(map(str, rows)) & set(map(str, titles))
    return 2 * len(shared) >= min(len(rows), len(titles)) and len(shared) >= min(2, len(titles))


def _trimmed(row: list[str]) -> list[str]:
    return row[: max(place for place, cell in enumerate(row) if cell.strip()) + 1]


def _from_frame(frame: pd.DataFrame) -> tuple[Labels, Labels, Floats] | None:
    if frame.ndim != 2 or frame.empty or not frame.columns.is_unique:
        return None
    others = set(map(str, frame.columns[1:]))
    if str(frame.iloc[0, 0]) in others and str(frame.columns[0]) not in set(map(str, frame.index)):
        frame = frame.set_index(frame.columns[0])  # as `read_csv` gives it without `index_col`
    elif all(dtype.kind in "biuf" for dtype in frame.dtypes):
        frame = with_both_axes(frame)
    rows, titles = frame.index.tolist(), frame.columns.tolist()
    if not _mostly_shared(rows, titles):
        return None
    columns = _probability_columns(titles)
    numbers = frame_numbers({column: frame.iloc[:, place] for place, column in enumerate(columns)})
    return rows, titles, np.column_stack([numbers[column.name] for column in columns])
