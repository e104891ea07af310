"""Read and write a model as a table with one row for each transition."""

import csv
import re
from collections.abc import Hashable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any

import numpy as np

from stablemix.arrays import (
    ALWAYS_ROUNDING,
    NEVER_ROUNDING,
    ROUNDED_ZERO,
    Floats,
    Ints,
    check_size,
    normalised_rows,
    refuse_transposed,
    row_of_entries,
)
from stablemix.errors import ModelError
from stablemix.files.archive import check_version
from stablemix.files.cells import json_cell, parse_json_label, portable_labels, reads_back_plainly
from stablemix.files.disk import FilePath
from stablemix.files.export import write_rows
from stablemix.files.sheet import Column, Sheet, Table, read_sheet
from stablemix.mdp import MDP, SETTINGS, Labels
from stablemix.mdp.labels import listing, name_pair
from stablemix.mdp.outcomes import summed_outcomes

STATE = Column("state", ("idstatefrom", "state_from", "from_state", "from", "current_state", "source", "s"))
ACTION = Column("action", ("idaction", "decision", "a"))
NEXT_STATE = Column(
    "next_state",
    ("idstateto", "state_to", "to_state", "to", "next", "new_state", "state_next", "target", "s_next", "next_s", "s'"),
)
PROBABILITY = Column("probability", ("transition_probability", "prob", "p"), numeric=True)
REWARD = Column("reward", ("rewards", "r"), numeric=True, required=False)
COST = Column("cost", ("costs",), numeric=True, required=False)
INITIAL = Column("initial_probability", numeric=True, required=False)
TERMINATED = Column(
    "terminated", ("terminal", "terminals", "termination", "terminations", "is_terminal"), required=False
)
DONE = Column("done", ("dones", "is_done"), required=False)

TABLE_VERSION = 2  # which added the notes from the caveat on; a table without them still says 1
_NOTE = re.compile(r"#\s*stablemix (\w+):(.*)")
_BATCH = 100_000  # rows

# What the rows cannot say stands above the header, as `# stablemix KEY: JSON`. With json_states the state cells are
# JSON. With json_actions the action cells are, and it gives their order. The others are arguments of `MDP`.
NOTES: dict[str, type] = {"json_states": bool, "json_actions": tuple}
NOTES |= {"reachable_only": bool, "caveat": str, "period": int, "unit": str, "rate": float}


def _note_lines(notes: dict[str, Any]) -> list[str]:
    """No lines at all for a model that needs none, so that other programs can read its table."""
    needed = {key: value for key, value in notes.items() if value}
    version = TABLE_VERSION if needed.keys() & {"caveat", "period", "unit"} else 1
    stated = {"version": version, **needed} if needed else {}
    return [f"# stablemix {key}: {json_cell(value)}" for key, value in stated.items()]


def _parse_notes(comments: Iterable[tuple[int, str]]) -> dict[str, Any]:
    """The notes that say something: 0 and "" count as not stated."""
    stated = {}
    for line, comment in comments:
        if not (match := _NOTE.match(comment)):
            continue
        key, value = match[1], parse_json_label(match[2], line)
        if key == "version":
            check_version(value, TABLE_VERSION)
        elif type(value) is NOTES.get(key):
            stated[key] = value
        else:
            raise ModelError(
                f"Line {line}: the note {comment[:60]!r} is not understood. "
                "The notes are json_states and reachable_only (true or false), json_actions (a list), caveat, "
                "period (a whole number), unit, and rate (with a decimal point)."
            )
    return {key: value for key, value in stated.items() if value}


def read_table(table: Table) -> MDP:
    """A table with no action column is a chain, whose one action is 0."""
    action = ACTION._replace(required=False)
    sheet = read_sheet(table, (STATE, action, NEXT_STATE, PROBABILITY, REWARD, COST, INITIAL))
    sheet.refuse_columns(
        (DONE.name, *DONE.synonyms, TERMINATED.name, *TERMINATED.synonyms),
        "ends episodes, which a table cannot do. Delete it, and name the end states in mdp.continuing([...]).",
    )
    notes = _parse_notes(sheet.comments)
    read_states = sheet.json_labels if notes.pop("json_states", False) else sheet.labels
    states, (s, t) = read_states(STATE.name, NEXT_STATE.name)
    actions, a = _actions(sheet, notes.pop("json_actions", ()))
    check_size(len(states), len(actions), len(s))
    probability, reward = _probabilities(sheet, PROBABILITY.name), row_rewards(sheet)
    _refuse_dead_ends(sheet, states, s, t)
    pair = s * len(actions) + a
    P, r, mask = summed_outcomes(pair, t, probability, reward, (len(states), len(actions)))

    def name_rows(bad: int) -> str:
        return f"{name_pair(states, actions, bad)} ({sheet.places(pair == bad)})"

    sheet.refuse((mask.sum(axis=1) == 0)[s], lambda i: f"state {states[s[i]]!r} has no available action.")
    refuse_transposed(P, "The table", "Swap the titles of its columns of states and next states.")
    if ACTION.name not in sheet.text and P.sum(axis=1).max() > 2 - NEVER_ROUNDING:
        raise sheet.header_error(
            f"no column is called action, but the probabilities of state {states[P.sum(axis=1).argmax()]!r} sum to "
            f"{P.sum(axis=1).max():.3g}. If the table has several actions, give their column that title."
        )
    P = normalised_rows(P, name_rows, lambda place: f"next state {states[place]!r}", mask.ravel())
    return MDP(P, r, mask=mask, initial=_initial_law(sheet, states, s), states=states, actions=actions, **notes)


def _actions(sheet: Sheet, in_json: Labels) -> tuple[Labels, Ints]:
    if ACTION.name not in sheet.text:
        return range(1), np.zeros(len(sheet.lines), dtype=int)
    actions, (a,) = sheet.json_labels(ACTION.name, first=in_json) if in_json else sheet.labels(ACTION.name)
    return actions, a


def _probabilities(sheet: Sheet, name: str) -> Floats:
    """Checked row by row, before repeated rows can hide a negative one. Sums are checked later."""
    values = sheet.numbers[name]
    valid = (values >= -ROUNDED_ZERO) & (values <= 1 + ALWAYS_ROUNDING)
    hint = " Write percentages as 25%, or divide them by 100." if 1 < values.max() <= 100 else ""
    sheet.refuse(~valid, lambda i: f"the {name} is {values[i]:g}, but it must lie between 0 and 1.{hint}")
    return values


def row_rewards(sheet: Sheet, may_be_missing: bool = False) -> Floats:
    """Each row's reward, which is minus its cost, or 0 if the table has neither column."""
    given = [name for name in (REWARD.name, COST.name) if name in sheet.numbers]
    if len(given) == 2:
        raise sheet.header_error("there is both a reward and a cost column. Combine them in one.")
    if not given and sheet.unread:
        raise sheet.header_error(
            "no column is called reward or cost. Rename the right one of "
            f"{listing(sheet.unread)}, or delete them for a model without rewards."
        )
    if not given:
        return np.zeros(len(sheet.lines))
    values = sheet.numbers[given[0]]
    reward = values if given[0] == REWARD.name else 0 - values
    bad = np.isposinf(reward) if may_be_missing else ~(reward < np.inf)
    sheet.refuse(bad, lambda i: f"the {given[0]} is {values[i]}, but it must be finite.")
    return reward


def _refuse_dead_ends(sheet: Sheet, states: Labels, s: Ints, t: Ints) -> None:
    has_rows = np.bincount(s, minlength=len(states)) > 0

    def cause(row: int) -> str:
        known = [str(states[place])[:100] for place in np.flatnonzero(has_rows)[:1000]]
        label = states[t[row]]
        alike = get_close_matches(label[:100], known, 1) if isinstance(label, str) else []
        guess = f"Is it {alike[0]!r}? " if alike else ""
        return (
            f"the next state {label!r} has no rows of its own. {guess}"
            "If the process stays or ends there, add a row from it to itself with probability 1."
        )

    sheet.refuse(~has_rows[t], cause)


def _initial_law(sheet: Sheet, states: Labels, s: Ints) -> Floats | None:
    if INITIAL.name not in sheet.numbers:
        return None
    values, law = _probabilities(sheet, INITIAL.name), np.zeros(len(states))
    law[s] = values
    sheet.refuse(
        law[s] != values,
        lambda i: f"the {INITIAL.name} of state {states[s[i]]!r} is {values[i]} here, but {law[s[i]]} in another row.",
    )
    return law


def write_table(mdp: MDP, path: FilePath) -> None:
    states, actions = portable_labels(mdp.states), portable_labels(mdp.actions)
    actions_as_they_appear = list(dict.fromkeys(np.nonzero(mdp.mask)[1].tolist()))
    notes: dict[str, Any] = {}
    if not reads_back_plainly(states, range(len(states))):
        notes["json_states"], states = True, tuple(map(json_cell, states))
    if not reads_back_plainly(actions, actions_as_they_appear):
        notes["json_actions"], actions = tuple(actions), tuple(map(json_cell, actions))
    lines = _note_lines(notes | {name: getattr(mdp, name) for name in SETTINGS})
    if max(len(str(cell)) for cell in (*lines, *states, *actions)) > csv.field_size_limit():
        raise ModelError("This model's labels are too long, or its actions too many, for a table. Write a .npz file.")
    header = [column.name for column in (STATE, ACTION, NEXT_STATE, PROBABILITY, REWARD)]
    if (mdp.initial != 1 / mdp.n_states).any():
        header.append(INITIAL.name)
    write_rows(path, header, _rows(mdp, states, actions, len(header)), lines)


def _rows(mdp: MDP, states: Labels, actions: Labels, width: int) -> Iterator[tuple[Hashable, ...]]:
    pairs = row_of_entries(mdp.P)
    for start in range(0, len(pairs), _BATCH):
        batch = slice(start, start + _BATCH)
        s, a = np.divmod(pairs[batch], mdp.n_actions)
        places = (states, s), (actions, a), (states, mdp.P.indices[batch])
        columns = [[cells[place] for place in positions.tolist()] for cells, positions in places]
        columns += [mdp.P.data[batch].tolist(), mdp.r[s, a].tolist(), mdp.initial[s].tolist()]
        yield from zip(*columns[:width], strict=True)
