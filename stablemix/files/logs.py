"""Read a log: a table with one row for each observed step, or a panel with one for each unit and period."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints, Labels
from stablemix.errors import ModelError
from stablemix.files.disk import FilePath
from stablemix.files.sheet import MISSING, Column, Sheet, Table, present_columns, read_sheet
from stablemix.files.tables import ACTION, COST, DONE, NEXT_STATE, PROBABILITY, REWARD, STATE, TERMINATED, row_rewards

LOGGED_STATE = STATE._replace(synonyms=(*STATE.synonyms, "observation", "obs"))
LOGGED_NEXT_STATE = NEXT_STATE._replace(synonyms=(*NEXT_STATE.synonyms, "next_observation", "next_obs"), required=False)
TRUNCATED = Column(
    "truncated", ("truncation", "truncations", "timeout", "timeouts", "time_limit_truncated"), required=False
)
UNIT = Column("unit", ("unit_id", "env_id", "env_index", "env_idx"), required=False)
PERIOD = Column("period", ("t", "time", "step", "timestep", "date", "day", "week", "month", "year"), required=False)
OBSERVED = (LOGGED_STATE, ACTION, REWARD, COST)
FLAGS = (TERMINATED, DONE, TRUNCATED)

_TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
_WEIGHTS = ("count", "counts", "frequency", "weight", PROBABILITY.name, *PROBABILITY.synonyms)


class Log(NamedTuple):
    """Rows as they were recorded, with states and actions as positions. In a panel, -1 and NaN mark missing values."""

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    reward: Floats
    following: Ints | None  # None in a panel
    terminated: Bools
    truncated: Bools
    unit: Ints | None
    period: tuple[Labels, Ints] | None  # the distinct periods, and each row's position among them
    place: Callable[[int], str]  # of a row, for a message
    only_done: bool = False  # one flag marks all ends, and may not tell terminations from time limits


def log_columns(path: FilePath) -> set[str]:
    """The columns of a file that holds steps and no probabilities, or else none. A reader names its faults."""
    with suppress(ModelError):
        names = present_columns(path, (*OBSERVED, LOGGED_NEXT_STATE, PROBABILITY._replace(required=False)))
        if PROBABILITY.name not in names and names & {NEXT_STATE.name, REWARD.name, COST.name}:
            return names
    return set()


def read_log(table: Table, unit_title: str | None, period_title: str | None) -> Log:
    """Units and periods are read only where they matter or are named, so elsewhere they may hold anything."""
    names = present_columns(table, (*OBSERVED, LOGGED_NEXT_STATE, *FLAGS))
    is_panel = NEXT_STATE.name not in names
    unit = UNIT if unit_title is None else Column(unit_title)
    period = PERIOD if period_title is None else Column(period_title)
    columns = [*(column._replace(may_be_missing=is_panel) for column in OBSERVED), LOGGED_NEXT_STATE, *FLAGS]
    if is_panel or unit.required or any(flag.name in names for flag in FLAGS):
        columns.append(unit)
    if is_panel or period.required:
        columns.append(period)
    sheet = read_sheet(table, columns)
    _check(sheet, period)
    states, (state, *following) = sheet.labels(*(name for name in (STATE.name, NEXT_STATE.name) if name in names))
    actions, (action,) = sheet.labels(ACTION.name)
    reward = row_rewards(sheet, may_be_missing=is_panel)
    sheet.refuse(np.isinf(reward), lambda _: "an observed reward or cost must be finite.")
    units, periods = _coded_column(sheet, unit.name), _coded_column(sheet, period.name)
    return Log(
        states,
        actions,
        state,
        action,
        reward,
        None if is_panel else following[0],
        *_ends(sheet),
        None if units is None else units[1],
        periods,
        sheet.place,
        only_done=names & {flag.name for flag in FLAGS} == {DONE.name},
    )


def _check(sheet: Sheet, period: Column) -> None:
    sheet.refuse_columns(
        _WEIGHTS,
        "seems to weigh the rows, but each row of a log is one step. Repeat the rows, or rename the column. "
        "A table of probabilities is for read_mdp.",
    )
    if NEXT_STATE.name not in sheet.text and period.name not in sheet.text:
        raise sheet.header_error(
            "a log needs a column called next_state, or else one called period that numbers each unit's rows. "
            "Rename the column, or name it with periods= (--period-column)."
        )
    if not sheet.numbers:
        raise sheet.header_error("a log needs a column called reward or cost.")
    for name in (STATE.name, ACTION.name, NEXT_STATE.name):
        if name in sheet.text and list(sheet.text[name].cells) == [""]:
            raise sheet.header_error(f"the column {name} is empty.")
        if name in sheet.text:  # such a mark would pass for a name
            cause = f"the {name} is {{}}, which marks a missing value. Delete such rows, or use another name."
            sheet.refuse_texts(name, lambda text: text != "" and text.casefold() in MISSING, cause)


def _coded_column(sheet: Sheet, name: str) -> tuple[Labels, Ints] | None:
    if name not in sheet.text:
        return None
    labels, (positions,) = sheet.labels(name)
    return labels, positions


def _ends(sheet: Sheet) -> tuple[Bools, Bools]:
    """Terminated and truncated. Beside a column of terminations, `done` adds the time limits."""
    terminated, done, truncated = (_flags(sheet, flag.name) for flag in FLAGS)
    if TERMINATED.name in sheet.text:
        return terminated, truncated | (done & ~terminated)
    return done, truncated


def _flags(sheet: Sheet, name: str) -> Bools:
    if name not in sheet.text:
        return np.zeros(len(sheet.lines), dtype=bool)
    sheet.refuse_texts(
        name, lambda text: text.casefold() not in _TRUTH, f"{name} must be true, false, 1 or 0, not {{}}."
    )
    cells, codes = sheet.text[name]
    return np.array([_TRUTH.get(str(cell).casefold(), False) for cell in cells])[codes]
