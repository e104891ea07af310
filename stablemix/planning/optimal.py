"""The policy with the most gain from every start, on any finite MDP.

Value iteration settles fast-mixing models by itself, and gives the others a start. Those are finished by
Howard's multichain policy iteration, which needs no aperiodicity and no gap.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints, group_sums, peak, row_of_entries
from stablemix.chains import Chain
from stablemix.errors import PlanningError
from stablemix.mdp import MDP
from stablemix.planning.routing import one_hot, routed, steered, with_one_class

TOLERANCE = 1e-11  # relative to the numbers that are compared


class Optimum(NamedTuple):
    policy: Floats
    advantage: Floats  # Q*(s, a) − max Q*(s, ·), and −inf where the action is unavailable


def solve_optimal(mdp: MDP, reward: Floats | None = None, start: Ints | None = None) -> Optimum:
    """A deterministic gain-optimal policy, with one recurrent class if some optimal policy has that.

    `start` gives actions to improve on, in place of value iteration's.
    """
    problem = _Problem(mdp, mdp.r if reward is None else reward)
    if start is None:
        values, settled = problem.value_iteration()
        actions = values.argmax(axis=1)
    if start is not None or not settled:
        actions, values = problem.policy_iteration(actions if start is None else start)
    policy = one_hot(actions, mdp.n_actions)
    if problem.chain(actions).blocks.n_classes > 1:
        _, chain, gains = problem.evaluated(actions)
        if np.ptp(gains) <= 10 * TOLERANCE * np.abs(problem.chosen(problem.reward, actions)).max():
            policy = with_one_class(mdp, policy, chain.stationary)
    return Optimum(policy, values - values.max(axis=1, keepdims=True))


class _Problem:
    def __init__(self, mdp: MDP, reward: Floats) -> None:
        self.mdp, self.reward = mdp, np.where(mdp.mask, reward, -np.inf)
        self.first_pairs = np.arange(mdp.n_states) * mdp.n_actions

    def chosen(self, table: Floats, actions: Ints) -> Floats:
        return table.ravel()[self.first_pairs + actions]

    def chain(self, actions: Ints) -> Chain:
        return Chain(self.mdp.P[self.first_pairs + actions], self.mdp.initial)

    def evaluated(self, actions: Ints) -> tuple[Ints, Chain, Floats]:
        chain = self.chain(actions)
        return actions, chain, chain.long_run.averages(self.chosen(self.reward, actions))

    def value_iteration(self, rounds: int = 30, sweeps: int = 20) -> tuple[Floats, bool]:
        """Q values, and whether they prove their greedy policy optimal: min(Th − h) ≤ g ≤ g* ≤ max(Th − h)."""
        bias, spans = np.zeros(self.mdp.n_states), [np.inf] * 3
        for _ in range(rounds):
            values = self.reward + (self.mdp.P @ bias).reshape(self.reward.shape)
            actions = values.argmax(axis=1)
            increments = self.chosen(values, actions) - bias
            spans.append(np.ptp(increments))
            if spans[-1] <= TOLERANCE * np.abs(increments).max():
                return values, True
            if spans[-1] > spans[-4] / 4:
                break
            matrix, reward = self.chain(actions).matrix, self.chosen(self.reward, actions)
            bias += increments / 2  # the half step damps periodic modes
            for _ in range(sweeps):
                bias = reward + matrix @ bias
            bias -= bias[0]
        return values, False

    def policy_iteration(self, actions: Ints) -> tuple[Ints, Floats]:
        seen, record, stalled = set(), -np.inf, 0
        for _ in range(10 * self.mdp.n_states + 1000):
            actions, chain, gains = self.evaluated(actions)
            stalled = 0 if gains.max() > record + TOLERANCE * np.abs(gains).max() else stalled + 1
            if chain.blocks.n_classes > 1 and not stalled:
                actions, chain, gains = self.evaluated(self.towards_best_class(actions, chain, gains))
            elif stalled % 8 == 7:
                leap = self.evaluated(self.towards_high_bias(actions, chain, gains))
                if leap[2].min() > gains.max() + TOLERANCE * np.abs(gains).max():
                    actions, chain, gains = leap
            record = max(record, gains.max())
            seen.add(hash(actions.tobytes()))
            improved, values = self.improved(actions, chain, gains)
            if hash(improved.tobytes()) in seen:  # unchanged, or going round among ties that rounding decides
                return actions, values
            actions = improved
        raise PlanningError("Policy iteration did not settle.")

    def improved(self, actions: Ints, chain: Chain, gains: Floats) -> tuple[Ints, Floats]:
        """Raise P g where possible. Failing that, raise r + P h among the actions that keep P g."""
        allowed = self.mdp.mask
        if np.ptp(gains) > TOLERANCE * np.abs(gains).max():
            drift, noise = self.gain_drift(gains)
            rising = allowed & (drift > noise)
            rising[np.arange(len(actions)), actions] = False
            if rising.any():
                best = np.where(rising, drift, -np.inf).argmax(axis=1)
                return np.where(rising.any(axis=1), best, actions), drift
            allowed = (allowed & (drift >= -noise)) | (one_hot(actions, self.mdp.n_actions) > 0)
        values, noise = self.bias_values(actions, chain, gains)
        values = np.where(allowed, values, -np.inf)
        best = (values - noise).argmax(axis=1)
        better = self.chosen(values - noise, best) > self.chosen(values + noise, actions)
        return np.where(better, best, actions), values

    def gain_drift(self, gains: Floats) -> tuple[Floats, Floats]:
        """Σₜ P(t|s,a) (g(t) − g(s)) and its rounding error. Equal gains add no error, so rare moves count."""
        steps = self.differences(gains)
        real = np.abs(steps) > TOLERANCE / 100 * np.abs(gains).max()
        return self.expected(steps * real), self.expected(real * TOLERANCE / 100 * np.abs(gains).max())

    def bias_values(self, actions: Ints, chain: Chain, gains: Floats) -> tuple[Floats, Floats]:
        """r − g + Σₜ P(t|s,a) (h(t) − h(s)) and its rounding error.

        Where the chain nearly decomposes, h is huge and the differences within a cluster lose their digits.
        Solving once more for what is left over restores them.
        """
        values = self.reward - gains[:, None]
        size = np.abs(np.where(self.mdp.mask, self.reward, 0)) + np.abs(gains)[:, None]
        for _ in range(3):
            bias = np.nan_to_num(chain.long_run.bias(self.chosen(values, actions))).clip(-1e300, 1e300)
            steps = self.differences(bias)
            values, size = values + self.expected(steps), size + self.expected(np.abs(steps)) / 100
            if np.abs(bias).max() < 1e3 * size.min(axis=1).mean():
                break
        return values, TOLERANCE * size + 1e-15 * np.abs(bias)[:, None] * self.moving

    @cached_property
    def pair_of_entry(self) -> Ints:
        return row_of_entries(self.mdp.P)

    @cached_property
    def state_of_entry(self) -> Ints:
        return self.pair_of_entry // self.mdp.n_actions

    @cached_property
    def moving(self) -> Floats:
        return self.expected(self.mdp.P.indices != self.state_of_entry)

    def differences(self, per_state: Floats) -> Floats:
        return per_state[self.mdp.P.indices] - per_state[self.state_of_entry]

    def expected(self, per_entry: Floats | Bools) -> Floats:
        return group_sums(self.pair_of_entry, self.mdp.P.data * per_entry, self.reward.size).reshape(self.reward.shape)

    def towards_best_class(self, actions: Ints, chain: Chain, gains: Floats) -> Ints:
        """Route every state to the class with the most gain, if all can get there. Improvement alone crawls."""
        best = peak(np.where(chain.blocks.recurrent, gains, -np.inf))
        policy = routed(self.mdp, one_hot(actions, self.mdp.n_actions), best)
        return actions if policy is None else policy.argmax(axis=1)

    def towards_high_bias(self, actions: Ints, chain: Chain, gains: Floats) -> Ints:
        """Transient states with more bias than any recurrent one hint at a better class. Steer all others there."""
        bias = chain.long_run.bias(self.chosen(self.reward, actions) - gains)
        region = bias > bias[chain.blocks.recurrent].max()
        policy = steered(self.mdp, one_hot(actions, self.mdp.n_actions), region) if region.any() else None
        return actions if policy is None else policy.argmax(axis=1)
