"""Gauss-Seidel Bellman sweeps between two steps of policy iteration. This module imports numba.

One improvement carries good news one step upstream. These sweeps carry it across the model, and solve the states
that lie on no cycle outright. They start from a policy's own values and only ever raise them, so the actions that
they end with are an improvement in Howard's sense.
"""

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains.compiling import compiled
from stablemix.chains.structure import Blocks, unsigned
from stablemix.chains.sweeps import sweep_order

MOST_SWEEPS = 30  # of one block: about the cost of evaluating a policy


def looked_ahead(
    P: Sparse, found: Blocks, chain: Sparse, reward: Floats, values: Floats, noise: Floats, actions: Ints
) -> Ints:
    """The actions after raising `values` towards v = maxₐ (reward + P v).

    Args:
        P: The model's transitions.
        found: The blocks of the graph of all actions.
        chain: The present policy's chain, which suggests the order of the states.
        reward: (S, A), and −inf for an action that may not be taken.
        values: The present policy's values.
        noise: The largest rise in each state that rounding can explain.
        actions: The actions to keep where nothing is better.
    """
    order, starts = sweep_order(chain, found)
    return _sweep(*unsigned(P), order, starts, reward, values.copy(), noise, actions.astype(np.int64))


@compiled(error_model="numpy")
def _sweep(
    indptr: Ints,
    indices: Ints,
    chances: Floats,
    order: Ints,
    starts: Ints,
    reward: Floats,
    values: Floats,
    noise: Floats,
    actions: Ints,
) -> Ints:
    n_actions = reward.shape[1]
    for block in range(len(starts) - 1):
        members = order[starts[block] : starts[block + 1]]
        for sweep in range(MOST_SWEEPS):
            raised = False
            for i in range(len(members)):
                s = members[len(members) - 1 - i if sweep % 2 else i]
                best, best_rise, kept_rise = actions[s], 0.0, 0.0
                margin = noise[s] + 1e-13 * abs(values[s])
                for a in range(n_actions):
                    if reward[s, a] == -np.inf:
                        continue
                    surplus, moving = reward[s, a], 0.0
                    for k in range(indptr[s * n_actions + a], indptr[s * n_actions + a + 1]):
                        surplus += chances[k] * (values[indices[k]] - values[s])
                        moving += chances[k] if indices[k] != s else 0.0
                    if surplus > margin:
                        rise = surplus / moving if moving > 0 else surplus  # a self-loop is summed at once
                        if a == actions[s]:
                            kept_rise = rise
                        if rise > best_rise:
                            best, best_rise = a, rise
                if best_rise > kept_rise + margin:
                    actions[s], kept_rise = best, best_rise
                if kept_rise > 0:
                    values[s] += kept_rise
                    raised = True
            if not raised or len(members) == 1:
                break
    return actions
