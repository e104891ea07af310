"""`estimate_mdp`: from arrays or a CSV file of observed steps to an `Estimate`."""

import os
from collections.abc import Hashable
from typing import Any

import numpy as np

from stablemix.arrays import Ints, as_floats
from stablemix.errors import ModelError
from stablemix.estimation.estimate import Estimate
from stablemix.estimation.tally import Tally
from stablemix.files.disk import naming
from stablemix.files.logs import Log, read_log
from stablemix.mdp import MAX_STATES, Labels, check_size
from stablemix.mdp.labels import coded, plain_label
from stablemix.parameters import whole


def estimate_mdp(
    states: Any,
    actions: Any = None,
    rewards: Any = None,
    next_states: Any = None,
    *,
    terminated: Any = None,
    n_states: int | None = None,
    n_actions: int | None = None,
    min_count: int = 1,
) -> Estimate:
    """Estimate a model from observed steps, given as four sequences or as the path of a CSV log.

    Args:
        states, actions, next_states: In sequences, whole numbers from 0 are positions, and anything else is a label.
        rewards: The reward of each step.
        terminated: True for a step that ends an episode. The task then restarts in that step, in the state of the
            next row, so the rows must be in order. A time limit is not a termination.
        n_states, n_actions: The sizes of the spaces, in case the highest positions never occur.
        min_count: The tries that a pair needs before a plan may use it.
    """
    if not isinstance(states, str | os.PathLike):
        log = _from_sequences(states, actions, rewards, next_states, terminated, n_states, n_actions)
        return _estimated(log, min_count)
    if any(each is not None for each in (actions, rewards, next_states, terminated, n_states, n_actions)):
        raise ModelError("A log file holds all its columns and labels, so min_count is the only option beside it.")
    with naming(states):
        return _estimated(read_log(states), min_count)


def _estimated(log: Log, min_count: int) -> Estimate:
    shape = len(log.states), len(log.actions)
    check_size(*shape)
    following = np.where(log.terminated, np.roll(log.state, -1), log.following)
    tally = Tally.of(shape, log.state * shape[1] + log.action, following, log.reward)
    return Estimate(tally, log.states, log.actions, min_count)


def _from_sequences(
    states: Any, actions: Any, rewards: Any, next_states: Any, terminated: Any, n_states: Any, n_actions: Any
) -> Log:
    columns = {"states": states, "actions": actions, "rewards": rewards, "next_states": next_states}
    _check_lengths(columns if terminated is None else columns | {"terminated": terminated})
    reward = as_floats(rewards, "rewards")
    ended = np.zeros(len(reward)) if terminated is None else as_floats(terminated, "terminated")
    for name, values, valid, rule in (
        ("rewards", reward, np.isfinite(reward), "finite"),
        ("terminated", ended, (ended == 0) | (ended == 1), "true or false"),
    ):
        if values.ndim != 1:
            raise ModelError(f"{name} must have one value for each step, but its shape is {values.shape}.")
        if not valid.all():
            raise ModelError(f"{name}[{valid.argmin()}] is {values[valid.argmin()]:g}, but it must be {rule}.")
    state_labels, (state, following) = _coded({"states": states, "next_states": next_states}, n_states, "n_states")
    action_labels, (action,) = _coded({"actions": actions}, n_actions, "n_actions")
    return Log(state_labels, action_labels, state, action, reward, following, ended == 1)


def _check_lengths(columns: dict[str, Any]) -> None:
    for name, column in columns.items():
        if isinstance(column, str) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            raise ModelError(f"{name} must be a sequence with an entry for each step, not {type(column).__name__}.")
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1 or not lengths["states"]:
        raise ModelError(f"The sequences must have one length, of 1 or more, but their lengths are {lengths}.")


def _coded(columns: dict[str, Any], size: int | None, size_name: str) -> tuple[Labels, list[Ints]]:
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


def _entries(column: Any, name: str) -> Ints | Labels:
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
