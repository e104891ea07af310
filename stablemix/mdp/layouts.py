"""Bring transitions and rewards from the layouts that people use into rows of state-action pairs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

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
    from_percent,
    holds_labels,
    is_pandas,
    row_of_entries,
)
from stablemix.errors import ModelError
from stablemix.mdp.frames import labelled_rows, pair_table
from stablemix.mdp.labels import LabelIndex, as_labels, coded, name_pair
from stablemix.mdp.outcomes import expected_rewards

SUGGEST_ASS = 'If it holds one (S, S) matrix per action, pass layout="ass".'


def transitions(
    values: Numbers,
    name: str,
    mask: Numbers | None,
    states: Iterable[object] | None,
    actions: Iterable[object] | None,
    layout: str | None,
) -> tuple[Sparse, Bools, Labels, Labels]:
    """The (S*A, S) rows of the probabilities "P" or the rates "Q", the pairs that are allowed, the states and actions.

    A pair is allowed unless `mask` bars it, or a frame has no row for it.
    """
    if layout not in (None, "sas", "ass"):
        raise ModelError(f'layout must be "sas" or "ass", not {layout!r}.')
    if holds_labels(values):
        table, pairs, states, actions = labelled_rows(values, name, states, actions, layout)
        listed = np.zeros((len(states), len(actions)), dtype=bool)
        listed.flat[pairs] = True
        rows = scattered_rows(as_sparse(from_percent(table) if name == "P" else table, name), pairs, listed.size)
        return rows, listed & _as_mask(mask, states, actions), states, actions
    rows = _pair_rows(values, layout, name, described=any(given is not None for given in (mask, states, actions)))
    states = as_labels(states, rows.shape[1], "states")
    actions = as_labels(actions, rows.shape[0] // len(states), "actions")
    return rows, _as_mask(mask, states, actions), states, actions


def _as_mask(mask: Numbers | None, states: Labels, actions: Labels) -> Bools:
    shape = len(states), len(actions)
    if mask is None:
        return np.ones(shape, dtype=bool)
    values = as_floats(pair_table(mask, "mask", states, actions), "mask")
    if values.shape != shape:
        raise ModelError(f"mask must have shape (S, A) = {shape}, but has {values.shape}.")
    odd = np.argwhere((values != 0) & (values != 1))
    if len(odd):
        raise ModelError(f"mask must be true or false, but mask{odd[0].tolist()} is {values[tuple(odd[0])]:g}.")
    return values == 1


def _pair_rows(values: Any, layout: str | None, name: str, described: bool) -> Sparse:
    """One number per transition, as a sparse (S*A, S) matrix whose row s*A + a is the pair (s, a).

    A cube with S = A fits both layouts. If none is stated it is (S, A, S) only in a model that is `described` by a
    mask or by labels, or where that makes no difference.
    """
    _refuse_mappings(values, name)
    if layout is None:
        _refuse_square_matrices(values, name)
    values = _stacked(values, layout, name) if _holds_sparse(values) else _as_array(values, name)
    n_states, n_actions = _sizes(values.shape, layout, name)
    check_size(n_states, n_actions, values.nnz if sp.issparse(values) else int(np.count_nonzero(values)))
    rows = as_sparse(values.reshape((n_states * n_actions, n_states)), name)
    by_action = np.arange(n_states * n_actions).reshape(n_actions, n_states).T.ravel()
    is_cube = values.shape == (n_states,) * 3
    if is_cube and layout is None and not described and (rows != rows[by_action]).nnz:
        raise ModelError(
            f'{name} has shape {values.shape}, which fits both layouts. Pass layout="sas" if it is indexed '
            f'[state, action, next state], or layout="ass" if [action, state, next state], as in pymdptoolbox. '
            f'If it is [state, next state, action], pass {name}.transpose(0, 2, 1) with layout="sas".'
        )
    return rows[by_action] if layout == "ass" else rows


def scattered_rows(rows: Sparse, pairs: Ints, n_pairs: int) -> Sparse:
    """(S*A, S), with row i in row `pairs[i]` and the other pairs empty."""
    return sp.csr_array((rows.data, (pairs[row_of_entries(rows)], rows.indices)), shape=(n_pairs, rows.shape[1]))


def _refuse_mappings(values: object, name: str) -> None:
    """Dicts, and the nested lists of outcomes that Gymnasium's toy-text tasks call P."""
    first, depth = values, 0
    while isinstance(first, Mapping | list | tuple) and len(first) and depth < 4:
        first = next(iter(first.values())) if isinstance(first, Mapping) else first[0]
        depth += 1
    if depth == 4:
        raise ModelError(
            f"{name} looks like the P of a Gymnasium environment, with a list of outcomes for each state and action. "
            "Use MDP.from_env(env). Without the environment, use MDP.from_function(lambda s, a: [outcome[:3] for "
            "outcome in P[s][a]], start, actions), and .continuing(end_states) if episodes end."
        )
    if isinstance(values, Mapping) and not sp.issparse(values):
        raise ModelError(
            f'{name} is a dict. If it has a matrix for each action, pass list({name}.values()) with layout="ass" and '
            f"actions=list({name}). If it has the next states of each state, use MDP.from_function."
        )


def _is_list(values: object) -> TypeGuard[Sequence]:
    is_object_vector = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    return isinstance(values, list | tuple) or is_object_vector


def _as_array(values: Numbers, name: str) -> Floats | Sparse:
    """Floats, unless it is sparse already."""
    return values if sp.issparse(values) else as_floats(list(values) if _is_list(values) else values, name)


def _holds_sparse(values: object) -> TypeGuard[Sequence]:
    return _is_list(values) and any(map(sp.issparse, values))


def _refuse_square_matrices(values: object, name: str) -> None:
    """With S = A both layouts fit, and separate matrices more often belong to the actions than to the states."""
    blocks = values if _is_list(values) else ()
    if (n := len(blocks)) > 1 and all(getattr(block, "shape", None) == (n, n) for block in blocks):
        raise ModelError(
            f"{name} lists {n} matrices of shape {(n, n)}, which fits both layouts. {SUGGEST_ASS} "
            'If it holds one (A, S) matrix per state, pass layout="sas".'
        )


def _stacked(matrices: Sequence[Numbers], layout: str | None, name: str) -> Sparse:
    blocks: list[Sparse] = [_as_array(block, name) for block in matrices]
    shapes = sorted({block.shape for block in blocks})
    if len(shapes) > 1 or len(shapes[0]) != 2:
        raise ModelError(f"The matrices in {name} must all have one shape, but they have {shapes}.")
    entries = sum(block.nnz for block in blocks if sp.issparse(block))
    check_size(*_sizes((len(blocks), *shapes[0]), layout, name), entries)
    return sp.vstack([as_sparse(block, name) for block in blocks], format="csr")


def _sizes(shape: tuple[int, ...], layout: str | None, name: str) -> tuple[int, int]:
    """(S, A), read from a shape."""
    if len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
        return shape[1], shape[0] // shape[1]
    if len(shape) == 3:
        n_states, n_actions = shape[:2] if layout != "ass" else (shape[1], shape[0])
        if n_states == shape[2]:
            return n_states, n_actions
    expected = "(S, A, S) or (S*A, S)" if layout != "ass" else "(A, S, S)"
    raise ModelError(f"{name} must have shape {expected}, but has {shape}.{_likely_layout(shape, name)}")


def _likely_layout(shape: tuple[int, ...], name: str) -> str:
    if len(shape) == 2:
        return " If it has one row for each available state-action pair, use MDP.from_pairs."
    if len(shape) != 3:
        return ""
    if shape[1] == shape[2]:
        return f" {SUGGEST_ASS}"
    if shape[0] == shape[1]:
        return f" It looks like (S, S, A), as in MATLAB's toolbox: pass np.transpose({name}, (0, 2, 1)) and no layout."
    return ' It looks like (S, A, S): pass layout="sas".' if shape[0] == shape[2] else ""


def pair_rewards(r: Any, P: Sparse, states: Labels, actions: Labels, layout: str | None, described: bool) -> Floats:
    """r(s, a) from a reward per pair, per state, or per transition: r(s, a) = Σₜ P(t|s,a) r(s, a, t)."""
    n_states, shape = len(states), (len(states), len(actions))
    if r is None:
        return np.zeros(shape)
    if is_pandas(r) and (r.shape[1:] != (n_states,) or r.shape == shape):
        r, layout = pair_table(r, "r", states, actions), None
    if holds_labels(r):
        table, pairs, _, _ = labelled_rows(r, "r", states, actions, layout)
        lacking = np.setdiff1d(np.flatnonzero(np.diff(P.indptr)), pairs)
        if len(lacking):
            raise ModelError(f"{name_pair(states, actions, lacking[0])}: r has no row for it.")
        return mean_over_transitions(scattered_rows(as_sparse(table, "r"), pairs, P.shape[0]), P)
    if not _holds_sparse(r):
        values = _as_array(r, "r")
        if layout == "ass" and values.shape == shape[::-1] and _is_by_action(r, values):
            return values.T.copy()
        if values.shape in (shape, (n_states,), (n_states, 1)):
            return np.broadcast_to(as_floats(values, "r").reshape(n_states, -1), shape).copy()
        if values.ndim != 3 and values.shape != P.shape:
            hint = " Its transpose would fit." if values.shape == shape[::-1] else ""
            if hint and layout != "ass":
                hint += ' If P is ordered by action, pass layout="ass" too.'
            raise ModelError(f"r must have shape (S, A) = {shape}, (S,), or P's shape, but has {values.shape}.{hint}")
    return mean_over_transitions(_pair_rows(r, layout, "r", described), P)


def _is_by_action(r: object, values: Floats) -> bool:
    """Whether rewards of shape (A, S) are a vector for each action, as pymdptoolbox keeps them in a tuple.

    With S = A the shape cannot tell, so the container must: a table is a 2-D array or a list of lists.
    """
    if not _is_list(r):
        return False
    if values.shape[0] != values.shape[1]:
        return True
    if isinstance(r, list) and all(isinstance(row, list | tuple) for row in r):
        return False
    if not isinstance(r, list) and not any(isinstance(row, tuple) for row in r):
        return True
    if not np.array_equal(values, values.T, equal_nan=True):
        raise ModelError(
            f"r holds {len(values)} vectors of {len(values)} rewards, which could belong to the states or to the "
            "actions. Pass np.array(r) if each belongs to a state, or np.array(r).T if each belongs to an action."
        )
    return False


def mean_over_transitions(rewards: Sparse, P: Sparse) -> Floats:
    """(S, A), from rewards in P's shape."""
    if rewards.shape != P.shape:
        raise ModelError("r has a reward per transition, but not for the same states and actions as P.")
    rows = row_of_entries(P)
    r = expected_rewards(rows, P.data, rewards[rows, P.indices] if P.nnz else np.zeros(0), P.shape[0])
    barred = row_of_entries(rewards)[np.isneginf(rewards.data)]
    r[barred[np.diff(P.indptr)[barred] == 0]] = -np.inf
    return r.reshape(P.shape[1], -1)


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
    return transitions, _listed_rewards(r, transitions, pairs).reshape(shape), mask, labels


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


def _listed_rewards(r: Numbers | None, P: Sparse, pairs: Ints) -> Floats:
    rewards = np.zeros(P.shape[0])
    if r is None:
        return rewards
    given = _as_array(r, "r")
    if given.shape in ((len(pairs),), (len(pairs), 1)):
        rewards[pairs] = as_floats(given, "r").ravel()
        return rewards
    if given.shape != (len(pairs), P.shape[1]):
        raise ModelError(f"r must have a reward for each of the {len(pairs)} rows of P, but has shape {given.shape}.")
    return mean_over_transitions(scattered_rows(as_sparse(given, "r"), pairs, P.shape[0]), P)
