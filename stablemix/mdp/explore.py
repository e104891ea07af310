"""Build a model's arrays by exploring a transition function."""

from array import array
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Sparse
from stablemix.errors import ModelError
from stablemix.mdp.size import check_size

Outcomes = Callable[[Any, Any], Iterable[tuple[float, Hashable, float]] | None]
Actions = Iterable[Hashable] | Callable[[Any], Iterable[Hashable]]


class Explored(NamedTuple):
    P: Sparse
    r: Floats
    mask: Bools
    states: list[Hashable]
    actions: list[Hashable]


def explore(outcomes: Outcomes, start: Hashable, actions: Actions, max_states: int) -> Explored:
    """Visit every state that `start` can reach, breadth first."""
    fixed = [] if callable(actions) else list(actions)
    action_index = {action: a for a, action in enumerate(fixed)}
    states: list[Hashable] = [start]
    state_index = {_hashable(start, "start"): 0}
    places, numbers = array("q"), array("d")  # (s, a, t) and (probability, reward) of each outcome
    for s, state in enumerate(states):
        for action in dict.fromkeys(actions(state) if callable(actions) else fixed):
            a = action_index.setdefault(action, len(action_index))
            for outcome in outcomes(state, action) or ():
                probability, following, reward = _checked(outcome, state, action)
                t = state_index.setdefault(following, len(states)) if probability else s
                if t == len(states):
                    states.append(following)
                places.extend((s, a, t))
                numbers.extend((probability, reward if probability else 0))
        if len(states) > max_states:
            raise ModelError(
                f"More than max_states={max_states:,} states can be reached; the latest is {states[-1]!r}. "
                "Cap whatever grows without bound, or raise max_states."
            )
        check_size(len(states), len(action_index), len(numbers) // 2)
    return _assembled(np.reshape(places, (-1, 3)), np.reshape(numbers, (-1, 2)), states, list(action_index))


def _hashable(state: Any, name: str) -> Hashable:
    try:
        hash(state)
    except TypeError as error:
        raise ModelError(f"{name} is {state!r}, but states must be hashable: use a tuple.") from error
    return state


def _checked(outcome: Any, state: Hashable, action: Hashable) -> tuple[float, Hashable, float]:
    try:
        probability, following, reward = outcome
        hash(following)
        if probability >= -1e-15:
            return max(float(probability), 0.0), following, float(reward)
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"State {state!r}, action {action!r}: an outcome must be (probability, hashable next state, reward), "
        f"with a probability of 0 or more, but one is {outcome!r}."
    )


def _assembled(places: Any, numbers: Any, states: list[Hashable], actions: list[Hashable]) -> Explored:
    shape, n_pairs = (len(states), len(actions)), len(states) * len(actions)
    pair, (probability, reward) = places[:, 0] * len(actions) + places[:, 1], numbers.T
    P = sp.csr_array((probability, (pair, places[:, 2])), shape=(n_pairs, len(states)))
    mass = np.bincount(pair, probability, n_pairs)
    r = np.bincount(pair, probability * reward, n_pairs) / np.where(mass > 0, mass, 1)
    return Explored(P, r.reshape(shape), np.bincount(pair, minlength=n_pairs).reshape(shape) > 0, states, actions)
