"""The policy with the most gain from every start, on any finite MDP.

Value iteration settles fast-mixing models by itself, and gives the others a start. Those are finished by
Howard's multichain policy iteration, which needs no aperiodicity and no gap.
Rewards are measured from one that the policy earns, and each comparison has the rounding error of its own terms.
So neither an offset nor a ruinous penalty elsewhere blurs a difference.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse, peak
from stablemix.chains.iteration import after, reward_scale
from stablemix.chains.long_run import OVERFLOW, LongRun, Method
from stablemix.chains.sizes import MEDIUM
from stablemix.chains.structure import Blocks, blocks
from stablemix.errors import PlanningError
from stablemix.mdp import MDP
from stablemix.planning.routing import one_hot, routed, sensible_actions, steered, with_one_class

TOLERANCE = 1e-11  # relative to the numbers that are compared
ROUNDING = 1e-13  # of a linear solve, relative to its solution
ASTRONOMICAL = 1e18  # steps: only a long climb against a drift takes so many
POLICY_SWEEPS = 16  # after each Bellman step of value iteration: together they cost about as much as it does
MOST_VALUE_ROUNDS = 60
PATIENCE = 5  # rounds in which value iteration must cut its error to a quarter
MEDIUM_TERM = 24  # steps in which a policy settles into a region, but seldom leaves it
STALL = 8  # steps with no more gain, after which a better class may be closing one state at a time
MOST_LOOKAHEADS = 200  # after these only Howard's own steps are taken, which are sure to end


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
    problem = _Problem(mdp, mdp.r if reward is None else reward)
    actions, values = problem.solved(start)
    advantage = np.minimum(values - problem.chosen(values, actions)[:, None], 0)
    return Optimum(one_hot(actions, mdp.n_actions), advantage)


class _Evaluated:
    """A deterministic policy's gains and bias. The gains are counted from `origin`, one of its own rewards."""

    def __init__(self, actions: Ints, long_run: LongRun, reward: Floats) -> None:
        self.actions, self.long_run, self.blocks = actions, long_run, long_run.blocks
        self.heaviest = self.blocks.heaviest(long_run.class_laws)
        self.origin = reward[self.heaviest[np.abs(reward[self.heaviest]).argmin()]]
        self.reward = reward - self.origin
        self.gains = long_run.averages(self.reward)
        # The size of the terms that make up each gain.
        self.scale = self.gains if self.reward.min() >= 0 else long_run.averages(np.abs(self.reward))

    @cached_property
    def bias(self) -> Floats:
        return self.bias_of(self.reward - self.gains)

    def bias_of(self, surplus: Floats) -> Floats:
        """Where there are several classes, it must average 0 in each for them to be compared."""
        bias = _bounded(self.long_run.bias(surplus))
        if self.blocks.n_classes > 1:
            bias = _bounded(bias - self.long_run.averages(bias))
        return bias

    @cached_property
    def trapped(self) -> Bools:
        """Where the way to the recurrent states' bulk is so long that the bias overflows."""
        return np.abs(self.bias) >= OVERFLOW

    @cached_property
    def favoured(self) -> Bools:
        """Where the policy earns more than its gain for an astronomical time."""
        return self.bias > ASTRONOMICAL * np.abs(self.reward).max()

    @cached_property
    def stranded(self) -> Bools:
        """Where it earns less for such a time."""
        return self.bias < -ASTRONOMICAL * np.abs(self.reward).max()

    @cached_property
    def gain_noise(self) -> Floats:
        """A tiny gain is only as accurate as the ordinary ones that were solved for with it."""
        by_class = np.sort(self.scale[self.heaviest])
        by_class = by_class[by_class > 0]
        ordinary = by_class[(len(by_class) - 1) // 2] if len(by_class) else 0.0
        return 10 * max(ROUNDING, self.long_run.error) * (self.scale + ordinary)

    @property
    def has_one_gain(self) -> bool:
        return bool((self.gains - 10 * self.gain_noise).max() <= (self.gains + 10 * self.gain_noise).min())

    def gains_over(self, other: "_Evaluated", noise: Floats | None = None) -> Floats:
        """How far each gain is above the other policy's, and 0 where `noise`, or else rounding, can explain it."""
        excess = (self.origin - other.origin) + (self.gains - other.gains)
        if noise is None:
            noise = 10 * (self.gain_noise + other.gain_noise)
        return np.where(np.abs(excess) > noise, excess, 0)


def _bounded(bias: Floats) -> Floats:
    return np.nan_to_num(bias, nan=-OVERFLOW).clip(-OVERFLOW, OVERFLOW)


class _Step(NamedTuple):
    """One of Howard's improvements, and the equation v = maxₐ (reward + P v) that it was a step towards."""

    actions: Ints
    action_values: Floats
    reward: Floats
    state_values: Floats
    noise: Floats
    raises_gain: bool = False


class _Problem:
    """A model with a reward, which is −inf where an action is unavailable."""

    def __init__(self, mdp: MDP, reward: Floats) -> None:
        self.mdp, self.reward = mdp, np.where(mdp.mask, reward, -np.inf)
        self.barred = np.zeros_like(mdp.mask)  # actions that proved to lose gain too slowly for one step to show it
        self.first_pairs = np.arange(mdp.n_states) * mdp.n_actions

    def chosen(self, table: Floats, actions: Ints) -> Floats:
        return table.ravel()[self.first_pairs + actions]

    def matrix(self, actions: Ints) -> Sparse:
        return self.mdp.P[self.first_pairs + actions]

    def long_run(self, actions: Ints, like: Method | None = None) -> LongRun:
        matrix = self.matrix(actions)
        return LongRun(matrix, blocks(matrix), like)

    def evaluated(self, actions: Ints, long_run: LongRun | None = None) -> _Evaluated:
        return _Evaluated(actions, long_run or self.long_run(actions), self.chosen(self.reward, actions))

    @cached_property
    def blocks(self) -> Blocks:
        """Those of the graph of all actions. No policy has fewer recurrent classes."""
        return blocks(self.mdp.graph)

    @cached_property
    def is_mostly_transient(self) -> bool:
        """Whether a large model leaves most states for good under every policy. Those are solved block by block."""
        n = self.mdp.n_states
        return n > MEDIUM and int(self.blocks.recurrent.sum()) < n / 2

    def solved(self, start: Ints | None) -> tuple[Ints, Floats]:
        """The optimal actions, and the Q values up to a constant in each state."""
        available = self.reward[self.mdp.mask]
        if len(available) == self.mdp.n_states or np.ptp(available) == 0:  # every policy is optimal
            policy = one_hot(self.reward.argmax(axis=1) if start is None else start, self.mdp.n_actions)
            if len(available) > self.mdp.n_states and self.blocks.n_classes == 1:
                policy = with_one_class(self.mdp, policy, self.mdp.initial)
            return policy.argmax(axis=1), self.reward
        if start is None and (sensible := self.without_ruinous_actions()) is not None:
            start = sensible.solved(None)[0]
        if start is None:
            start, values = self.value_iteration()
            if values is not None and blocks(self.matrix(start)).n_classes == 1:
                return start, values
        final, values = self.policy_iteration(self.evaluated_or_steered(start))
        if final.blocks.n_classes > 1 and final.has_one_gain and self.blocks.n_classes == 1:
            # The routes are short but not the best. Improving them closes no new class, as that would gain more.
            mass = final.long_run.limit(self.mdp.initial)
            policy = with_one_class(self.mdp, one_hot(final.actions, self.mdp.n_actions), mass)
            final, values = self.policy_iteration(self.evaluated(policy.argmax(axis=1)))
        return final.actions, values

    def without_ruinous_actions(self) -> "_Problem | None":
        """The problem with a mask in place of huge penalties, if it has any. Solving it first breaks ties alike."""
        sensible = sensible_actions(self.reward)
        if np.array_equal(sensible, self.mdp.mask):
            return None
        return _Problem(MDP(self.mdp.P, mask=sensible, initial=self.mdp.initial), self.reward)

    def value_iteration(self) -> tuple[Ints, Floats | None]:
        """Actions, with their Q values if those prove them optimal: min(Th − h) ≤ g ≤ g* ≤ max(Th − h).

        It gives up when it slows down, and sooner where policy iteration has little left to do or is quick.
        """
        reward = self.reward - self.reward.max()
        bias, spans, actions = np.zeros(self.mdp.n_states), [np.inf] * PATIENCE, np.full(self.mdp.n_states, -1)
        for _ in range(MOST_VALUE_ROUNDS):
            values = reward + (self.mdp.P @ bias).reshape(reward.shape)
            actions, before = values.argmax(axis=1), actions
            changed = (actions != before).any()
            if changed:
                matrix, earned = self.matrix(actions), self.chosen(reward, actions)
            increments = self.chosen(values, actions) - bias
            spans.append(np.ptp(increments))
            error = spans[-1] + 1e-15 * (np.abs(bias).max() - increments[0])
            if error <= TOLERANCE * np.ptp(earned) and error <= TOLERANCE * reward_scale(earned, increments[0]):
                return actions, values
            crawling = spans[-1] > spans[-2] / 2
            if spans[-1] > spans[-1 - PATIENCE] / 4 or (crawling and (not changed or self.is_mostly_transient)):
                break
            bias += increments / 2  # the half step damps periodic modes
            for _ in range(POLICY_SWEEPS):
                bias = matrix @ bias
                bias += earned
            bias -= bias.max()
        return actions, None

    def evaluated_or_steered(self, actions: Ints, before: _Evaluated | None = None) -> _Evaluated:
        """These actions, or if their chain is hard to solve, a way to the region where they earn the most.

        Greedy actions linger in every good region of a large model, so their chain nearly decomposes.
        The steered policy must gain more than the one `before`.
        """
        long_run = self.long_run(actions, None if before is None else before.long_run.method)
        if self.mdp.n_states <= MEDIUM or long_run.is_easy:
            return self.evaluated(actions, long_run)
        local_gains = self.local_gains(actions)
        best, typical = local_gains.max(), np.median(local_gains)
        region = local_gains >= best - (best - typical) / 10
        policy = steered(self.mdp, one_hot(actions, self.mdp.n_actions), region)
        to_beat = typical if before is None else before.origin - self.reward.max() + before.gains.max()
        if policy is not None and self.local_gains(policy.argmax(axis=1))[region].mean() > to_beat:
            leap = self.evaluated(policy.argmax(axis=1))
            if before is None or (leap.gains_over(before) > 0).all():
                return leap
        return self.evaluated(actions, long_run)

    def local_gains(self, actions: Ints) -> Floats:
        """The mean reward of the second `MEDIUM_TERM` steps from each state, up to a constant."""
        matrix, total = self.matrix(actions), np.zeros(self.mdp.n_states)
        earned = after(matrix, self.chosen(self.reward, actions) - self.reward.max(), MEDIUM_TERM)
        for _ in range(MEDIUM_TERM):
            earned = matrix @ earned
            total += earned
        return total / MEDIUM_TERM

    def policy_iteration(self, now: _Evaluated) -> tuple[_Evaluated, Floats]:
        """The policy that no step improves, and its Q values."""
        seen: set[int] = set()
        deep: set[int] = set()  # policies with an overflowing bias, from which no step is sure to be an improvement
        record, stalled = None, 0
        before: tuple[_Evaluated, _Step] | None = None
        self.barred[:] = False
        for done in range(10 * self.mdp.n_states + 1000):
            if record is None or now.gains_over(record)[now.gains.argmax()] > 0:
                record, stalled = now, 0
            else:
                stalled += 1
            if hash(now.actions.tobytes()) in deep:
                self.check_decided(now)
            if now.trapped.any():
                deep.add(hash(now.actions.tobytes()))
            now = self.after_leaps(now, stalled)
            if now is not record and (now.gains_over(record) >= 0).all():
                record = now
            seen.add(hash(now.actions.tobytes()))
            step = self.improved(now)
            if before is not None and self.bar_leaks(*before, now, step):
                now = before[0]
                step = self.improved(now)
            before = now, step
            actions = step.actions
            if hash(actions.tobytes()) in seen:  # unchanged, or going round among ties that rounding decides
                self.check_decided(now)
                return now, step.action_values
            if self.mdp.n_states > MEDIUM and done < MOST_LOOKAHEADS and not now.trapped.any():
                further = self.looked_ahead(now, step)
                actions = actions if hash(further.tobytes()) in seen else further
            if stalled:
                now = self.evaluated(actions, self.long_run(actions, now.long_run.method))
            else:
                now = self.evaluated_or_steered(actions, now)
        raise PlanningError("Policy iteration did not settle.")

    def bar_leaks(self, before: _Evaluated, taken: _Step, now: _Evaluated, following: _Step) -> bool:
        """Whether a step that was to raise the bias has cost gain. If so, the actions that tempted it are barred.

        Far from a trap, every action seems to keep P g. But one that lingers for reward ends in the trap after all.
        """
        if taken.raises_gain or before.has_one_gain:
            return False
        margin = 2 if following.raises_gain else 200  # with no other sign of a loss, allow for errors that add up
        fell = now.gains_over(before, margin * before.gain_noise) < 0
        values = taken.action_values
        tempting = values > self.chosen(values, before.actions)[:, None]
        tempting.ravel()[self.first_pairs + now.actions] |= now.actions != before.actions
        leaks = fell[:, None] & tempting & ~self.barred
        self.barred |= leaks
        return bool(leaks.any())

    def after_leaps(self, now: _Evaluated, stalled: int) -> _Evaluated:
        """Shortcuts where Howard's steps would crawl. `stalled` counts the steps since the gain last rose."""
        if now.blocks.n_classes > 1 and stalled == 0:
            now = self.towards_best_class(now)
        elif now.favoured.any() or (stalled + 1) % STALL == 0:
            now = self.into_slow_region(now)
        return self.out_of_slow_region(now) if now.stranded.any() else now

    def looked_ahead(self, now: _Evaluated, step: _Step) -> Ints:
        from stablemix.planning.lookahead import looked_ahead

        P, chain = self.mdp.P, now.long_run.matrix
        return looked_ahead(P, self.blocks, chain, step.reward, step.state_values, step.noise, step.actions)

    def check_decided(self, now: _Evaluated) -> None:
        undecided = np.flatnonzero(now.trapped & (self.mdp.mask.sum(axis=1) > 1))
        if len(undecided):
            raise PlanningError(
                f"The chain takes over 1e250 steps to get away from {self.mdp.name_state(undecided[0])}, so the "
                "actions there cannot be ranked. Allow a way out, such as a restart with a probability of 1e-12."
            )

    def improved(self, now: _Evaluated) -> _Step:
        """Raise P g where possible. Failing that, raise r + P h among the actions that keep P g."""
        surplus = (self.reward - now.origin) - now.gains[:, None]
        if now.has_one_gain:
            return self.raised_bias(now, surplus)
        drift, noise = self.gain_drift(now)
        rising = drift > 10 * noise  # well past what the bias step may give away, so that the two do not alternate
        self.barred.ravel()[self.first_pairs + now.actions] = False
        if not rising.any():
            return self.raised_bias(now, np.where((drift < -noise) | self.barred, -np.inf, surplus))
        best = np.where(rising, drift, -np.inf).argmax(axis=1)
        actions = np.where(rising.any(axis=1), best, now.actions)
        return _Step(actions, drift, np.where(self.mdp.mask, 0, -np.inf), now.gains, now.gain_noise, raises_gain=True)

    def gain_drift(self, now: _Evaluated) -> tuple[Floats, Floats]:
        """Σₜ P(t|s,a) (g(t) − g(s)) and its rounding error. Equal gains add no error, so rare moves count."""
        steps = self.differences(now.gains)
        noise = now.gain_noise[self.next_of_entry] + now.gain_noise[self.state_of_entry]
        real = np.abs(steps) > noise
        drift = self.expected(np.where(real, steps, 0))
        drift.ravel()[self.first_pairs + now.actions] = 0
        return drift, self.expected(np.where(real, noise, 0))

    def raised_bias(self, now: _Evaluated, surplus: Floats) -> _Step:
        """Raise surplus + P h. Plain sums serve while they find something, or are accurate."""
        least_noise = TOLERANCE * now.scale
        plain_error = max(ROUNDING, now.long_run.error) * np.abs(now.bias).max()
        if plain_error <= 1e-6 * np.abs(now.reward).max():  # or it would hide most of the improvements
            values = surplus + (self.mdp.P @ now.bias).reshape(surplus.shape)
            best = values.argmax(axis=1)
            noise = least_noise + plain_error
            better = self.chosen(values, best) > self.chosen(values, now.actions) + noise
            if better.any() or plain_error <= least_noise.min():
                return _Step(np.where(better, best, now.actions), values, surplus, now.bias, noise)
        values, noise = self.precise_values(now, surplus)
        best = (values - noise).argmax(axis=1)
        better = self.chosen(values - noise, best) > self.chosen(values + noise, now.actions)
        actions = np.where(better & ~now.trapped, best, now.actions)
        return _Step(actions, values, surplus, now.bias, self.chosen(noise, now.actions))

    def precise_values(self, now: _Evaluated, surplus: Floats) -> tuple[Floats, Floats]:
        """r − g + Σₜ P(t|s,a) (h(t) − h(s)) and its rounding error.

        Where the chain nearly decomposes, h is huge and the differences within a cluster lose their digits.
        Solving once more for what is left over restores them.
        """
        values, bias = surplus, now.bias
        size = np.abs(np.where(np.isfinite(surplus), surplus, 0)) + now.scale[:, None]
        size += 1e-8 * np.abs(now.reward).max()  # an iterative solver leaves a trace even where the bias is 0
        best_values, least_noise = surplus, np.full(surplus.shape, np.inf)
        for refinements_left in (2, 1, 0):
            steps = self.differences(bias)
            values, size = values + self.expected(steps), size + self.expected(np.abs(steps)) / 100
            noise = TOLERANCE * size + 1e-15 * np.abs(bias)[:, None] * self.moving
            # In a very deep trap a further solve only magnifies the rounding.
            sharper = np.einsum("sa->s", noise - 2 * least_noise)[:, None] <= 0
            best_values, least_noise = np.where(sharper, values, best_values), np.where(sharper, noise, least_noise)
            accurate = ROUNDING * np.abs(bias).max() <= TOLERANCE * self.chosen(size, now.actions).min()
            if accurate or refinements_left == 0 or now.trapped.any():
                break
            bias = now.bias_of(self.chosen(values, now.actions))
        return best_values, least_noise

    @cached_property
    def chances(self) -> Sparse:
        """P with a column of its own for each entry."""
        P = self.mdp.P
        return sp.csr_array((P.data, np.arange(P.nnz, dtype=P.indptr.dtype), P.indptr), shape=(P.shape[0], P.nnz))

    @cached_property
    def state_of_entry(self) -> Ints:
        return np.repeat(np.arange(self.mdp.n_states), np.diff(self.mdp.P.indptr[:: self.mdp.n_actions]))

    @cached_property
    def next_of_entry(self) -> Ints:
        return self.mdp.P.indices.astype(np.intp)  # NumPy would convert them at every use

    @cached_property
    def moving(self) -> Floats:
        return self.expected(np.where(self.mdp.P.indices == self.state_of_entry, 0.0, 1.0))

    def differences(self, per_state: Floats) -> Floats:
        return per_state[self.next_of_entry] - per_state[self.state_of_entry]

    def expected(self, per_entry: Floats) -> Floats:
        return (self.chances @ per_entry).reshape(self.reward.shape)

    def towards_best_class(self, now: _Evaluated) -> _Evaluated:
        """Route every state to the class with the most gain, if all can get there. Improvement alone crawls."""
        if self.blocks.n_classes > 1:
            return now
        best = peak(np.where(now.blocks.recurrent, now.gains, -np.inf))
        policy = routed(self.mdp, one_hot(now.actions, self.mdp.n_actions), best)
        return now if policy is None else self.evaluated(policy.argmax(axis=1))

    def into_slow_region(self, now: _Evaluated) -> _Evaluated:
        """A region that is slow to leave may hold a better class, which improvement closes one state at a time."""
        region = now.favoured if now.favoured.any() else now.bias > now.bias[now.blocks.recurrent].max()
        leap = self.steered(now.actions, region)
        return leap if leap is not None and (leap.gains_over(now) > 0).all() else now

    def out_of_slow_region(self, now: _Evaluated) -> _Evaluated:
        """Improvement also opens a poor region one state at a time. Steer all its states out at once."""
        leap = self.steered(now.actions, ~now.stranded)
        if leap is None or (leap.gains_over(now) < 0).any():
            return now
        return leap if np.count_nonzero(leap.stranded) < np.count_nonzero(now.stranded) / 2 else now

    def steered(self, actions: Ints, region: Bools) -> _Evaluated | None:
        policy = steered(self.mdp, one_hot(actions, self.mdp.n_actions), region) if region.any() else None
        return None if policy is None else self.evaluated(policy.argmax(axis=1))
