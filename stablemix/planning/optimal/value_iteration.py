"""Modified value iteration, which settles a fast-mixing model by itself and gives the others a start."""

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.chains.iteration import reward_scale
from stablemix.planning.optimal.bellman import TOLERANCE, Bellman

POLICY_SWEEPS = 16  # after each Bellman step of value iteration: together they cost about as much as it does
MOST_VALUE_ROUNDS = 60
PATIENCE = 5  # rounds in which value iteration must cut its error to a quarter


def value_iteration(problem: Bellman) -> tuple[Ints, Floats | None]:
    """Actions, with their Q values if those prove them optimal: min(Th − h) ≤ g ≤ g* ≤ max(Th − h).

    It gives up when it slows down, and sooner where policy iteration has little left to do or is quick.
    """
    reward = problem.reward - problem.reward.max()
    bias, spans, actions = np.zeros(problem.mdp.n_states), [np.inf] * PATIENCE, np.full(problem.mdp.n_states, -1)
    for _ in range(MOST_VALUE_ROUNDS):
        values = reward + (problem.mdp.P @ bias).reshape(reward.shape)
        actions, before = values.argmax(axis=1), actions
        changed = (actions != before).any()
        if changed:
            matrix, earned = problem.matrix(actions), problem.chosen(reward, actions)
        increments = problem.chosen(values, actions) - bias
        spans.append(np.ptp(increments))
        error = spans[-1] + 1e-15 * (np.abs(bias).max() - increments[0])
        if error <= TOLERANCE * np.ptp(earned) and error <= TOLERANCE * reward_scale(earned, increments[0]):
            return actions, values
        crawling = spans[-1] > spans[-2] / 2
        if spans[-1] > spans[-1 - PATIENCE] / 4 or (crawling and (not changed or problem.is_mostly_transient)):
            break
        bias += increments / 2  # the half step damps periodic modes
        for _ in range(POLICY_SWEEPS):
            bias = matrix @ bias
            bias += earned
        bias -= bias.max()
    return actions, None
