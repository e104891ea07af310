"""Write a model as a table with one row for each transition."""

import csv
from collections.abc import Iterator
from typing import Any

import numpy as np

from stablemix.arrays import Floats, row_of_entries
from stablemix.errors import ModelError
from stablemix.files.cells import json_cell, reads_back_plainly
from stablemix.files.disk import FilePath
from stablemix.files.export import write_rows
from stablemix.files.portable import portable_labels
from stablemix.files.table_notes import Notes, note_lines
from stablemix.files.table_reader import ACTION, INITIAL, NEXT_STATE, PROBABILITY, REWARD, STATE
from stablemix.mdp import MDP, Labels

_BATCH = 100_000  # rows


def write_table(mdp: MDP, path: FilePath) -> None:
    states, actions = portable_labels(mdp.states), portable_labels(mdp.actions)
    actions_as_they_appear = list(dict.fromkeys(np.nonzero(mdp.mask)[1].tolist()))
    notes = Notes(
        json_states=not reads_back_plainly(states, range(len(states))),
        json_actions=() if reads_back_plainly(actions, actions_as_they_appear) else tuple(actions),
        reachable_only=mdp.reachable_only,
    )
    state_cells, action_cells = _cells(states, notes.json_states), _cells(actions, bool(notes.json_actions))
    lines = note_lines(notes)
    if max(len(str(cell)) for cell in (*lines, *state_cells, *action_cells)) > csv.field_size_limit():
        raise ModelError("This model's labels are too long, or its actions too many, for a table. Write a .npz file.")
    initial = None if (mdp.initial == 1 / mdp.n_states).all() else mdp.initial
    columns = [STATE, ACTION, NEXT_STATE, PROBABILITY, REWARD] + [INITIAL] * (initial is not None)
    write_rows(path, [column.name for column in columns], _rows(mdp, state_cells, action_cells, initial), lines)


def _cells(labels: Labels, as_json: bool) -> Labels:
    return tuple(map(json_cell, labels)) if as_json else labels


def _rows(mdp: MDP, states: Labels, actions: Labels, initial: Floats | None) -> Iterator[tuple[Any, ...]]:
    pairs = row_of_entries(mdp.P)
    for start in range(0, len(pairs), _BATCH):
        batch = slice(start, start + _BATCH)
        s, a = np.divmod(pairs[batch], mdp.n_actions)
        places = (states, s), (actions, a), (states, mdp.P.indices[batch])
        numbers = [mdp.P.data[batch], mdp.r[s, a]] + ([] if initial is None else [initial[s]])
        yield from zip(
            *(map(cells.__getitem__, positions.tolist()) for cells, positions in places),
            *(column.tolist() for column in numbers),
            strict=True,
        )
