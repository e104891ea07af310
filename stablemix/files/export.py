"""Write CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable

import numpy as np

from stablemix.arrays import Numbers
from stablemix.files.cells import defused, portable_labels
from stablemix.files.disk import FilePath, atomic_path
from stablemix.mdp import MDP


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    return value.item() if isinstance(value, np.number) else defused(str(value))


def write_rows(
    path: FilePath, header: Iterable[object], rows: Iterable[Iterable[object]], notes: Iterable[str] = ()
) -> None:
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


def write_policy(mdp: MDP, policy: Numbers, path: FilePath) -> None:
    """Write a row for each state: its label, then the probability of each action, under that action's label."""
    table = mdp.as_policy(policy)
    states, actions = (map(str, portable_labels(labels)) for labels in (mdp.states, mdp.actions))
    write_rows(path, ["state", *actions], ([state, *row.tolist()] for state, row in zip(states, table, strict=True)))
