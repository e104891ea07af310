"""The linear program of a schedule with T steps, in the occupancies yₜ and the final law μ:

    minimise    Σₜ yₜ · regret
    subject to  yₜ ≥ 0,   Σₐ y₀ = start,   Σₐ yₜ₊₁ = Pᵀyₜ,   μ = Pᵀy_{T−1}
                yₜ · load ≤ 1       for each load and step
                μ · forecast ≤ 1    for each forecast: the loads after the hand-over
                TV(μ, target) ≤ radius

Policies meet the first row by construction. The others, the conditions, get prices.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Bools, Floats
from stablemix.chains.mixing import distances
from stablemix.chains.structure import hops_from
from stablemix.planning.recovery.hand_over import ROUNDING, by_state, forecasts, highest_nearby, target_law
from stablemix.planning.recovery.problem import Problem

MOST_STEPS = 10_000
MOST_POLICY_ENTRIES = 50_000_000  # steps × states × actions. The solver holds four such arrays: 1.6 GB


class Outcome(NamedTuple):
    """What a policy for each step leads to."""

    cost: float
    levels: Floats  # the left sides of the conditions that end in "≤ 1": by step and load, then by forecast
    laws: Floats  # (T + 1, S)


class Prices(NamedTuple):
    """The dual variables."""

    levels: Floats  # of each condition in `Outcome.levels`
    final: Floats  # of being in each state at the hand-over


@dataclass(frozen=True, eq=False)
class Program:
    """The program's data. Use `Program.of`.

    Attributes:
        costs: (S, A) regrets, infinite where the action is barred.
        loads: (K, S·A). The limited quantities, shifted and scaled so that their least value is 0 and their bound 1.
        forecasts: (J, S), in the same units.
        barred_ends: The states in which no unit may be handed over.
        radius: The problem's epsilon, or less where the proof of the limits needs it.
    """

    problem: Problem
    steps: int
    costs: Floats
    loads: Floats
    forecasts: Floats
    barred_ends: Bools
    target: Floats
    radius: float

    @classmethod
    def of(cls, problem: Problem, steps: int) -> "Program":
        """The program for so many steps. The settled fleet must meet the limits."""
        then, start = problem.then, problem.start
        loads, barred = _loads_and_barred_pairs(problem)
        later = [forecasts(then, start, steps, load, 1.0, problem.epsilon) for load in loads]
        return cls(
            problem,
            steps,
            costs=np.where(barred, np.inf, problem.regrets),
            loads=np.reshape(loads, (len(loads), barred.size)),
            forecasts=np.vstack([np.empty((0, len(start))), *(each.rows for each in later)]),
            barred_ends=_leading_to(problem, barred),
            target=target_law(then, start, steps),
            radius=min((each.radius for each in later), default=problem.epsilon),
        )

    def open_ended(self) -> "Program":
        """The program with the limits on its own steps, and nothing asked of the hand-over."""
        return replace(self, forecasts=self.forecasts[:0], barred_ends=np.zeros_like(self.barred_ends), radius=1.0)

    def costless(self) -> "Program":
        """The program in which every schedule that meets the conditions is as good as another."""
        return replace(self, costs=np.where(np.isfinite(self.costs), 0.0, np.inf))

    @property
    def n_levels(self) -> int:
        return self.steps * len(self.loads) + len(self.forecasts)

    def no_prices(self) -> Prices:
        return Prices(np.zeros(self.n_levels), np.zeros(len(self.target)))

    def usual_policies(self) -> Floats:
        """(T, S, A): the hand-over policy at every step, and the cheapest action that is not barred where it is."""
        policy, barred = self.problem.then.policy, np.isinf(self.costs)
        replaced = ((policy > 0) & barred).any(axis=1, keepdims=True) & ~barred.all(axis=1, keepdims=True)
        cheapest = np.eye(policy.shape[1])[self.costs.argmin(axis=1)]
        return np.tile(np.where(replaced, cheapest, policy), (self.steps, 1, 1))

    def follow(self, policies: Floats) -> Outcome:
        """The forward pass. The cost is infinite if some mass takes a barred action, or ends in a barred state."""
        from stablemix.planning.recovery.passes import forward

        laws, means = forward(self._rows, self.problem.start, policies, self._tables)
        trespasses = means[:, 1].any() or laws[-1, self.barred_ends].any()
        cost = np.inf if trespasses else float(means[:, 0].sum())
        return Outcome(cost, np.concatenate([means[:, 2:].ravel(), self.forecasts @ laws[-1]]), laws)

    def distance(self, outcome: Outcome) -> float:
        return float(distances(outcome.laws[-1][:, None], self.target)[0])

    def admits(self, outcome: Outcome) -> bool:
        """Whether every condition holds."""
        within_limits = outcome.levels.max(initial=0.0) <= 1 + ROUNDING
        return bool(outcome.cost < np.inf and within_limits and self.distance(outcome) <= self.radius + ROUNDING)

    def respond(self, prices: Prices, centre: Floats, stiffness: float, policies: Floats) -> float:
        """The backward pass: the least of cost + prices · (levels, μ) + the penalty on leaving `centre`.

        The policies that attain it are written to `policies`. The penalty is that of `passes.backward`.
        """
        from stablemix.planning.recovery.passes import backward

        on_steps, on_forecasts = np.split(prices.levels, [self.steps * len(self.loads)])
        final = np.where(self.barred_ends, np.inf, prices.final + on_forecasts @ self.forecasts)
        by_step = on_steps.reshape(self.steps, len(self.loads))
        values = backward(self._rows, self.costs.ravel(), final, centre, stiffness, policies, self.loads, by_step)
        start = self.problem.start
        return float(start[start > 0] @ values[start > 0])

    def lower_bound(self, prices: Prices) -> float:
        """A cost that no admitted schedule can beat, from any prices that are not negative on the levels.

        For such a schedule, prices · (levels − 1) ≤ 0, and final · μ is at most its largest value near the target. So

            cost ≥ min over all policies of (cost + prices · (levels, μ)) − Σ prices − max over near laws of final · μ.
        """
        unused = np.empty((0, *self.costs.shape))
        least = self.respond(prices, unused, 0.0, unused)
        return least - float(prices.levels.sum()) - highest_nearby(prices.final, self.target, self.radius)

    @cached_property
    def _rows(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32], Floats]:
        P = self.problem.then.mdp.P
        return P.indptr.astype(np.uint64), P.indices.astype(np.uint32), P.data

    @cached_property
    def _tables(self) -> Floats:
        barred = np.isinf(self.costs).ravel()
        return np.vstack([np.where(barred, 0.0, self.costs.ravel()), barred, self.loads])


def most_steps(problem: Problem) -> int:
    """The longest schedule that is planned for this model."""
    return min(MOST_STEPS, MOST_POLICY_ENTRIES // problem.then.policy.size)


def _loads_and_barred_pairs(problem: Problem) -> tuple[list[Floats], Bools]:
    """A bound at a quantity's least value needs no price: it bars every pair with more. One at its top asks nothing."""
    mask = problem.then.mdp.mask
    loads, barred = [], np.zeros_like(mask)
    for side in problem.sides:
        least, most = side.table[mask].min(), side.table[mask].max()
        if side.bound <= least:
            barred |= mask & (side.table > least)
        elif side.bound < most:
            loads.append(np.where(mask, side.table - least, 0.0) / (side.bound - least))
    return loads, barred


def _leading_to(problem: Problem, pairs: Bools) -> Bools:
    """The states from which the hand-over policy may some day take one of these pairs."""
    taking = np.flatnonzero(by_state(problem.then, pairs.astype(float)))
    if not len(taking):
        return np.zeros(len(pairs), dtype=bool)
    return np.isfinite(hops_from(problem.then.chain.forward, taking))
