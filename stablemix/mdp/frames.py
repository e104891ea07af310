"""Bring a model's pandas objects into arrays, by their labels and never by their order."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from stablemix.arrays import (
    Floats,
    Ints,
    Labels,
    Numbers,
    aligned,
    by_next_state,
    check_same_states,
    is_pandas,
    label_positions,
    with_both_axes,
)
from stablemix.errors import ModelError
from stablemix.mdp.labels import as_labels, coded, name_pair

if TYPE_CHECKING:
    import pandas as pd


def pair_table(values: Numbers, name: str, states: Labels, actions: Labels, partial: bool = False) -> Numbers:
    """(S,) from a Series by state; (S, A) from a DataFrame of states by actions, or a Series by (state, action).

    Anything else stays as it is.
    """
    if not is_pandas(values):
        return values
    if values.ndim == 2 and values.shape[1] == 1 and len(actions) > 1 and values.columns[0] not in actions:
        values = values.iloc[:, 0]
    if values.ndim == 1 and values.index.nlevels > 1 and len(values) and values.index[0] not in states:
        if not values.index.is_unique:
            raise ModelError(f"{name} has {values.index[values.index.duplicated()][0]!r} more than once.")
        values = values.unstack(fill_value=0 if partial else None)
    axes = ("state", states), ("action", actions)
    return aligned(values, name, *axes[: values.ndim], partial=partial)


def labelled_rows(
    values: object, name: str, states: Iterable[object] | None, actions: Iterable[object] | None, layout: str | None
) -> tuple[Floats, Ints, Labels, Labels]:
    """One number per transition, from a square frame, a list or dict of them, or a frame by (state, action).

    It returns a table with a column for each state, the pair s*A + a of each of its rows, the states and the actions.
    Labels that are not given are those of the rows, as they first appear.
    """
    states, actions = as_labels(states, None, "states"), as_labels(actions, None, "actions")  # empty if not given
    if is_pandas(values):
        frame = _as_frame(values, name)
    else:
        layout = layout or "ass"
        frame = _joined(values, name, actions if layout == "ass" else states, layout)
    row_states, row_actions = _row_labels(frame, name, layout, actions)
    own_states, (row_s,) = coded([row_states])
    own_actions, (row_a,) = coded([row_actions])
    check_same_states(own_states, frame.columns.tolist(), name)
    states = as_labels(states or own_states, len(own_states), "states")
    actions = actions or as_labels(own_actions, None, "actions")
    s = label_positions(own_states, states, name, "state")[row_s]
    a = label_positions(own_actions, actions, name, "action")[row_a]
    pairs = s * len(actions) + a
    if (repeats := np.bincount(pairs)).max() > 1:
        raise ModelError(f"{name_pair(states, actions, repeats.argmax())}: {name} has {repeats.max()} rows for it.")
    return by_next_state(frame, states, name), pairs, states, actions


def _as_frame(values: pd.Series | pd.DataFrame, name: str) -> pd.DataFrame:
    if values.ndim == 2 and not values.empty:
        return with_both_axes(values)
    if values.index.nlevels == 1 or values.empty or not values.index.is_unique:
        raise ModelError(f"{name} must be a DataFrame with a column for each next state, but has shape {values.shape}.")
    return values.unstack(fill_value=0)


def _joined(frames: object, name: str, keys: Labels, layout: str) -> pd.DataFrame:
    """One frame with a level for the frames' keys. Next states that a frame lacks become NaN, which is refused."""
    if isinstance(frames, dict):
        keys, frames = list(frames), list(frames.values())
    if not isinstance(frames, list | tuple) or not all(is_pandas(frame) and frame.ndim == 2 for frame in frames):
        raise ModelError(f"Join the parts of {name} in one DataFrame, as with pd.concat, or make each a DataFrame.")
    if keys and len(keys) != len(frames):
        raise ModelError(f"{name} lists {len(frames)} frames, but there are {len(keys)} labels for them.")
    pandas = sys.modules["pandas"]
    frames = [with_both_axes(frame) if layout == "ass" else frame for frame in frames]
    rows = [(key, row) for key, frame in zip(keys or range(len(frames)), frames, strict=True) for row in frame.index]
    return pandas.concat(frames).set_axis(pandas.MultiIndex.from_tuples(rows))


def _row_labels(frame: pd.DataFrame, name: str, layout: str | None, actions: Labels) -> tuple[Labels, Labels]:
    """Each row's state and action."""
    rows = frame.index.tolist()
    if frame.index.nlevels == 1 or not rows or rows[0] in frame.columns.tolist():  # a chain
        return rows, [actions[0] if actions else 0] * len(rows)
    firsts, lasts = [row[0] for row in rows], [row[-1] for row in rows]
    # A state that is a tuple may take several levels.
    by_state = [row[0] if len(row) == 2 else row[:-1] for row in rows], lasts
    by_action = [row[1] if len(row) == 2 else row[1:] for row in rows], firsts
    if layout is not None:
        return by_action if layout == "ass" else by_state
    next_states = set(map(str, frame.columns))
    if set(map(str, by_action[0])) != next_states or frame.index.names[-1] == "action":
        return by_state
    if set(map(str, by_state[0])) != next_states or frame.index.names[0] == "action":
        return by_action
    raise ModelError(
        f'Either level of the index of {name} could be the state. Pass layout="sas" if the state comes first, '
        'or layout="ass" if the action does.'
    )
