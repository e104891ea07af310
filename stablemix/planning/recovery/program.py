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

from stablemix.arrays import Bools, Floats
from stablemix.chains.decay import distances
from stablemix.chains.structure import hops_from, unsigned
from stablemix.planning.recovery.problem import ROUNDING, Problem, highest_nearby

SMALL_SHARES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-11, 0.0)  # of the fleet, tried in turn
TIE = 1e-9  # of the highest price: the usual action stays unless another is better by about this much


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
        loads, barred = _loads_and_barred_pairs(problem)
        later = [problem.forecasts(steps, load) for load in loads]
        return cls(
            problem,
            steps,
            costs=np.where(barred, np.inf, problem.regrets),
            loads=np.reshape(loads, (len(loads), barred.size)),
            forecasts=np.reshape([row for rows, _ in later for row in rows], (-1, len(barred))),
            barred_ends=_leading_to(problem, barred),
            target=problem.target(steps),
            radius=min((radius for _, radius in later), default=problem.epsilon),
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

        laws, means = forward(unsigned(self.problem.then.mdp.P), self.problem.start, policies, self._tables)
        trespasses = means[:, 1].any() or laws[-1, self.barred_ends].any()
        cost = np.inf if trespasses else float(means[:, 0].sum())
        return Outcome(cost, np.concatenate([means[:, 2:].ravel(), self.forecasts @ laws[-1]]), laws)

    def admits(self, outcome: Outcome) -> bool:
        """Whether every condition holds."""
        within_limits = outcome.levels.max(initial=0.0) <= 1 + ROUNDING
        distance = distances(outcome.laws[-1] - self.target)
        return bool(outcome.cost < np.inf and within_limits and distance <= self.radius + ROUNDING)

    def respond(self, prices: Prices, centre: Floats, stiffness: float, policies: Floats) -> float:
        """The backward pass: the least of cost + prices · (levels, μ) + the penalty on leaving `centre`.

        The policies that attain it are written to `policies`. The penalty is that of `passes.backward`.
        """
        from stablemix.planning.recovery.passes import backward

        on_steps, on_forecasts = np.split(prices.levels, [self.steps * len(self.loads)])
        final = np.where(self.barred_ends, np.inf, prices.final + on_forecasts @ self.forecasts)
        by_step = on_steps.reshape(self.steps, len(self.loads))
        rows, start = unsigned(self.problem.then.mdp.P), self.problem.start
        values = backward(rows, self.costs.ravel(), final, centre, stiffness, policies, self.loads, by_step)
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
    def _tables(self) -> Floats:
        barred = np.isinf(self.costs).ravel()
        return np.vstack([np.where(barred, 0.0, self.costs.ravel()), barred, self.loads])


def _loads_and_barred_pairs(problem: Problem) -> tuple[list[Floats], Bools]:
    """A bound at a quantity's least value needs no price: it bars every pair with more. One at its top asks nothing."""
    mask = problem.then.mdp.mask
    loads, barred = [], np.zeros_like(mask)
    for side in problem.sides:
        if side.bound <= side.least:
            barred |= mask & (side.table > side.least)
        elif side.bound < side.most:
            loads.append(np.where(mask, side.table - side.least, 0.0) / (side.bound - side.least))
    return loads, barred


def _leading_to(problem: Problem, pairs: Bools) -> Bools:
    """The states from which the hand-over policy may some day take one of these pairs."""
    taking = np.flatnonzero(problem.by_state(pairs.astype(float)))
    if not len(taking):
        return np.zeros(len(pairs), dtype=bool)
    return np.isfinite(hops_from(problem.then.chain.forward, taking))


def tidied(program: Program, policies: Floats, prices: Prices) -> Floats:
    """The policies with the plain rule wherever they move too few units to matter, or none. They cost no more.

    That makes them fit to deploy, as the program does not care what is done in states that hold no units.
    """
    plain, outcome = _plain_rule(program, prices), program.follow(policies)
    moved = outcome.laws[:-1] * np.abs(policies - plain).sum(axis=2) / 2
    for small in SMALL_SHARES:
        tidy = np.where(moved[..., None] <= small, plain, policies)
        after = program.follow(tidy)
        if program.admits(after) and after.cost <= outcome.cost:
            return tidy
    return policies


def _plain_rule(program: Program, prices: Prices) -> Floats:
    """The usual action, except where paying the limits' prices changes which action is best.

    So a stray unit waits its turn under a limit like the others. The prices of the final states are left out: they
    shape the fleet's law, which a stray unit does not change, and are arbitrary where no unit goes.
    """
    usual, free = program.usual_policies(), program.no_prices()
    if not prices.levels.any():
        return usual
    priced, unpriced = np.empty_like(usual), np.empty_like(usual)
    stiffness = TIE * prices.levels.max()
    program.respond(free._replace(levels=prices.levels), usual, stiffness, priced)
    program.respond(free, usual, stiffness, unpriced)
    return np.where((priced == unpriced).all(axis=2, keepdims=True), usual, priced)
