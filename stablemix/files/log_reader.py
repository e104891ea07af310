"""Read a log: a table with one row for each observed step."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints
from stablemix.errors import ModelError
from stablemix.files.cells import label_columns
from stablemix.files.disk import FilePath, naming, opened
from stablemix.files.header import Column, find_header, title_key
from stablemix.files.sheet import HEADER_WITHIN, LONGEST_LINE, Sheet, read_sheet
from stablemix.files.table_reader import ACTION, COST, NEXT_STATE, PROBABILITY, REWARD, STATE, row_rewards
from stablemix.mdp import Labels

LOGGED_STATE = STATE._replace(synonyms=(*STATE.synonyms, "observation", "obs"))
LOGGED_NEXT_STATE = NEXT_STATE._replace(synonyms=(*NEXT_STATE.synonyms, "next_observation", "next_obs"))
TERMINATED = Column("terminated", ("terminal", "done"), required=False)
COLUMNS = (LOGGED_STATE, ACTION, LOGGED_NEXT_STATE, REWARD, COST, TERMINATED)

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
_MISSING = ("na", "n/a", "nan", "null", "#n/a")
_WEIGHTS = ("count", "counts", "frequency", "weight", PROBABILITY.name, *PROBABILITY.synonyms)


class Log(NamedTuple):
    """Steps, as positions in `states` and `actions`."""

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    reward: Floats
    following: Ints
    terminated: Bools


def has_log_header(path: FilePath) -> bool:
    """Whether the file has the columns of steps, and no probability. Its faults are left for a reader to name."""
    with suppress(ModelError), opened(path) as file:
        head = file.read(LONGEST_LINE).decode("utf-8-sig", errors="replace").splitlines()[:HEADER_WITHIN]
        return PROBABILITY.name not in find_header(head, (*COLUMNS, PROBABILITY._replace(required=False))).places
    return False


def read_log(path: FilePath) -> Log:
    """The columns state, action, next_state, reward or cost, and perhaps terminated. Others are ignored."""
    with naming(path):
        sheet = read_sheet(path, COLUMNS)
        _refuse_weights(sheet)
        _refuse_missing_values(sheet)
        states, (state, following) = label_columns(sheet, (STATE.name, NEXT_STATE.name))
        actions, (action,) = label_columns(sheet, (ACTION.name,))
        return Log(states, actions, state, action, _rewards(sheet), following, _terminated(sheet))


def _first_line(sheet: Sheet, name: str, code: int) -> int:
    return int(sheet.lines[np.argmax(sheet.text[name].codes == code)])


def _refuse_weights(sheet: Sheet) -> None:
    for title in sheet.unread:
        if title_key(title) in map(title_key, _WEIGHTS):
            raise ModelError(
                f"Line {sheet.header_line}: the column {title!r} seems to weigh the rows, but each row of a log is one "
                "step. Repeat the rows, or rename the column. A table of probabilities is for read_mdp."
            )


def _refuse_missing_values(sheet: Sheet) -> None:
    """Exports write these where a value is unknown, as after a unit's last step. They would pass for names."""
    for name, column in sheet.text.items():
        for code, text in enumerate(column.texts):
            if text.casefold() in _MISSING:
                raise ModelError(
                    f"Line {_first_line(sheet, name, code)}: the {name} is {text!r}, which marks a missing value. "
                    "Delete such rows, or use another name."
                )


def _rewards(sheet: Sheet) -> Floats:
    if not sheet.numbers:
        raise ModelError(f"Line {sheet.header_line}: a log needs a column called reward or cost.")
    reward = row_rewards(sheet)
    if np.isinf(reward).any():
        raise ModelError(f"Line {sheet.lines[np.isinf(reward).argmax()]}: an observed reward or cost must be finite.")
    return reward


def _terminated(sheet: Sheet) -> Bools:
    if TERMINATED.name not in sheet.text:
        return np.zeros(len(sheet.lines), dtype=bool)
    column = sheet.text[TERMINATED.name]
    for code, text in enumerate(column.texts):
        if text.casefold() not in _FLAGS:
            line = _first_line(sheet, TERMINATED.name, code)
            raise ModelError(f"Line {line}: terminated must be true, false, 1 or 0, not {text[:40]!r}.")
    return np.array([_FLAGS[text.casefold()] for text in column.texts])[column.codes]
