"""Shortcuts for policy iteration, where its steps would cross a slow region one state at a time."""

import numpy as np

from stablemix.arrays import Bools, Floats, Ints, peak
from stablemix.chains.iteration import after
from stablemix.chains.sizes import MEDIUM
from stablemix.planning.optimal.bellman import Bellman, Evaluated
from stablemix.planning.routing import one_hot, routed, steered

MEDIUM_TERM = 24  # steps in which a policy settles into a region, but seldom leaves it
STALL = 8  # steps with no more gain, after which a better class may be closing one state at a time


def after_leaps(problem: Bellman, now: Evaluated, stalled: int) -> Evaluated:
    """Shortcuts where Howard's steps would crawl. `stalled` counts the steps since the gain last rose."""
    if now.blocks.n_classes > 1 and stalled == 0:
        now = _towards_best_class(problem, now)
    elif now.favoured.any() or (stalled + 1) % STALL == 0:
        now = _into_slow_region(problem, now)
    return _out_of_slow_region(problem, now) if now.stranded.any() else now


def _towards_best_class(problem: Bellman, now: Evaluated) -> Evaluated:
    """Route every state to the class with the most gain, if all can get there. Improvement alone crawls."""
    if problem.blocks.n_classes > 1:
        return now
    best = peak(np.where(now.blocks.recurrent, now.gains, -np.inf))
    policy = routed(problem.mdp, one_hot(now.actions, problem.mdp.n_actions), best)
    return now if policy is None else problem.evaluated(policy.argmax(axis=1))


def _into_slow_region(problem: Bellman, now: Evaluated) -> Evaluated:
    """A region that is slow to leave may hold a better class, which improvement closes one state at a time."""
    region = now.favoured if now.favoured.any() else now.bias > now.bias[now.blocks.recurrent].max()
    leap = _steered(problem, now.actions, region)
    return leap if leap is not None and (leap.gains_over(now) > 0).all() else now


def _out_of_slow_region(problem: Bellman, now: Evaluated) -> Evaluated:
    """Improvement also opens a poor region one state at a time. Steer all its states out at once."""
    leap = _steered(problem, now.actions, ~now.stranded)
    if leap is None or (leap.gains_over(now) < 0).any():
        return now
    return leap if np.count_nonzero(leap.stranded) < np.count_nonzero(now.stranded) / 2 else now


def evaluated_or_steered(problem: Bellman, actions: Ints, before: Evaluated | None = None) -> Evaluated:
    """These actions, or if their chain is hard to solve, a way to the region where they earn the most.

    Greedy actions linger in every good region of a large model, so their chain nearly decomposes.
    The steered policy must gain more than the one `before`.
    """
    long_run = problem.long_run(actions, None if before is None else before.long_run.method)
    if problem.mdp.n_states <= MEDIUM or long_run.is_easy:
        return problem.evaluated(actions, long_run)
    local_gains = _local_gains(problem, actions)
    best, typical = local_gains.max(), np.median(local_gains)
    region = local_gains >= best - (best - typical) / 10
    policy = steered(problem.mdp, one_hot(actions, problem.mdp.n_actions), region)
    to_beat = typical if before is None else before.origin - problem.reward.max() + before.gains.max()
    if policy is not None and _local_gains(problem, policy.argmax(axis=1))[region].mean() > to_beat:
        leap = problem.evaluated(policy.argmax(axis=1))
        if before is None or (leap.gains_over(before) > 0).all():
            return leap
    return problem.evaluated(actions, long_run)


def _local_gains(problem: Bellman, actions: Ints) -> Floats:
    """The mean reward of the second `MEDIUM_TERM` steps from each state, up to a constant."""
    matrix, total = problem.matrix(actions), np.zeros(problem.mdp.n_states)
    earned = after(matrix, problem.chosen(problem.reward, actions) - problem.reward.max(), MEDIUM_TERM)
    for _ in range(MEDIUM_TERM):
        earned = matrix @ earned
        total += earned
    return total / MEDIUM_TERM


def _steered(problem: Bellman, actions: Ints, region: Bools) -> Evaluated | None:
    policy = steered(problem.mdp, one_hot(actions, problem.mdp.n_actions), region) if region.any() else None
    return None if policy is None else problem.evaluated(policy.argmax(axis=1))
