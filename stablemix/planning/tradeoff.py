"""Trade-offs in the user's units: the fastest mixing within a budget, or the most gain at a given speed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.criteria.mixing_time import MixingTime
from stablemix.deadline import Deadline
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize import rounding
from stablemix.optimize.constraints import Ball, Constraint, gain_floor
from stablemix.optimize.path import Start
from stablemix.optimize.problem import Guard, Problem
from stablemix.optimize.search import Search
from stablemix.planning.options import Budget, Goal, Request
from stablemix.planning.rules import Rules, softened, uniform
from stablemix.planning.steady_state import baseline_for
from stablemix.threads import one_blas_thread

WIDE_GAP = 10  # a factor between one action's regret and the next
MOST_BUDGETS = 10  # to try when saving gain. Each success shrinks the next one faster.
LADDER = (4, 32)  # budgets to try for a speed that was not reached, in typical losses, before having none


class Tradeoff:
    """One model, criterion, target and set of side limits, ready to be planned at any budget."""

    def __init__(self, mdp: MDP, request: Request, optimum: Floats | None = None) -> None:
        """`optimum` is the policy that an earlier plan counted from, among several that may tie."""
        self.deadline = Deadline(request.work.time_limit)
        self.baseline, self.criterion = baseline_for(mdp, request), request.goal.on(mdp)
        if optimum is not None:
            self.baseline = replace(self.baseline, optimum=Evaluation(self.baseline.optimum.mdp, optimum))
        self.optimum, self.work = self.baseline.optimum, request.work

    def problem(self, request: Request) -> Problem:
        """Lower the criterion within the request's limits; or with a weight, raise gain − weight · criterion."""
        optimum, poster = self.optimum, request.poster
        # With no room or no weight, the poster's objective leaves nothing to give up.
        budget = replace(request.budget, max_gain_loss=0.0) if 0 in (poster.delta, poster.weight) else request.budget
        problem = self.baseline.problem(self.criterion, budget, self.work.tuning)
        if not poster.delta or not poster.weight:
            return problem
        # A lower SLEM does not count if it takes longer to mix.
        guard = Guard(Goal(MixingTime.name).on(optimum.mdp), optimum.chain.quick_time())
        constraints = [Ball(optimum.occupancy, poster.delta), *problem.constraints]
        return replace(problem, cost=-optimum.mdp.r / poster.weight, constraints=constraints, guard=guard)

    def rules(self, problem: Problem, budgets: Sequence[Constraint] | None = None) -> Rules:
        """The simple rules, tuned to the constraints that the optimum leaves room in."""
        if budgets is None:
            budgets = [each for each in problem.constraints if each not in self.baseline.constraints]
        return Rules(problem, self.baseline, budgets)

    def search(self, problem: Problem, known: Sequence[Evaluation], warm: Callable[[Rules], list[Floats]]) -> Search:
        """Descend from the simple rules and any `warm` policies. The result is no worse than the `known` that fit."""
        search = Search(problem, self.deadline)

        def starts() -> list[Start]:
            rules = self.rules(problem)
            search.rival(rules.candidates())
            for result in known:
                search.offer(result)
            return rules.starts(self.work.seed, warm(rules))

        for result in known:
            search.offer(result)
        search.run(starts, "Planning")
        return search

    def fastest(self, request: Request, known: Sequence[Evaluation] = ()) -> tuple[Evaluation, list[float]]:
        """Minimise the criterion. Then, if more gain would buy next to nothing, win back what is not needed.

        The result comes with the criterion's history.
        """
        search = self.search(self.problem(request), known, lambda _: [result.policy for result in known[-1:]])
        criterion, best, history = self.criterion, search.best, search.history
        value = criterion.estimate(best) + criterion.error(best)
        if self.deadline.stopped or best is self.optimum or best.gain >= self.optimum.gain:
            pass
        elif criterion.whole:
            search = self._most_gain(search.problem, value, best)
        else:
            search = self._thriftier(search, value)
        best = search.tidy()
        final = float(criterion.estimate(best))
        return best, [*(step for step in history if step > final), final]

    def under(self, request: Request, ceiling: float) -> tuple[Evaluation, bool]:
        """The most gain with the criterion at most `ceiling`, and whether that and the recovery's limit are met.

        With no budget to hold it back, a descent can reach for a very dear action. So it is also run without those.
        """
        baselines, cheap = [self.baseline], self._cheap_actions()
        if self.baseline.target is None and (cheap != self.baseline.allowed).any():
            baselines.insert(0, replace(self.baseline, allowed=cheap))
        problems = [each.problem(self.criterion, request.budget, self.work.tuning) for each in baselines]
        found = [self._meeting(problem, ceiling, request.budget) for problem in problems]
        met = [result for result, is_met in found if is_met]
        return (max(met, key=lambda result: result.gain), True) if met else found[-1]

    def _cheap_actions(self) -> Bools:
        """The allowed ones, up to the first wide gap among their regrets past the lower quartile."""
        allowed, regret = self.baseline.allowed, -self.baseline.advantage
        regrets = np.sort(regret[allowed & (regret > 0) & np.isfinite(regret)])
        regrets = regrets[len(regrets) // 4 :]
        gaps = np.flatnonzero(regrets[1:] > WIDE_GAP * regrets[:-1])
        return allowed & ((regret <= regrets[gaps[0]]) | (self.optimum.policy > 0)) if len(gaps) else allowed

    def _meeting(self, problem: Problem, ceiling: float, budget: Budget) -> tuple[Evaluation, bool]:
        """Aim at the ceiling. Failing that, go as fast as ever larger budgets allow, and come back once it is met."""
        search = self._most_gain(problem, ceiling, None)
        if any(search.best_score[:2]):
            unbudgeted = budget.least_gain(self.optimum.gain) is None
            nearest, rungs = search.best, [rung * self._typical_loss for rung in LADDER if unbudgeted]
            for limited in [*(self._within(problem, rung) for rung in rungs if rung > 0), problem]:
                fastest = self.search(limited, [nearest], lambda _: [])
                nearest = fastest.best
                if fastest.best_score.objective <= ceiling or self.deadline.stopped:
                    break
            if fastest.best_score.objective > ceiling:
                return nearest, False
            if not self.criterion.whole:
                nearest = self._least_budget(fastest, ceiling, 0.5, math.inf).best
            search = self._most_gain(problem, ceiling, nearest)
        return search.tidy(), not any(search.best_score[:2])

    @cached_property
    def _typical_loss(self) -> float:
        """A guess at what speed costs: a tenth of what acting at random loses, unless dear actions inflate that."""
        optimum, allowed = self.optimum, self.baseline.allowed
        at_random = abs(optimum.gain - Evaluation(optimum.mdp, uniform(allowed)).gain) / 10
        regrets = np.where(allowed & (optimum.policy == 0), -self.baseline.advantage, np.inf).min(axis=1)
        cheapest_deviations = float(optimum.stationary @ np.where(np.isfinite(regrets), regrets, 0))
        return min(at_random, cheapest_deviations) if cheapest_deviations > 1e-6 * at_random else at_random

    def _within(self, problem: Problem, budget: float) -> Problem:
        """The problem with this budget in place of its own."""
        floor = gain_floor(self.optimum.mdp.r, self.optimum.gain - budget, self.optimum.gain)
        return replace(problem, constraints=[*self.baseline.constraints, floor])

    def rounded(self, request: Request, policy: Floats, parts: int) -> Evaluation | None:
        """A policy near this one with probabilities in multiples of 1 / parts, if one is found within the limits."""
        problem, given = self.problem(request), Evaluation(self.optimum.mdp, policy)
        for ceiling in request.speed.ceilings.values():
            problem = self._under(problem, ceiling, abs(self.optimum.gain - given.gain))
        with np.errstate(all="ignore"), one_blas_thread():
            return rounding.rounded(problem, policy, parts)

    def _under(self, problem: Problem, ceiling: float, at_stake: float) -> Problem:
        """The problem of losing the least, in units of the gain at stake, with the criterion under a ceiling."""
        return replace(problem, cost=(self.optimum.gain - self.optimum.mdp.r) / (at_stake or 1.0), ceiling=ceiling)

    def _thriftier(self, search: Search, value: float) -> Search:
        """If the last part of the budget bought next to nothing, a search that does without it."""
        slack = search.slack()
        if self.criterion.obstacle(search.best):
            search.to_beat += slack  # many policies tie here, and only rounding tells them apart
            return self._least_budget(search, value + slack, 0.5, slack)
        # Returns diminish, so the price at the margin tells the most that the slack can save.
        saving = min(slack / search.marginal_return, 0.5) if search.marginal_return else 0.5
        if saving < self.work.tuning.thrift(search.problem.space.n):
            return search
        return self._least_budget(search, value + slack, saving, slack)

    def _least_budget(self, search: Search, goal: float, saving: float, slack: float) -> Search:
        """The least budget that still reaches the goal, by bisection. Here the criterion is too flat to be a limit.

        If a smaller budget does better still, no more than `slack` of that is given back either.
        """
        problem, optimum, too_little, goal = search.problem, self.optimum, 0.0, min(goal, search.to_beat)
        if problem.score(optimum) <= search.best_score._replace(objective=goal):
            return Search(problem, self.deadline)
        given, kept = search, 1 - problem.tuning.thrift(problem.space.n)
        for attempt in range(MOST_BUDGETS):
            enough = optimum.gain - search.best.gain
            if kept * enough <= too_little + 1e-9 * abs(optimum.gain) or self.deadline.stopped:
                break
            if not too_little:
                budget = enough * (1 - saving) / 2**attempt
            else:  # if even the least saving fails, that ends it
                budget = kept * enough if search is given else math.sqrt(too_little * enough)
            thriftier = Search(self._within(problem, budget), self.deadline, goal)
            thriftier.to_beat = search.to_beat
            start = [Start(softened(search.best.policy, problem.space.allowed, self.baseline.advantage))]
            thriftier.run(start.copy, "Saving gain", problem.tuning.thrift_stages)
            if thriftier.best_score <= search.best_score._replace(objective=goal):
                search, goal = thriftier, min(goal, thriftier.best_score.objective + slack)
            else:
                too_little = budget
        return search

    def _most_gain(self, problem: Problem, ceiling: float, known: Evaluation | None) -> Search:
        """Maximise the gain with the criterion as a limit, from a policy that meets it or from scratch."""
        optimum = self.optimum
        at_stake = self._typical_loss if known is None else abs(optimum.gain - known.gain)
        search = Search(self._under(problem, ceiling, at_stake), self.deadline)
        if not any(search.best_score[:2]):
            return search
        if known is None:
            rules = self.rules(problem, [gain_floor(optimum.mdp.r, optimum.gain - at_stake, optimum.gain)])
            search.run(lambda: rules.starts(self.work.seed), "Planning")
        else:
            search.offer(known)
            search.run(lambda: [Start(known.policy, sharp=True)], "Saving gain")
        return search
