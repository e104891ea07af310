"""Write CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from stablemix.files.disk import FilePath, atomic_path
from stablemix.files.portable import portable_labels
from stablemix.mdp import MDP

# A spreadsheet that expects semicolons or tabs starts new cells in the middle of ours.
_FORMULA_START = re.compile(r'^(?=\s*[=+\-@＝＋－＠])|(?<=[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def defused(text: str) -> str:
    """The text, with an apostrophe wherever a spreadsheet could start a formula.

    >>> print(defused("=1+1"), defused("a;@b"), defused("-2.5"), defused("a-b"))
    '=1+1 a;'@b -2.5 a-b
    """
    return text if _NEGATIVE_NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    return value.item() if isinstance(value, np.number) else defused(str(value))


def write_rows(path: FilePath, header: Iterable[Any], rows: Iterable[Iterable[Any]], notes: Iterable[str] = ()) -> None:
    """Write a UTF-8 CSV file atomically, with each note on a line above the header.

    Numbers keep every digit, None is an empty cell, and anything else is text that cannot become a formula.
    """
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        for part in ([[note] for note in notes], [header], rows):
            writer.writerows(map(_cell, row) for row in part)


def write_policy(mdp: MDP, policy: Any, path: FilePath) -> None:
    """Write a row for each state: its label, then the probability of each action, under that action's label."""
    table = mdp.as_policy(policy)
    states, actions = (map(str, portable_labels(labels)) for labels in (mdp.states, mdp.actions))
    write_rows(path, ["state", *actions], ([state, *row.tolist()] for state, row in zip(states, table, strict=True)))
