"""Bring a list of the available state-action pairs into a model's arrays."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from stablemix.arrays import (
    MAX_PAIRS,
    Bools,
    Floats,
    Ints,
    Labels,
    Numbers,
    Sparse,
    as_floats,
    as_sparse,
    check_size,
    is_pandas,
)
from stablemix.errors import ModelError
from stablemix.mdp.labels import LabelIndex, as_labels, coded
from stablemix.mdp.layouts import mean_over_transitions, scattered_rows


def from_listed_pairs(
    state_indices: ArrayLike,
    action_indices: ArrayLike | None,
    P: Numbers,
    r: Numbers | None,
    actions: Iterable[object] | None,
) -> tuple[Sparse, Floats, Bools, Labels]:
    """P, r, mask and actions, from the arguments of `MDP.from_pairs`."""
    if isinstance(P, sp.sparray | sp.spmatrix):
        check_size(P.shape[-1], 1, max(P.shape[0], P.nnz))
    rows = as_sparse(P, "P")
    n_rows, n_states = rows.shape
    check_size(n_states, min(n_rows, 1))
    s = _positions(state_indices, "state_indices", n_rows, n_states)
    a, labels = _actions(_rank_in_state(s) if action_indices is None else action_indices, actions, n_rows)
    check_size(n_states, len(labels))
    pairs, shape = s * len(labels) + a, (n_states, len(labels))
    mask = np.zeros(shape, dtype=bool)
    mask.flat[pairs] = True
    if mask.sum() < n_rows:
        first, second = np.flatnonzero(pairs == np.bincount(pairs).argmax())[:2]
        raise ModelError(f"Rows {first} and {second} are both for state {s[first]} and action {labels[a[first]]!r}.")
    transitions = scattered_rows(rows, pairs, mask.size)
    return transitions, _rewards(r, transitions, pairs).reshape(shape), mask, labels


def _positions(indices: ArrayLike, name: str, n_rows: int, count: int) -> Ints:
    values = as_floats(indices.to_numpy() if is_pandas(indices) else indices, name)
    if values.shape != (n_rows,):
        raise ModelError(f"{name} must have an entry for each of the {n_rows} rows of P, but has shape {values.shape}.")
    bad = np.flatnonzero(~((values >= 0) & (values < count) & (values == np.floor(values))))
    if len(bad):
        hint = " If they count from 1, subtract 1." if values.min() == 1 else ""
        raise ModelError(f"{name}[{bad[0]}] is {values[bad[0]]:g}, not a position from 0 to {count - 1:,}.{hint}")
    return values.astype(int)


def _rank_in_state(s: Ints) -> Ints:
    """0 for each state's first row, 1 for its second, and so on."""
    order = np.argsort(s, kind="stable")
    rank = np.empty(len(s), dtype=int)
    rank[order] = np.arange(len(s)) - np.searchsorted(s[order], s[order])
    return rank


def _actions(indices: ArrayLike, actions: Iterable[object] | None, n_rows: int) -> tuple[Ints, Labels]:
    entries = np.asarray(indices, dtype=object if isinstance(indices, list | tuple) else None)
    labels = None if actions is None else as_labels(actions, None, "actions")
    if entries.shape == (n_rows,) and isinstance(entries[0], str):
        names, (entries,) = coded([entries.tolist()])
        if labels is None:
            return entries, names
        entries = np.array(list(map(LabelIndex(labels, "action").position, names)))[entries]
    a = _positions(entries, "action_indices", n_rows, MAX_PAIRS if labels is None else len(labels))
    return a, range(a.max() + 1) if labels is None else labels


def _rewards(r: Numbers | None, P: Sparse, pairs: Ints) -> Floats:
    rewards = np.zeros(P.shape[0])
    if r is None:
        return rewards
    given = r if isinstance(r, sp.sparray | sp.spmatrix) else as_floats(r, "r")
    if given.shape in ((len(pairs),), (len(pairs), 1)):
        rewards[pairs] = as_floats(given, "r").ravel()
        return rewards
    if given.shape != (len(pairs), P.shape[1]):
        raise ModelError(f"r must have a reward for each of the {len(pairs)} rows of P, but has shape {given.shape}.")
    return mean_over_transitions(scattered_rows(as_sparse(given, "r"), pairs, P.shape[0]), P)
