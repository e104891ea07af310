"""Read the outcome lists of Gymnasium's toy-text tasks: P[s][a] = [(probability, next state, reward, ends), ...]."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, as_law
from stablemix.errors import ModelError
from stablemix.mdp import MDP, check_size


def holds_outcome_lists(P: Any) -> bool:
    """Whether P is nested like toy-text's, in dicts or lists, rather than an array of probabilities."""
    if isinstance(P, Mapping):
        return True
    try:
        return isinstance(P, list | tuple) and (isinstance(P[0], Mapping) or isinstance(P[0][0][0], list | tuple))
    except (TypeError, LookupError, NotImplementedError):
        return False


def read_outcome_lists(P: Any, initial: Any, states: range, actions: range, pay: Callable[[Floats], Floats]) -> MDP:
    """The continuing task in which an outcome that ends the episode leads to `initial` instead.

    `pay` maps the outcomes' rewards before they are averaged, since the mean of f(r) is not f of the mean.
    """
    check_size(len(states), len(actions))
    pair, probability, following, reward, ends = np.array(_flattened(P, states, actions)).reshape(-1, 5).T
    pair, following, ends = pair.astype(int), following.astype(int), ends.astype(bool)
    shape = (len(states) * len(actions), len(states))
    moves = sp.csr_array((probability[~ends], (pair[~ends], following[~ends])), shape=shape)
    if ends.any():
        if initial is None:
            raise ModelError("Episodes end in P, but the environment has no initial_state_distrib to restart from.")
        restart = as_law(initial, len(states), "initial_state_distrib")
        ending = np.bincount(pair[ends], probability[ends], shape[0])
        check_size(len(states), len(actions), int(np.count_nonzero(ending)) * int(np.count_nonzero(restart)))
        moves = moves + sp.csr_array(ending[:, None]) @ sp.csr_array(restart[None])
    mass = np.bincount(pair, probability, shape[0])
    r = np.bincount(pair, probability * pay(reward), shape[0]) / np.where(mass > 0, mass, 1)
    r = r.reshape(len(states), len(actions))
    return MDP(moves, r, initial=initial, states=states, actions=actions, reachable_only=initial is not None)


def _flattened(P: Any, states: range, actions: range) -> list[tuple[float, ...]]:
    """(pair, probability, next position, reward, ends) for each outcome that can happen."""
    rows: list[tuple[float, ...]] = []
    for s, state in enumerate(states):
        for a, action in enumerate(actions):
            try:
                by_action = P[state if isinstance(P, Mapping) else s]
                for probability, following, reward, ends in by_action[action if isinstance(by_action, Mapping) else a]:
                    if not probability >= -1e-15:
                        raise ValueError(f"a probability is {probability}")
                    if probability > 0:
                        t = states.index(int(following))
                        rows.append((s * len(actions) + a, float(probability), t, float(reward), bool(ends)))
            except (TypeError, ValueError, LookupError) as error:
                raise ModelError(
                    f"P[{state}][{action}] must list (probability, next observation, reward, terminated): {error!r}."
                ) from error
    return rows
