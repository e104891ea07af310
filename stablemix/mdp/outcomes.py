"""A model's arrays from lists of outcomes, which may be found by exploring a transition function."""

from array import array
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import ROUNDED_ZERO, Bools, Floats, Ints, Sparse, check_size
from stablemix.errors import ModelError

# The users' functions take labels of their own types, which only Any admits.
Outcome: TypeAlias = tuple[float, Hashable, float]
Outcomes: TypeAlias = Callable[[Any, Any], Iterable[Outcome] | None]
Actions: TypeAlias = Iterable[Hashable] | Callable[[Any], Iterable[Hashable]]


def summed_outcomes(
    pair: Ints, following: Ints, probability: Floats, reward: Floats, shape: tuple[int, int]
) -> tuple[Sparse, Floats, Bools]:
    """P, r and mask, from one entry for each outcome of a pair s*A + a. Repeated outcomes add up.

    A pair is available unless it has no outcome, or its reward is -inf.
    """
    n_pairs = shape[0] * shape[1]
    P = sp.csr_array((probability, (pair, following)), shape=(n_pairs, shape[0]))
    r = expected_rewards(pair, probability, reward, n_pairs)
    mask = (np.bincount(pair, minlength=n_pairs) > 0) & ~np.isneginf(r)
    return P, r.reshape(shape), mask.reshape(shape)


def expected_rewards(pair: Ints, probability: Floats, reward: Floats, n_pairs: int) -> Floats:
    """Each pair's mean reward, free of rounding where all its outcomes pay the same.

    Impossible outcomes do not count, except that -inf marks a pair that has no others as unavailable.
    """
    r = np.zeros(n_pairs)
    r[pair[np.isneginf(reward)]] = -np.inf
    possible = probability > 0
    pair, probability, reward = pair[possible], probability[possible], reward[possible]
    r[pair] = reward
    varied = pair[r[pair] != reward]
    with np.errstate(invalid="ignore", over="ignore"):  # the model's checks name whatever is not finite
        earned, mass = np.bincount(pair, probability * reward, n_pairs), np.bincount(pair, probability, n_pairs)
        r[varied] = earned[varied] / mass[varied]
    return r


def with_restarts(moves: Sparse, ending: Floats, restart: Floats) -> Sparse:
    """P(t|s,a) = moves(t|s,a) + ending(s,a) restart(t): a step that ends the episode leads to a new start.

    `moves` is (S*A, S) and holds the outcomes that go on. `ending` is each pair's probability of the others.
    """
    n_pairs, n_states = moves.shape
    check_size(n_states, n_pairs // n_states, int(np.count_nonzero(ending)) * int(np.count_nonzero(restart)))
    return moves + sp.csr_array(ending[:, None]) @ sp.csr_array(restart[None])


def explore(
    outcomes: Outcomes, start: Hashable, actions: Actions, max_states: int
) -> tuple[Sparse, Floats, Bools, list[Hashable], list[Hashable]]:
    """P, r, mask, states and actions, by visiting every state that `start` can reach, breadth first."""
    # An Enum class is both callable and iterable, and is meant as a list.
    fixed = _distinct(actions) if isinstance(actions, Iterable) else []
    action_index = {action: a for a, action in enumerate(fixed)}
    states = _distinct([start])
    state_index = {start: 0}
    places, numbers = array("q"), array("d")  # (s, a, t) and (probability, reward) of each outcome
    for s, state in enumerate(states):
        outcomes_before = len(places)
        for action in fixed if isinstance(actions, Iterable) else _distinct(actions(state)):
            a = action_index.setdefault(action, len(action_index))
            listed = outcomes(state, action)
            for outcome in () if listed is None else listed:
                probability, following, reward = _checked(outcome, state, action)
                t = state_index.setdefault(following, len(states)) if probability else s
                if t == len(states):
                    states.append(following)
                    _check_count(states, max_states)
                places.extend((s, a, t))
                numbers.extend((probability, reward))
        if len(places) == outcomes_before:
            raise ModelError(
                f"State {state!r} has no available action. If the task ends there, let an action stay in it, "
                "and name it in mdp.continuing([...]) to restart from it."
            )
        check_size(len(states), len(action_index), len(numbers) // 2)
    state_of, action_of, next_state = np.reshape(places, (-1, 3)).T
    probabilities, rewards = np.reshape(numbers, (-1, 2)).T
    shape = len(states), len(action_index)
    P, r, mask = summed_outcomes(state_of * shape[1] + action_of, next_state, probabilities, rewards, shape)
    return P, r, mask, states, list(action_index)


def _distinct(labels: Iterable[Hashable]) -> list[Hashable]:
    try:
        return list(dict.fromkeys(labels))
    except TypeError as error:
        raise ModelError(f"States and actions must be hashable, such as tuples, but got {labels!r}.") from error


def _check_count(states: list[Hashable], max_states: int) -> None:
    if len(states) > max_states:
        raise ModelError(
            f"More than max_states={max_states:,} states can be reached; the latest is {states[-1]!r}. "
            "Cap whatever grows without bound, or raise max_states."
        )


def _checked(outcome: Outcome, state: Hashable, action: Hashable) -> Outcome:
    try:
        probability, following, reward = outcome
        hash(following)
        if probability >= -ROUNDED_ZERO:
            return max(float(probability), 0.0), following, float(reward)
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"State {state!r}, action {action!r}: an outcome must be (probability, hashable next state, reward), "
        f"with a probability of 0 or more, but one is {outcome!r}."
    )
