"""Bring transitions and rewards from the layouts that people use into rows of state-action pairs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Sparse, as_floats, as_sparse, check_size, row_of_entries
from stablemix.errors import ModelError
from stablemix.mdp.outcomes import expected_rewards

SUGGEST_ASS = 'If it holds one (S, S) matrix per action, pass layout="ass".'


def pair_rows(values: Any, layout: str | None, name: str) -> Sparse:
    """One number per transition, as a sparse (S*A, S) matrix whose row s*A + a is the pair (s, a)."""
    if layout not in (None, "sas", "ass"):
        raise ModelError(f'layout must be "sas" or "ass", not {layout!r}.')
    if layout is None:
        _refuse_square_matrices(values, name)
    if _holds_sparse(values):
        values = _stacked(values, layout, name)
    elif _is_list(values):
        values = list(values)
    if not sp.issparse(values):
        values = as_floats(values, name)
    n_states, n_actions = _sizes(values.shape, layout, name)
    check_size(n_states, n_actions, values.nnz if sp.issparse(values) else int(np.count_nonzero(values)))
    rows = as_sparse(values.reshape((n_states * n_actions, n_states)), name)
    if layout == "ass":
        rows = rows[np.arange(n_states * n_actions).reshape(n_actions, n_states).T.ravel()]
    return rows


def _is_list(values: object) -> bool:
    is_object_vector = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    return isinstance(values, list | tuple) or is_object_vector


def _holds_sparse(values: Any) -> bool:
    return _is_list(values) and any(map(sp.issparse, values))


def _refuse_square_matrices(values: Any, name: str) -> None:
    """With S = A both layouts fit, and separate matrices more often belong to the actions than to the states."""
    n = len(values) if _is_list(values) else 0
    if n > 1 and all(getattr(block, "shape", None) == (n, n) for block in values):
        raise ModelError(
            f"{name} lists {n} matrices of shape {(n, n)}, which fits both layouts. {SUGGEST_ASS} "
            'If it holds one (A, S) matrix per state, pass layout="sas".'
        )


def _stacked(matrices: Any, layout: str | None, name: str) -> Sparse:
    blocks: list[Sparse] = [block if sp.issparse(block) else as_floats(block, name) for block in matrices]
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
    hint = f" {SUGGEST_ASS}" if layout != "ass" and len(shape) == 3 and shape[1] == shape[2] else ""
    raise ModelError(f"{name} must have shape {expected}, but has {shape}.{hint}")


def pair_rewards(r: Any, P: Sparse, layout: str | None) -> Floats:
    """r(s, a) from a reward per pair, per state, or per transition: r(s, a) = Σₜ P(t|s,a) r(s, a, t)."""
    n_states = P.shape[1]
    shape = n_states, P.shape[0] // n_states
    if r is None:
        return np.zeros(shape)
    if not _holds_sparse(r):
        values = r if sp.issparse(r) else as_floats(r, "r")
        if values.shape in (shape, (n_states,), (n_states, 1)):
            return np.broadcast_to(as_floats(values, "r").reshape(n_states, -1), shape).copy()
        if values.ndim != 3 and values.shape != P.shape:
            hint = " Its transpose would fit." if values.shape == shape[::-1] else ""
            if hint and layout != "ass":
                hint += ' If P is ordered by action, pass layout="ass" too.'
            raise ModelError(f"r must have shape (S, A) = {shape}, (S,), or P's shape, but has {values.shape}.{hint}")
    return _mean_over_transitions(pair_rows(r, layout, "r"), P).reshape(shape)


def _mean_over_transitions(rewards: Sparse, P: Sparse) -> Floats:
    if rewards.shape != P.shape:
        raise ModelError("r has a reward per transition, but not for the same states and actions as P.")
    rows = row_of_entries(P)
    r = expected_rewards(rows, P.data, rewards[rows, P.indices] if P.nnz else np.zeros(0), P.shape[0])
    barred = row_of_entries(rewards)[np.isneginf(rewards.data)]
    r[barred[np.diff(P.indptr)[barred] == 0]] = -np.inf
    return r
