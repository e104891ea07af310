"""Trade-offs in the user's units: the fastest mixing within a budget, or the most gain at a given speed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from stablemix.criteria import Criterion
from stablemix.deadline import Deadline
from stablemix.evaluation import Evaluation
from stablemix.optimize.constraints import gain_floor
from stablemix.optimize.search import Problem, Search, Start
from stablemix.planning.baseline import Baseline
from stablemix.planning.options import Work
from stablemix.planning.rules import softened, starts, uniform

WORTHWHILE = 0.02  # of the criterion's scale: the least that a whole budget must buy at the margin
FORGONE = 4e-3  # of that scale, or of 0.19 if that is less: what may be given back to save gain


class Tradeoff:
    """One baseline and criterion, ready to be planned at any budget."""

    def __init__(self, baseline: Baseline, criterion: Criterion, work: Work, deadline: Deadline) -> None:
        self.baseline, self.criterion, self.work, self.deadline = baseline, criterion, work, deadline
        self.optimum, self.tuning = baseline.optimum, work.tuning

    def meets(self, result: Evaluation, ceiling: float) -> bool:
        return self.criterion.value(result) + self.criterion.error(result) <= ceiling

    def fastest(self, least_gain: float | None, known: Sequence[Evaluation] = ()) -> tuple[Evaluation, list[float]]:
        """Minimise the criterion. Then, if more gain would buy next to nothing, win back what is not needed.

        `known` are good policies for nearby requests: the result is no worse than those that fit. It comes with the
        criterion's history.
        """
        search, criterion = self._search(least_gain, known), self.criterion
        best = search.best
        value = criterion.value(best) + criterion.error(best)
        scale = criterion.scale(value)
        if criterion.whole:
            best = self._most_gain(least_gain, value, best) if best.gain < self.optimum.gain else best
        elif least_gain is None or search.marginal_return < WORTHWHILE * scale or criterion.obstacle(best):
            best = self._least_budget(min(value + FORGONE * min(scale, 0.19), criterion.value(self.optimum)), best)
        final = float(criterion.value(best))
        return best, [*(step for step in search.history if step > final), final]

    def under(self, least_gain: float | None, ceiling: float) -> Evaluation:
        """The most gain with the criterion at most `ceiling`. Failing that, go as fast as possible and come back."""
        if self.meets(self.optimum, ceiling):
            return self.optimum
        best = self._most_gain(least_gain, ceiling, None)
        if self.meets(best, ceiling):
            return best
        best = self._search(least_gain, [best]).best
        if self.meets(best, ceiling) and not self.criterion.whole:
            best = self._least_budget(ceiling, best)
        return self._most_gain(least_gain, ceiling, best) if self.meets(best, ceiling) else best

    def _problem(self, least_gain: float | None) -> Problem:
        return self.baseline.within(least_gain).problem(self.criterion, self.tuning)

    def _search(self, least_gain: float | None, known: Sequence[Evaluation]) -> Search:
        search = Search(self._problem(least_gain), self.deadline)
        for result in known:
            search.offer(result)
        search.run(lambda: self._starts(search.problem, least_gain, known[-1:]), "Planning")
        return search

    def _least_budget(self, goal: float, best: Evaluation) -> Evaluation:
        """The least budget that still reaches the goal, by bisection. Here the criterion is too flat to be a limit."""
        optimum, too_little = self.optimum, 0.0
        small = optimum.mdp.n_states <= self.tuning.small
        for attempt in range(10 if small else 3):
            enough = optimum.gain - best.gain
            if self.deadline.stopped or enough <= 1.05 * too_little + 1e-9 * abs(optimum.gain):
                break
            cut = 1.1 if small and not attempt else 2 ** (attempt + 1)
            budget = math.sqrt(too_little * enough) if too_little else enough / cut
            search = Search(self._problem(optimum.gain - budget), self.deadline, goal)
            start = [Start(softened(best.policy, search.problem.space.allowed))]
            found = search.run(start.copy, "Saving gain", math.inf if small else 1)
            if search.best_score.objective <= goal:
                best = found
            else:
                too_little = budget
        return best

    def _most_gain(self, least_gain: float | None, ceiling: float, known: Evaluation | None) -> Evaluation:
        """Maximise the gain with the criterion as a limit, from a policy that meets it or from scratch."""
        problem, optimum = self._problem(least_gain), self.optimum
        unit = problem.unit if self.criterion.timed else min(self.criterion.scale(ceiling), problem.unit)
        if known is None:  # a guess at the loss: a tenth of what acting at random loses
            at_stake = abs(optimum.gain - Evaluation(optimum.mdp, uniform(problem.space.allowed)).gain) / 10
        else:
            at_stake = abs(optimum.gain - known.gain)
        problem = replace(problem, cost=-optimum.mdp.r * unit / (at_stake or 1.0), ceiling=ceiling, unit=unit)
        search = Search(problem, self.deadline)
        if known is None:
            return search.run(lambda: self._starts(problem, optimum.gain - at_stake, []), "Planning")
        search.offer(known)
        return search.run(lambda: [Start(known.policy, sharp=True)], "Saving gain")

    def _starts(self, problem: Problem, least_gain: float | None, warm: Sequence[Evaluation]) -> list[Start]:
        budgets = [] if least_gain is None else [gain_floor(self.optimum.mdp.r, least_gain, self.optimum.gain)]
        return starts(problem, self.baseline.advantage, budgets, self.work.seed, [result.policy for result in warm])
