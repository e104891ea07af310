"""The policy with the most gain from every start, on any finite MDP: value iteration, and then policy iteration."""

from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.chains.structure import blocks
from stablemix.mdp import MDP
from stablemix.planning.optimal.bellman import Bellman
from stablemix.planning.optimal.leaps import evaluated_or_steered
from stablemix.planning.optimal.policy_iteration import policy_iteration
from stablemix.planning.optimal.value_iteration import value_iteration
from stablemix.planning.routing import one_hot, sensible_actions, with_one_class


class Optimum(NamedTuple):
    """An optimal policy, and what each other action would lose against it.

    Attributes:
        policy: (S, A), with a single 1 in each row.
        advantage: Q(s, a) − Q(s, π(s)) ≤ 0, by the policy's own bias. It is −inf where the action is unavailable,
            or would lower the gain.
    """

    policy: Floats
    advantage: Floats


def solve_optimal(mdp: MDP, reward: Floats | None = None, start: Ints | None = None) -> Optimum:
    """A deterministic policy that satisfies the optimality equations in every state, transient ones too.

    It has one recurrent class if some gain-optimal policy has that.

    Args:
        mdp: The model.
        reward: An (S, A) table to use in place of the model's rewards.
        start: An available action for each state, to improve on. It saves time if it is nearly optimal.

    Returns:
        The policy and its advantages.

    Raises:
        PlanningError: If the actions must be ranked in a region that takes over 1e250 steps to leave.

    >>> solve_optimal(MDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], [[1, 0], [0, 2]], layout="sas")).advantage
    array([[-1.,  0.],
           [-4.,  0.]])
    """
    problem = Bellman(mdp, mdp.r if reward is None else reward)
    actions, values = _solved(problem, start)
    advantage = np.minimum(values - problem.chosen(values, actions)[:, None], 0)
    return Optimum(one_hot(actions, mdp.n_actions), advantage)


def _solved(problem: Bellman, start: Ints | None) -> tuple[Ints, Floats]:
    """The optimal actions, and the Q values up to a constant in each state."""
    available = problem.reward[problem.mdp.mask]
    if len(available) == problem.mdp.n_states or np.ptp(available) == 0:  # every policy is optimal
        policy = one_hot(problem.reward.argmax(axis=1) if start is None else start, problem.mdp.n_actions)
        if len(available) > problem.mdp.n_states and problem.blocks.n_classes == 1:
            policy = with_one_class(problem.mdp, policy, problem.mdp.initial)
        return policy.argmax(axis=1), problem.reward
    if start is None and (sensible := _without_ruinous_actions(problem)) is not None:
        start = _solved(sensible, None)[0]
    if start is None:
        start, values = value_iteration(problem)
        if values is not None and blocks(problem.matrix(start)).n_classes == 1:
            return start, values
    final, values = policy_iteration(problem, evaluated_or_steered(problem, start))
    if final.blocks.n_classes > 1 and final.has_one_gain and problem.blocks.n_classes == 1:
        # The routes are short but not the best. Improving them closes no new class, as that would gain more.
        mass = final.long_run.limit(problem.mdp.initial)
        policy = with_one_class(problem.mdp, one_hot(final.actions, problem.mdp.n_actions), mass)
        final, values = policy_iteration(problem, problem.evaluated(policy.argmax(axis=1)))
    return final.actions, values


def _without_ruinous_actions(problem: Bellman) -> Bellman | None:
    """The problem with a mask in place of huge penalties, if it has any. Solving it first breaks ties alike."""
    sensible = sensible_actions(problem.reward)
    if np.array_equal(sensible, problem.mdp.mask):
        return None
    return Bellman(MDP(problem.mdp.P, mask=sensible, initial=problem.mdp.initial), problem.reward)
