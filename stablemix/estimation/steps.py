"""Turn a log's rows into the steps of a continuing task: follow each unit, and restart it where an episode ends."""

import re
from collections.abc import Hashable

import numpy as np

from stablemix.arrays import Bools, Floats, Ints, Labels, refuse
from stablemix.errors import ModelError
from stablemix.files.logs import Log

FEWEST_AT_A_LIMIT = 5  # episodes of the greatest length; a few may tie by chance
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d)?)?)?(?![\d/])")
_NUMBER_PERIODS = "Number the periods 1, 2, 3, ..., or in pandas use .dt.to_period(...)."


def observed_steps(given: Log) -> tuple[Ints, Ints, Floats, Ints]:
    """The state, action, reward and next state of every step. One that terminates leads to its unit's next start."""
    if given.following is not None and not (given.terminated.any() or given.truncated.any()):
        return given.state, given.action, given.reward, given.following
    log, followed, first = _by_unit(given)
    after = np.where(followed, np.roll(log.state, -1), -1)  # the state of the unit's next row
    terminated, unknown_outcomes = _terminations(log)
    if log.following is None:
        following, kept, unknown_outcomes = after, followed | terminated, True
    else:
        following, resets = log.following, _reset_rows(log, log.following, after, first)
        cut = log.truncated & followed
        if resets.any():
            after = np.where(np.roll(resets, -1), np.roll(following, -1), after)
        elif cut.any() and (after == following)[cut].all():
            unknown_outcomes = True  # an automatic reset has put the new start in place of the true next state
        _refuse_unchained(log, following, after, terminated, first)
        kept = ~resets
    if unknown_outcomes:
        kept &= ~_at_time_limit(log, followed)
    _refuse_missing(log, kept)
    if log.only_done:
        _refuse_hidden_time_limit(log, followed)
    following = np.where(terminated, _restarts(after, terminated, log.state[first]), following)
    return log.state[kept], log.action[kept], log.reward[kept], following[kept]


def _by_unit(log: Log) -> tuple[Log, Bools, Bools]:
    """The log with each unit's rows together, whether a row is followed by its unit's next, and each unit's first."""
    unit = np.zeros(len(log.state), dtype=int) if log.unit is None else log.unit
    time = np.arange(len(unit)) if log.period is None else _period_numbers(log.period[0])[log.period[1]]
    order = np.lexsort((time, unit))
    order = order[log.state[order] >= 0]  # a period with no state is a gap
    same_unit = np.diff(unit[order]) == 0
    followed = same_unit
    if log.period is not None:
        followed = same_unit & (np.diff(time[order]) == 1)
        _check_periods(log, order, same_unit & (np.diff(time[order]) == 0), followed[same_unit])
    names = ("state", "action", "reward", "following", "terminated", "truncated")
    columns = {name: getattr(log, name)[order] for name in names if getattr(log, name) is not None}
    ordered = log._replace(**columns, place=lambda row: log.place(int(order[row])))
    return ordered, np.r_[followed, False], np.r_[True, ~same_unit]


def _period_numbers(periods: Labels) -> Ints:
    """Whole numbers as they are. Dates are counted in the longest calendar unit that keeps them all apart."""
    numbers = [getattr(period, "ordinal", period) for period in periods]  # a pandas Period has its own count
    if all(type(number) is int and abs(number) < 2**62 for number in numbers):
        return np.array(numbers)
    dates = np.array(list(map(_date, periods)))
    counts = (dates.astype(f"datetime64[{unit}]").astype(np.int64) for unit in "YMWDhms")
    return next(count for count in counts if len(np.unique(count)) == len(np.unique(dates)))


def _date(period: Hashable) -> np.datetime64:
    match = _ISO_DATE.match(str(period))
    try:
        return np.datetime64(match[0] if match else "no date", "s")
    except ValueError:
        raise ModelError(
            f"The periods must all be whole numbers or all be dates such as 2024-03-31, but one is {period!r}. "
            + _NUMBER_PERIODS
        ) from None


def _check_periods(log: Log, order: Ints, repeated: Bools, consecutive: Bools) -> None:
    if repeated.any():
        one, other = (log.place(int(row)) for row in order[repeated.argmax() :][:2])
        raise ModelError(
            f"{one} and {other} have the same period, and no column tells their units apart. Name the column "
            "of units with units= (--unit-column), or delete the repeated row."
        )
    if not consecutive.any() or (_has_dates(log) and consecutive.mean() < 0.5):
        raise ModelError(f"Few or none of a unit's periods follow each other, and a gap is no step. {_NUMBER_PERIODS}")


def _has_dates(log: Log) -> bool:
    """Dates do not say how long a step is, so many gaps mean that it was misjudged."""
    return log.period is not None and not isinstance(getattr(log.period[0][0], "ordinal", log.period[0][0]), int)


def _refuse_missing(log: Log, kept: Bools) -> None:
    only_where = "is missing, which it may be only where the unit's next period is not recorded."
    refuse(kept & (log.action < 0), lambda row: f"{log.place(row)}: the action {only_where}")
    refuse(kept & np.isnan(log.reward), lambda row: f"{log.place(row)}: the reward or cost {only_where}")


def _terminations(log: Log) -> tuple[Bools, bool]:
    """The steps that terminate, and whether that is unknown of some at a time limit.

    A flag that is true at every time limit is `done`. There, only the next state can show a termination.
    """
    if not log.terminated[log.truncated].all():
        return log.terminated, False
    sure = log.terminated & ~log.truncated
    if log.following is None:
        return sure, True
    can_end = log.truncated & np.isin(log.following, log.following[sure])
    can_go_on = np.isin(log.following, log.following[~log.terminated])
    return sure | (can_end & ~can_go_on), bool((can_end & can_go_on).any())


def _at_time_limit(log: Log, followed: Bools) -> Bools:
    """The steps at a time limit, terminations included: leaving out only the others would make ends seem likelier."""
    lengths = _episode_lengths(log.terminated | log.truncated | ~followed)
    longest = lengths == lengths.max()
    return log.truncated | longest if (log.truncated & longest).any() else log.truncated


def _reset_rows(log: Log, following: Ints, after: Ints, first: Bools) -> Bools:
    """The rows that Gymnasium's vector environments spend on a reset: from an episode's last state, for no reward."""
    ended = (log.terminated | log.truncated) & (after >= 0)
    rows = np.roll(ended, 1)
    none = np.zeros(len(rows), dtype=bool)
    if not ended.any() or (after != following)[ended].any() or log.reward[rows].any() or (rows & ended).any():
        return none
    # If next_state already holds the new start, the rows after the ends are ordinary ones, which begin there.
    sources, targets = np.unique(log.state[rows]), np.unique(following[rows])
    if len(targets) >= len(sources) and np.isin(sources, log.state[~rows]).any():
        return none
    final_states = following[ended & log.terminated] if log.terminated.any() else sources
    if np.isin(log.state[first], targets).any() and not np.isin(log.state[first], final_states).all():
        return rows
    raise ModelError(
        f"{log.place(int(rows.argmax()))}: after each episode comes a row that starts in its last state and pays 0. "
        "If such rows are a vector environment's resets, delete them. If next_state already holds the new start, "
        "leave out the flags and the rows that were truncated."
    )


def _episode_lengths(last: Bools) -> Ints:
    """At each episode's last row its length, and 0 elsewhere."""
    lengths = np.zeros(len(last), dtype=int)
    lengths[last] = np.diff(np.r_[-1, np.flatnonzero(last)])
    return lengths


def _refuse_unchained(log: Log, following: Ints, after: Ints, terminated: Bools, first: Bools) -> None:
    """Restarts are read from the next row, so each row must begin where the one before it led.

    A time limit that no flag marks is allowed for: it cuts the longest episodes, or leads to the only start state.
    """
    restarts = np.unique(after[terminated & (after >= 0)])
    if not len(restarts):
        return
    ended = log.terminated | log.truncated | (after < 0)
    broken = ~ended & (after != following)
    lengths = _episode_lengths(ended | broken)
    at_limit = (lengths == lengths.max()) & (lengths > 1)
    begun_unseen = first[np.minimum(np.arange(len(first)) - lengths + 1, len(first) - 1)]
    broken &= ~(at_limit | begun_unseen)
    if len(restarts) == 1:
        broken &= after != restarts[0]
    if broken.any():
        row = int(broken.argmax())
        raise ModelError(
            f"{log.place(row + 1)}: the state is {log.states[after[row]]!r}, but the step before ({log.place(row)}) "
            f"led to {log.states[following[row]]!r}. An episode restarts in its unit's next row, so the rows must "
            "follow on. "
            "Name what tells units or runs apart with units= (--unit-column), give their order with periods= "
            "(--period-column), or mark the steps before a reset as truncated."
        )


def _refuse_hidden_time_limit(log: Log, followed: Bools) -> None:
    lengths = _episode_lengths(log.terminated | ~followed)
    cut = log.terminated & (lengths == lengths.max()) & (lengths > 1)
    if log.following is not None:
        cut &= np.isin(log.following, log.following[~log.terminated])  # states from which other episodes go on
    if cut.sum() >= FEWEST_AT_A_LIMIT:
        raise ModelError(
            f"{log.place(int(cut.argmax()))}: done ends {cut.sum():,} episodes after exactly {lengths.max():,} steps, "
            "and none is longer. If that is a time limit, mark those rows in a column called truncated. If the task "
            "itself ends there, call the column terminated."
        )


def _restarts(after: Ints, terminated: Bools, first_states: Ints) -> Ints:
    """Where the log stops at a termination, the restarts that were seen serve in turn, or else the first states."""
    seen, unseen = after[terminated & (after >= 0)], terminated & (after < 0)
    restarts = after.copy()
    restarts[unseen] = np.resize(seen if len(seen) else first_states, unseen.sum())
    return restarts
