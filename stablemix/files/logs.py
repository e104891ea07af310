"""Read a log: a table with one row for each observed step."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints
from stablemix.errors import ModelError
from stablemix.files.disk import FilePath, opened
from stablemix.files.sheet import HEADER_WITHIN, LONGEST_LINE, Column, Sheet, find_header, read_sheet
from stablemix.files.tables import ACTION, COST, NEXT_STATE, PROBABILITY, REWARD, STATE, row_rewards
from stablemix.mdp import Labels

LOGGED_STATE = STATE._replace(synonyms=(*STATE.synonyms, "observation", "obs"))
LOGGED_NEXT_STATE = NEXT_STATE._replace(synonyms=(*NEXT_STATE.synonyms, "next_observation", "next_obs"))
TERMINATED = Column("terminated", ("terminal", "done"), required=False)
COLUMNS = (LOGGED_STATE, ACTION, LOGGED_NEXT_STATE, REWARD, COST, TERMINATED)

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
_MISSING = ("na", "n/a", "nan", "null", "#n/a")  # as exports write an unknown value; they would pass for names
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
    sheet = read_sheet(path, COLUMNS)
    sheet.refuse_columns(
        _WEIGHTS,
        "seems to weigh the rows, but each row of a log is one step. Repeat the rows, or rename the column. "
        "A table of probabilities is for read_mdp.",
    )
    for name in sheet.text:
        cause = f"the {name} is {{!r}}, which marks a missing value. Delete such rows, or use another name."
        sheet.refuse_texts(name, lambda text: text.casefold() in _MISSING, cause)
    if not sheet.numbers:
        raise ModelError(f"Line {sheet.header_line}: a log needs a column called reward or cost.")
    reward = row_rewards(sheet)
    sheet.refuse(np.isinf(reward), lambda _: "an observed reward or cost must be finite.")
    states, (state, following) = sheet.labels(STATE.name, NEXT_STATE.name)
    actions, (action,) = sheet.labels(ACTION.name)
    return Log(states, actions, state, action, reward, following, _flags(sheet, TERMINATED.name))


def _flags(sheet: Sheet, name: str) -> Bools:
    if name not in sheet.text:
        return np.zeros(len(sheet.lines), dtype=bool)
    cause = f"{name} must be true, false, 1 or 0, not {{!r}}."
    sheet.refuse_texts(name, lambda text: text.casefold() not in _FLAGS, cause)
    texts, codes = sheet.text[name]
    return np.array([_FLAGS[text.casefold()] for text in texts])[codes]
