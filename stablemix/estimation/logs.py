"""`estimate_mdp`: from sequences, a CSV file or a DataFrame of observed steps to an `Estimate`."""

import os
from collections.abc import Collection, Hashable
from typing import TypeAlias

import numpy as np

from stablemix.arrays import MAX_STATES, Bools, Floats, Ints, Labels, as_floats, check_size, is_pandas, refuse
from stablemix.errors import ModelError
from stablemix.estimation.estimate import Estimate
from stablemix.estimation.steps import observed_steps
from stablemix.estimation.tally import Tally
from stablemix.files.disk import naming
from stablemix.files.logs import Log, read_log
from stablemix.files.sheet import Table
from stablemix.mdp.labels import coded, plain_label
from stablemix.parameters import whole

Entries: TypeAlias = Collection[object] | np.ndarray  # one for each step


def estimate_mdp(
    states: "Entries | Table",
    actions: Entries | None = None,
    rewards: Entries | None = None,
    next_states: Entries | None = None,
    *,
    terminated: Entries | None = None,
    truncated: Entries | None = None,
    units: Entries | str | None = None,
    periods: Entries | str | None = None,
    n_states: int | None = None,
    n_actions: int | None = None,
    min_count: int = 1,
    period: int | None = None,
) -> Estimate:
    """Estimate a model from observed steps: sequences with an entry for each step, a CSV file or a DataFrame.

    Args:
        states: Each step's state. In sequences, whole numbers from 0 are positions, and anything else is a label.
            Or the whole log, as a path or a DataFrame, with the columns state, action, reward or cost, next_state
            or period, and perhaps unit, terminated or done, and truncated.
        actions: Each step's action.
        rewards: Each step's reward.
        next_states: Each step's next state. Without it the log is a panel, and needs `periods`.
        terminated: True for a step that ends an episode. The task then restarts in that step, in the state of its
            unit's next row.
        truncated: True for a step after which a time limit reset the unit. That is no restart.
        units: Which machine, customer or copy of an environment each row belongs to; for a table, that column's title.
        periods: Each row's period, as a whole number or a date; for a table, that column's title. In a panel a step
            leads to the unit's state in the next period, and a gap is not a step.
        n_states: The size of the space, in case the highest positions never occur.
        n_actions: Likewise.
        min_count: The tries that a pair needs before a plan may use it.
        period: As for `MDP`: the steps in a cycle, if the state holds a clock.

    Returns:
        An `MDP` that keeps its counts, and gives intervals for any policy.

    Raises:
        ModelError: If a value is missing or not valid, if the rows of an episodic log do not follow on from each
            other, or if no state is ever returned to.

    Examples:
        >>> estimate_mdp(["new", "worn", "new"], ["run", "fix", "run"], [1, -2, 1], periods=[1, 2, 3])
        Estimate(2 states, 2 actions, 2 steps)
    """
    beside = {"actions": actions, "rewards": rewards, "next_states": next_states}
    beside |= {"terminated": terminated, "truncated": truncated}
    is_frame = is_pandas(states) and states.ndim == 2 and actions is None
    if is_frame or isinstance(states, str | os.PathLike):
        if any(each is not None for each in (*beside.values(), n_states, n_actions)):
            raise ModelError(
                "A table holds all its columns and labels. Only units, periods, min_count and period go with it."
            )
        with naming(states):
            return _estimated(read_log(states, _title(units, "units"), _title(periods, "periods")), min_count, period)
    columns = {"states": states, **beside, "units": units, "periods": periods}
    needed = ("states", "actions", "rewards", "next_states" if periods is None else "periods")
    given = {name: _sequence(column, name) for name, column in columns.items() if column is not None or name in needed}
    return _estimated(_from_sequences(given, n_states, n_actions), min_count, period)


def _estimated(log: Log, min_count: int, period: int | None) -> Estimate:
    shape = len(log.states), len(log.actions)
    check_size(*shape)
    state, action, reward, following = observed_steps(log)
    tally = Tally.of(shape, state * shape[1] + action, following, reward)
    return Estimate(tally, log.states, log.actions, min_count, period=period)


def _title(given: object, name: str) -> str | None:
    if given is None or isinstance(given, str):
        return given
    raise ModelError(f"Beside a table, {name}= is the title of a column, not a {type(given).__name__}.")


def _sequence(column: object, name: str) -> Entries:
    """A pandas column goes by position here, since the states and next states are often one column, shifted."""
    if is_pandas(column):
        missing = np.argwhere(column.isna().to_numpy())
        if len(missing):
            raise ModelError(f"{name}[{missing[0, 0]}] is missing. Leave out the steps with missing values.")
        return column.to_numpy()
    if isinstance(column, str) or not isinstance(column, Collection) or getattr(column, "ndim", 1) == 0:
        raise ModelError(f"{name} must be a sequence with an entry for each step, not {type(column).__name__}.")
    return column


def _from_sequences(columns: dict[str, Entries], n_states: int | None, n_actions: int | None) -> Log:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1 or not lengths["states"]:
        raise ModelError(f"The sequences must have one length, of 1 or more, but their lengths are {lengths}.")
    reward = _numbers(columns["rewards"], "rewards")
    refuse(~np.isfinite(reward), lambda step: f"rewards[{step}] is {reward[step]:g}, but it must be finite.")
    terminated, truncated = (_flags(columns.get(name), name, len(reward)) for name in ("terminated", "truncated"))
    visited: dict[str, Entries] = {name: columns[name] for name in ("states", "next_states") if name in columns}
    states, (state, *later) = _coded(visited, n_states, "n_states")
    actions, (action,) = _coded({"actions": columns["actions"]}, n_actions, "n_actions")
    unit = _distinct(columns["units"], "units")[1] if "units" in columns else None
    period = _distinct(columns["periods"], "periods") if "periods" in columns else None
    following = later[0] if later else None
    return Log(states, actions, state, action, reward, following, terminated, truncated, unit, period, "Step {}".format)


def _numbers(column: Entries, name: str) -> Floats:
    values = as_floats(column, name)
    if values.ndim != 1:
        raise ModelError(f"{name} must have one value for each step, but its shape is {values.shape}.")
    return values


def _flags(column: Entries | None, name: str, length: int) -> Bools:
    values = np.zeros(length) if column is None else _numbers(column, name)
    refuse(~np.isin(values, (0, 1)), lambda step: f"{name}[{step}] is {values[step]:g}, but it must be true or false.")
    return values == 1


def _distinct(column: Entries, name: str) -> tuple[Labels, Ints]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = column.astype(str)
    entries = _entries(column, name)
    labels, (positions,) = coded([entries.tolist() if isinstance(entries, np.ndarray) else entries])
    return labels, positions


def _coded(columns: dict[str, Entries], size: int | None, size_name: str) -> tuple[Labels, list[Ints]]:
    """The labels that some columns share, and each entry's position among them."""
    values = [_entries(column, name) for name, column in columns.items()]
    arrays = [column for column in values if isinstance(column, np.ndarray)]
    if len(arrays) == len(values) and min(column.min() for column in arrays) >= 0:
        needed = max(int(column.max()) for column in arrays) + 1
        if needed > MAX_STATES:
            raise ModelError(
                f"Whole numbers in {' and '.join(columns)} are positions, and {needed - 1:,} is beyond the limit of "
                f"{MAX_STATES:,}. Pass ids as strings."
            )
        return range(needed if size is None else whole(size_name, size, needed)), arrays
    if size is not None:
        raise ModelError(f"{size_name} is for whole numbers from 0, but {' and '.join(columns)} hold labels.")
    lists = [column.tolist() if isinstance(column, np.ndarray) else column for column in values]
    try:
        return coded(lists, first=np.unique(np.concatenate(arrays)).tolist() if len(arrays) == len(values) else ())
    except TypeError as error:
        raise ModelError(f"The labels in {' and '.join(columns)} must be hashable: {error}.") from None


def _entries(column: Entries, name: str) -> Ints | Labels:
    """An array if all entries are whole numbers, and otherwise a list of labels, in which a row is a tuple."""
    if getattr(column, "ndim", 0) == 1 and np.asarray(column).dtype.kind in "iu":
        return np.asarray(column, dtype=np.int64)
    entries = [_label(entry, name, step) for step, entry in enumerate(column)]
    return np.array(entries) if all(type(entry) is int and abs(entry) < 2**62 for entry in entries) else entries


def _label(entry: object, name: str, step: int) -> Hashable:
    entry = plain_label(entry)
    if isinstance(entry, tuple):
        return tuple(_label(part, name, step) for part in entry)
    if entry is None or (isinstance(entry, float) and not np.isfinite(entry)):
        raise ModelError(f"{name}[{step}] is {entry}. Leave out the steps with missing values.")
    return int(entry) if isinstance(entry, bool) or (isinstance(entry, float) and entry.is_integer()) else entry
