"""The policy with the most gain from every start, on any finite MDP.

Value iteration settles fast-mixing models by itself, and gives the others a start. Those are finished by
Howard's multichain policy iteration, which needs no aperiodicity and no gap.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints, group_sums, peak, row_of_entries
from stablemix.chains import Chain
from stablemix.chains.linear import Pattern
from stablemix.errors import PlanningError
from stablemix.mdp import MDP
from stablemix.planning.routing import one_hot, routed, steered, with_one_class

TOLERANCE = 1e-11  # relative to the numbers that are compared
OVERFLOW = 1e250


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
        final = problem.evaluated(actions)
        if np.ptp(final.gains) <= 10 * TOLERANCE * np.abs(final.reward).max():
            policy = with_one_class(mdp, policy, final.chain.stationary)
    return Optimum(policy, values - values.max(axis=1, keepdims=True))


class _Evaluated:
    """A deterministic policy's gains and bias."""

    def __init__(self, actions: Ints, chain: Chain, reward: Floats) -> None:
        self.actions, self.chain, self.reward, self.gains = actions, chain, reward, chain.long_run.averages(reward)
        self.noise = TOLERANCE * np.abs(self.gains).max()

    @cached_property
    def bias(self) -> Floats:
        return _bounded(self.chain.long_run.bias(self.reward - self.gains))

    @property
    def trapped(self) -> Bools:
        """Where the way to the recurrent states' bulk is so long that the bias overflows."""
        return np.abs(self.bias) >= OVERFLOW


def _bounded(bias: Floats) -> Floats:
    return np.nan_to_num(bias, nan=-OVERFLOW).clip(-OVERFLOW, OVERFLOW)


class _Problem:
    def __init__(self, mdp: MDP, reward: Floats) -> None:
        self.mdp, self.reward = mdp, np.where(mdp.mask, reward, -np.inf)
        self.first_pairs = np.arange(mdp.n_states) * mdp.n_actions

    def chosen(self, table: Floats, actions: Ints) -> Floats:
        return table.ravel()[self.first_pairs + actions]

    def chain(self, actions: Ints) -> Chain:
        return Chain(self.mdp.P[self.first_pairs + actions], self.mdp.initial)

    def evaluated(self, actions: Ints) -> _Evaluated:
        return _Evaluated(actions, self.chain(actions), self.chosen(self.reward, actions))

    def value_iteration(self, sweeps: int = 24) -> tuple[Floats, bool]:
        """Q values, and whether they prove their greedy policy optimal: min(Th − h) ≤ g ≤ g* ≤ max(Th − h).

        It gives up when it slows down, and later on models whose LU fills in, where policy iteration is slow too.
        """
        bias, spans, patience = np.zeros(self.mdp.n_states), [np.inf] * 3, 3
        actions = np.full(self.mdp.n_states, -1)
        for _ in range(300):
            values = self.reward + (self.mdp.P @ bias).reshape(self.reward.shape)
            actions, before = values.argmax(axis=1), actions
            increments = self.chosen(values, actions) - bias
            spans.append(np.ptp(increments))
            if spans[-1] <= TOLERANCE * np.abs(increments).max():
                return values, True
            if (actions != before).any():
                matrix, reward = self.chain(actions).matrix, self.chosen(self.reward, actions)
            if spans[-1] > spans[-1 - patience] / 4:
                if patience > 3 or Pattern(matrix).method != "krylov":
                    break
                patience, spans = 25, [np.inf] * 25
            bias += increments / 2  # the half step damps periodic modes
            for _ in range(sweeps):
                bias = matrix @ bias
                bias += reward
            bias -= bias[0]
        return values, False

    def policy_iteration(self, actions: Ints) -> tuple[Ints, Floats]:
        seen, record, stalled = set(), -np.inf, 0
        for _ in range(10 * self.mdp.n_states + 1000):
            now = self.evaluated(actions)
            stalled = 0 if now.gains.max() > record + now.noise else stalled + 1
            if now.chain.blocks.n_classes > 1 and not stalled:
                now = self.towards_best_class(now)
            elif stalled % 8 == 7 or now.trapped.any():
                now = self.past_slow_regions(now)
            record = max(record, now.gains.max())
            seen.add(hash(now.actions.tobytes()))
            actions, values = self.improved(now)
            if hash(actions.tobytes()) in seen:  # unchanged, or going round among ties that rounding decides
                self.check_decided(now)
                return now.actions, values
        raise PlanningError("Policy iteration did not settle.")

    def check_decided(self, now: _Evaluated) -> None:
        undecided = np.flatnonzero(now.trapped & (self.mdp.mask.sum(axis=1) > 1))
        if len(undecided):
            raise PlanningError(
                f"The chain takes over 1e250 steps to get away from {self.mdp.name_state(undecided[0])}, so the "
                "actions there cannot be ranked. For every practical purpose the model falls apart into classes."
            )

    def improved(self, now: _Evaluated) -> tuple[Ints, Floats]:
        """Raise P g where possible. Failing that, raise r + P h among the actions that keep P g."""
        allowed, actions = self.mdp.mask, now.actions
        if np.ptp(now.gains) > now.noise:
            drift, noise = self.gain_drift(now.gains)
            current = one_hot(actions, self.mdp.n_actions) > 0
            rising = allowed & (drift > noise) & ~current
            if rising.any():
                best = np.where(rising, drift, -np.inf).argmax(axis=1)
                return np.where(rising.any(axis=1), best, actions), drift
            allowed = (allowed & (drift >= -noise)) | current
        values, noise = self.bias_values(now)
        values = np.where(allowed, values, -np.inf)
        best = (values - noise).argmax(axis=1)
        better = self.chosen(values - noise, best) > self.chosen(values + noise, actions)
        return np.where(better & ~now.trapped, best, actions), values

    def gain_drift(self, gains: Floats) -> tuple[Floats, Floats]:
        """Σₜ P(t|s,a) (g(t) − g(s)) and its rounding error. Equal gains add no error, so rare moves count."""
        steps = self.differences(gains)
        real = np.abs(steps) > TOLERANCE / 100 * np.abs(gains).max()
        rounding = TOLERANCE / 100 * np.abs(gains).max()
        return self.expected(np.where(real, steps, 0)), self.expected(np.where(real, rounding, 0))

    def bias_values(self, now: _Evaluated) -> tuple[Floats, Floats]:
        """r − g + Σₜ P(t|s,a) (h(t) − h(s)) and its rounding error.

        Where the chain nearly decomposes, h is huge and the differences within a cluster lose their digits.
        Solving once more for what is left over restores them.
        """
        values, bias = self.reward - now.gains[:, None], now.bias
        size = np.abs(np.where(self.mdp.mask, self.reward, 0)) + np.abs(now.gains)[:, None]
        for refinements_left in (2, 1, 0):
            steps = self.differences(bias)
            values, size = values + self.expected(steps), size + self.expected(np.abs(steps)) / 100
            if refinements_left == 0 or now.trapped.any() or np.abs(bias).max() < 1e3 * size.min(axis=1).mean():
                break
            bias = _bounded(now.chain.long_run.bias(self.chosen(values, now.actions)))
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

    def towards_best_class(self, now: _Evaluated) -> _Evaluated:
        """Route every state to the class with the most gain, if all can get there. Improvement alone crawls."""
        best = peak(np.where(now.chain.blocks.recurrent, now.gains, -np.inf))
        policy = routed(self.mdp, one_hot(now.actions, self.mdp.n_actions), best)
        return now if policy is None else self.evaluated(policy.argmax(axis=1))

    def past_slow_regions(self, now: _Evaluated) -> _Evaluated:
        """A region that is slow to leave may hold a better class, which improvement would close one state at a time.

        So steer all other states into it. If that gains nothing and it overflows the bias, steer its states out.
        """
        policy, trapped = one_hot(now.actions, self.mdp.n_actions), now.trapped
        region = trapped if trapped.any() else now.bias > now.bias[now.chain.blocks.recurrent].max()
        inwards = steered(self.mdp, policy, region) if region.any() else None
        if (
            inwards is not None
            and (leap := self.evaluated(inwards.argmax(axis=1))).gains.min() > now.gains.max() + now.noise
        ):
            return leap
        outwards = steered(self.mdp, policy, ~trapped) if trapped.any() else None
        if (
            outwards is not None
            and ((leap := self.evaluated(outwards.argmax(axis=1))).gains >= now.gains - now.noise).all()
        ):
            return leap
        return now
