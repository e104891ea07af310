"""Bring transitions and rewards from the layouts that people use into rows of state-action pairs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Sparse, as_floats, as_sparse, row_of_entries
from stablemix.errors import ModelError
from stablemix.mdp.size import check_size

SUGGEST_ASS = 'If P holds one (S, S) matrix per action, pass layout="ass".'


def pair_rows(values: Any, layout: str, name: str) -> Sparse:
    """One number per transition, as a sparse (S*A, S) matrix whose row s*A + a is the pair (s, a)."""
    if layout not in ("sas", "ass"):
        raise ModelError(f'layout must be "sas" or "ass", not {layout!r}.')
    values = _stacked(values, layout, name) if _holds_sparse(values) else values
    if not sp.issparse(values):
        values = as_floats(values, name)
    n_states, n_actions = _sizes(values.shape, layout, name)
    check_size(n_states, n_actions, values.nnz if sp.issparse(values) else int(np.count_nonzero(values)))
    rows = as_sparse(values.reshape((n_states * n_actions, n_states)), name)
    if layout == "ass":
        rows = rows[np.arange(n_states * n_actions).reshape(n_actions, n_states).T.ravel()]
    return rows


def _holds_sparse(values: Any) -> bool:
    listed = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object)
    return listed and any(map(sp.issparse, values))


def _stacked(matrices: Any, layout: str, name: str) -> Sparse:
    blocks = [block if sp.issparse(block) else as_floats(block, name) for block in matrices]
    shapes = sorted({block.shape for block in blocks})
    if len(shapes) > 1 or len(shapes[0]) != 2:
        raise ModelError(f"The matrices in {name} must all have one shape, but they have {shapes}.")
    check_size(*_sizes((len(blocks), *shapes[0]), layout, name))
    return sp.vstack([as_sparse(block, name) for block in blocks], format="csr")


def _sizes(shape: tuple[int, ...], layout: str, name: str) -> tuple[int, int]:
    """(S, A), read from a shape."""
    if len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
        return shape[1], shape[0] // shape[1]
    if len(shape) == 3:
        n_states, n_actions = shape[:2] if layout == "sas" else (shape[1], shape[0])
        if n_states == shape[2]:
            return n_states, n_actions
    expected = "(S, A, S) or (S*A, S)" if layout == "sas" else "(A, S, S)"
    hint = f" {SUGGEST_ASS}" if layout == "sas" and len(shape) == 3 and shape[1] == shape[2] else ""
    raise ModelError(f"{name} must have shape {expected}, but has {shape}.{hint}")


def pair_rewards(r: Any, P: Sparse, layout: str) -> Floats:
    """r(s, a) from a reward per pair, per state, or per transition: r(s, a) = Σₜ P(t|s,a) r(s, a, t)."""
    n_states, n_actions = P.shape[1], P.shape[0] // P.shape[1]
    if r is None:
        return np.zeros((n_states, n_actions))
    if not _holds_sparse(r):
        r = r if sp.issparse(r) else as_floats(r, "r")
        if r.shape in ((n_states, n_actions), (n_states,), (n_states, 1)):
            return np.broadcast_to(as_floats(r, "r").reshape(n_states, -1), (n_states, n_actions)).copy()
        if r.ndim != 3 and r.shape != P.shape:
            hint = " Its transpose would fit." if r.shape == (n_actions, n_states) else ""
            raise ModelError(
                f"r must have shape (S, A) = {(n_states, n_actions)}, (S,), or P's shape, but has {r.shape}.{hint}"
            )
    per_transition = pair_rows(r, layout, "r")
    if per_transition.shape != P.shape:
        raise ModelError("r has a reward per transition, but not for the same states and actions as P.")
    rows = row_of_entries(P)
    with np.errstate(invalid="ignore"):  # bad probabilities are named later
        earned = np.bincount(rows, P.data * per_transition[rows, P.indices], P.shape[0]) if P.nnz else 0
        mass = np.bincount(rows, P.data, P.shape[0])
        reward = earned / np.where(mass > 0, mass, 1)
    barred = row_of_entries(per_transition)[np.isneginf(per_transition.data)]
    reward[barred[mass[barred] == 0]] = -np.inf
    return reward.reshape(n_states, n_actions)
