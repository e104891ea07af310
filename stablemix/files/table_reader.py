"""Read a model from a table with one row for each transition."""

from collections.abc import Callable
from difflib import get_close_matches

import numpy as np

from stablemix.arrays import ALWAYS_ROUNDING, ROUNDED_ZERO, Bools, Floats, Ints, normalised_rows
from stablemix.errors import ModelError
from stablemix.files.cells import label_columns
from stablemix.files.disk import FilePath
from stablemix.files.header import Column, title_key
from stablemix.files.sheet import Sheet, read_sheet
from stablemix.files.table_notes import parse_notes
from stablemix.mdp import MDP, Labels, check_size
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

_EPISODE_TITLES = ("done", "terminal", "terminated")


def read_table(path: FilePath) -> MDP:
    sheet = read_sheet(path, (STATE, ACTION, NEXT_STATE, PROBABILITY, REWARD, COST, INITIAL))
    _refuse_episode_column(sheet)
    notes = parse_notes(sheet.comments)
    states, (s, t) = label_columns(sheet, (STATE.name, NEXT_STATE.name), notes.json_states)
    actions, (a,) = label_columns(sheet, (ACTION.name,), bool(notes.json_actions), notes.json_actions)
    check_size(len(states), len(actions), len(s))
    probability, reward = _probabilities(sheet, PROBABILITY.name), row_rewards(sheet)
    _refuse_dead_ends(sheet, states, s, t)
    pair = s * len(actions) + a
    P, r, mask = summed_outcomes(pair, t, probability, reward, (len(states), len(actions)))

    def name_rows(bad: int) -> str:
        lines = sheet.lines[pair == bad].tolist()
        return f"{name_pair(states, actions, bad)} (line{'s' * (len(lines) > 1)} {listing(lines)})"

    _refuse_first(sheet, (mask.sum(axis=1) == 0)[s], lambda i: f"state {states[s[i]]!r} has no available action.")
    P = normalised_rows(P, name_rows, lambda place: f"next state {states[place]!r}", mask.ravel())
    initial = _initial_law(sheet, states, s)
    return MDP(P, r, mask=mask, initial=initial, states=states, actions=actions, reachable_only=notes.reachable_only)


def _refuse_first(sheet: Sheet, bad: Bools, cause: Callable[[int], str]) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise ModelError(f"Line {sheet.lines[row]}: {cause(row)}")


def _refuse_episode_column(sheet: Sheet) -> None:
    for title in sheet.unread:
        if title_key(title) in _EPISODE_TITLES:
            raise ModelError(
                f"Line {sheet.header_line}: the column {title!r} ends episodes, which a table cannot do. "
                "Delete it, and name the end states in mdp.continuing([...])."
            )


def _probabilities(sheet: Sheet, name: str) -> Floats:
    """Checked row by row, before repeated rows can hide a negative one. Sums are checked later."""
    values = sheet.numbers[name]
    valid = (values >= -ROUNDED_ZERO) & (values <= 1 + ALWAYS_ROUNDING)
    _refuse_first(sheet, ~valid, lambda i: f"the {name} is {values[i]:g}, but it must lie between 0 and 1.")
    return values


def row_rewards(sheet: Sheet) -> Floats:
    """Each row's reward, which is minus its cost, or 0 if the table has neither column."""
    given = [name for name in (REWARD.name, COST.name) if name in sheet.numbers]
    if len(given) == 2:
        raise ModelError(f"Line {sheet.header_line}: there is both a reward and a cost column. Combine them in one.")
    if not given and sheet.unread:
        raise ModelError(
            f"Line {sheet.header_line}: no column is called reward or cost. Rename the right one of "
            f"{listing(sheet.unread)}, or delete them for a model without rewards."
        )
    if not given:
        return np.zeros(len(sheet.lines))
    values = sheet.numbers[given[0]]
    reward = values if given[0] == REWARD.name else 0 - values
    _refuse_first(sheet, ~(reward < np.inf), lambda i: f"the {given[0]} is {values[i]}, but it must be finite.")
    return reward


def _refuse_dead_ends(sheet: Sheet, states: Labels, s: Ints, t: Ints) -> None:
    has_rows = np.bincount(s, minlength=len(states)) > 0

    def cause(row: int) -> str:
        known = [str(states[place])[:100] for place in np.flatnonzero(has_rows)[:1000]]
        label = states[t[row]]
        alike = get_close_matches(label[:100], known, 1) if isinstance(label, str) else []
        return (
            f"the next state {label!r} has no rows of its own. "
            + "".join(f"Is it {name!r}? " for name in alike)
            + "If the process stays or ends there, add a row from it to itself with probability 1."
        )

    _refuse_first(sheet, ~has_rows[t], cause)


def _initial_law(sheet: Sheet, states: Labels, s: Ints) -> Floats | None:
    if INITIAL.name not in sheet.numbers:
        return None
    values, law = _probabilities(sheet, INITIAL.name), np.zeros(len(states))
    law[s] = values
    _refuse_first(
        sheet,
        law[s] != values,
        lambda i: f"the {INITIAL.name} of state {states[s[i]]!r} is {values[i]} here, but {law[s[i]]} in another row.",
    )
    return law
