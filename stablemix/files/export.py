"""Write CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable

import numpy as np

from stablemix.arrays import Numbers
from stablemix.files.cells import defused, portable_label, portable_labels
from stablemix.files.disk import FilePath, atomic_path
from stablemix.mdp import MDP, Labels


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    return value.item() if isinstance(value, np.number) else defused(str(value))


def write_rows(
    path: FilePath, header: Iterable[object], rows: Iterable[Iterable[object]], notes: Iterable[str] = ()
) -> None:
    """Write a UTF-8 CSV file atomically, with each note on a line above the header.

    Args:
        path: Where to write.
        header: The columns' titles.
        rows: Numbers keep every digit, None is an empty cell, and anything else is text that cannot become a formula.
        notes: Lines to put above the header.

    Raises:
        OSError: If the file cannot be written.
    """
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        for part in ([[note] for note in notes], [header], rows):
            writer.writerows(map(_cell, row) for row in part)


def write_policy(mdp: MDP, policy: Numbers, path: FilePath) -> None:
    """Write a CSV file with a row for each state: its label, then the probability of each action.

    Where the states are tuples of one length, each part also gets a column: state_0, state_1, and so on, or
    state_NAME for the fields of a named tuple.

    Args:
        mdp: The model, for its labels.
        policy: Anything that `mdp.as_policy` takes.
        path: Where to write.

    Raises:
        ModelError: If the policy does not fit the model.
        OSError: If the file cannot be written.
    """
    table, (titles, states) = mdp.as_policy(policy), state_columns(mdp)
    rows = ([*state, *row.tolist()] for state, row in zip(states, table, strict=True))
    write_rows(path, [*titles, *map(str, portable_labels(mdp.actions))], rows)


def state_columns(mdp: MDP) -> tuple[list[str], list[Labels]]:
    """The titles, and each state's cells: its label, and its parts where all states are tuples of one length."""
    names = list(map(str, portable_labels(mdp.states)))
    tuples = [state for state in mdp.states if isinstance(state, tuple)]
    if len(tuples) < len(names) or len(set(map(len, tuples))) > 1:
        return ["state"], [(name,) for name in names]
    titles = [f"state_{part}" for part in getattr(tuples[0], "_fields", range(len(tuples[0])))]
    return ["state", *titles], [(name, *map(portable_label, parts)) for name, parts in zip(names, tuples, strict=True)]
