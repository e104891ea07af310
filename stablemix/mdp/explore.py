"""Build a model's arrays by exploring a transition function."""

from array import array
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from stablemix.arrays import ROUNDED_ZERO, Bools, Floats, Sparse
from stablemix.errors import ModelError
from stablemix.mdp.outcomes import summed_outcomes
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
    return _assembled(np.reshape(places, (-1, 3)), np.reshape(numbers, (-1, 2)), states, list(action_index))


def _distinct(labels: Iterable[Any]) -> list[Hashable]:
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


def _checked(outcome: Any, state: Hashable, action: Hashable) -> tuple[float, Hashable, float]:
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


def _assembled(places: Any, numbers: Any, states: list[Hashable], actions: list[Hashable]) -> Explored:
    (s, a, t), (probability, reward) = places.T, numbers.T
    P, r, mask = summed_outcomes(s * len(actions) + a, t, probability, reward, (len(states), len(actions)))
    return Explored(P, r, mask, states, actions)
