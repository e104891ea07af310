"""What the families share."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from stablemix.arrays import Floats
from stablemix.mdp import MDP


def from_outcomes(following: ArrayLike, probability: Floats | list, r: ArrayLike, **options: Any) -> MDP:
    """The model in which outcome k of (s, a) leads to `following[s, a, k]` with `probability[s, a, k]`.

    Both broadcast to (S, A, K), where `r` is (S, A). Outcomes that lead to the same state add up.
    """
    n_states, n_actions = np.shape(r)
    shape = np.broadcast_shapes((n_states, n_actions, 1), np.shape(following), np.shape(probability))
    entries = np.broadcast_to(probability, shape).ravel(), np.broadcast_to(following, shape).ravel()
    first = np.arange(n_states * n_actions + 1) * shape[2]
    return MDP(sp.csr_array((*entries, first), shape=(n_states * n_actions, n_states), dtype=float), r, **options)


def side_by_side(*columns: ArrayLike) -> np.ndarray:
    """Arrays and scalars, broadcast and stacked along a new last axis."""
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def binomial_table(most: int, p: float) -> Floats:
    """table[n, k] is the chance of k successes in n trials, by Pascal's rule."""
    table = np.zeros((most + 1, most + 1))
    table[0, 0] = 1
    for n in range(most):
        table[n + 1] = (1 - p) * table[n] + p * np.roll(table[n], 1)
    return table
