"""Trade-offs in the user's units: the fastest mixing within a budget, or the most gain at a given speed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from stablemix.deadline import Deadline
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.parameters import checked_seed
from stablemix.planning.baseline import Baseline, unconstrained
from stablemix.planning.constrained import side_constraints, within_limits
from stablemix.planning.criteria import Bound, MixingTime, Slem
from stablemix.planning.heuristics import uniform
from stablemix.planning.modes import is_fixed
from stablemix.planning.optimiser.limits import gain_floor
from stablemix.planning.optimiser.search import Criterion, Problem, Search, Start
from stablemix.planning.optimiser.space import SMALL
from stablemix.planning.optimiser.starts import softened, starts
from stablemix.planning.plan import Plan
from stablemix.planning.request import Request
from stablemix.planning.targeted import with_target

DEFAULT_GAIN_LOSS = 0.02
WORTHWHILE = 0.02  # of the gap: the least that a whole budget must buy at the margin
FORGONE = 4e-3  # of the gap, or of 0.19 if that is less: what may be given back to save gain


def plan_fast_mixing(mdp: MDP, request: Request, time_limit: float | None = None, seed: int | None = None) -> Plan:
    deadline, request = Deadline(time_limit), checked(mdp, request)
    return Tradeoff(mdp, request, deadline, seed).plan(request)


def checked(mdp: MDP, request: Request) -> Request:
    request = request.on(mdp)
    if request.max_mixing_time is not None:
        if request.max_slem is not None or request.criterion == "bound":
            raise ModelError('max_mixing_time cannot be combined with max_slem or criterion="bound".')
        request = replace(request, criterion="mixing_time")
    if request.max_slem is not None and request.criterion == "mixing_time":
        raise ModelError('max_slem limits the criteria "slem" and "bound". For "mixing_time", pass max_mixing_time.')
    if request.start is not None and request.criterion != "mixing_time":
        raise ModelError('start names the shock to recover from, which matters only for criterion="mixing_time".')
    limited = request.max_gain_loss, request.min_gain, request.max_slem, request.max_mixing_time, request.target
    return request if any(each is not None for each in limited) else replace(request, max_gain_loss=DEFAULT_GAIN_LOSS)


class Tradeoff:
    """One model, criterion, target and set of side limits, ready to be planned at any budget."""

    def __init__(self, mdp: MDP, request: Request, deadline: Deadline, seed: int | None) -> None:
        self.mdp, self.deadline, self.seed = mdp, deadline, checked_seed(seed)
        self.baseline = _baseline(mdp, request)
        start = None if request.start is None else request.start[mdp.analysed]
        criteria = {"slem": Slem(), "bound": Bound(), "mixing_time": MixingTime(request.epsilon, start)}
        self.criterion: Criterion = criteria[request.criterion]  # type: ignore[assignment]

    def figure(self, result: Evaluation) -> float:
        return self.criterion.figure(result)[0]

    def plan(self, request: Request, known: Sequence[Evaluation] = ()) -> Plan:
        """`known` are good policies for nearby requests: the result is no worse than those that fit."""
        optimum = self.baseline.optimum
        least_gain = request.least_gain(optimum.gain)
        if least_gain is not None and least_gain > optimum.gain + 1e-10 * abs(optimum.gain):
            raise PlanningError(
                f"min_gain={least_gain:.9g} is out of reach: the best gain is {optimum.gain:.9g}.",
                self.as_plan(optimum, request, "infeasible"),
            )
        least_gain = None if least_gain is None else min(least_gain, optimum.gain)
        ceiling = request.max_slem if request.max_mixing_time is None else request.max_mixing_time
        if ceiling is None:
            best, history = self._fastest(least_gain, known)
            return self.as_plan(best, request, self.deadline.outcome, history)
        best = self._under(least_gain, ceiling)
        if not self._meets(best, ceiling):
            raise PlanningError(
                f"No policy with {request.criterion} at most {ceiling:g} was found. "
                f"The best reached is {self.figure(best):.6g}, with gain {best.gain:.6g}; it is this error's `best`.",
                self.as_plan(best, request, "infeasible"),
            )
        return self.as_plan(best, request, self.deadline.outcome)

    def as_plan(self, best: Evaluation, request: Request, status: str, history: Sequence[float] = ()) -> Plan:
        stages = {"optimal": self.baseline.optimum, "refined": best}
        chosen = "optimal" if best is self.baseline.optimum else "refined"
        return Plan(self.mdp, stages, chosen, status, request, history=history)

    def _fastest(self, least_gain: float | None, known: Sequence[Evaluation]) -> tuple[Evaluation, list[float]]:
        """Minimise the criterion. Then, if more gain would buy next to nothing, win back what is not needed."""
        search = self._search(least_gain, known)
        best, optimum = search.best, self.baseline.optimum
        figure = sum(self.criterion.figure(best))
        if isinstance(self.criterion, MixingTime):
            best = self._richest(least_gain, figure, best) if best.gain < optimum.gain else best
        elif least_gain is None or search.marginal_return < WORTHWHILE * (1 - figure) or self._is_stuck(best):
            best = self._cheapest(min(figure + FORGONE * min(1 - figure, 0.19), self.figure(optimum)), best)
        return best, [*(step for step in search.history if step > self.figure(best)), self.figure(best)]

    def _is_stuck(self, result: Evaluation) -> bool:
        return isinstance(self.criterion, Slem) and is_fixed(result)

    def _search(self, least_gain: float | None, known: Sequence[Evaluation]) -> Search:
        search = Search(self.baseline.within(least_gain).problem(self.criterion), self.deadline)
        for result in known:
            search.offer(result)
        search.run(lambda: self._starts(search.problem, least_gain, known[-1:]))
        return search

    def _cheapest(self, goal: float, best: Evaluation) -> Evaluation:
        """The least budget that still reaches the goal, by bisection. Here the criterion is too flat to be a limit."""
        optimum, too_little = self.baseline.optimum, 0.0
        small = optimum.mdp.n_states <= SMALL
        for attempt in range(10 if small else 3):
            enough = optimum.gain - best.gain
            if self.deadline.stopped or enough <= 1.05 * too_little + 1e-9 * abs(optimum.gain):
                break
            cut = 1.1 if small and not attempt else 2 ** (attempt + 1)
            budget = math.sqrt(too_little * enough) if too_little else enough / cut
            search = Search(self.baseline.within(optimum.gain - budget).problem(self.criterion), self.deadline, goal)
            start = [Start(softened(best.policy, search.problem.space.allowed))]
            found = search.run(start.copy, "Saving gain", math.inf if small else 1)
            best, too_little = (found, too_little) if search.best_score[1] <= goal else (best, budget)
        return best

    def _meets(self, result: Evaluation, ceiling: float) -> bool:
        return sum(self.criterion.figure(result)) <= ceiling

    def _under(self, least_gain: float | None, ceiling: float) -> Evaluation:
        """The most gain with the criterion at most `ceiling`. Failing that, go as fast as possible and come back."""
        if self._meets(self.baseline.optimum, ceiling):
            return self.baseline.optimum
        best = self._richest(least_gain, ceiling, None)
        if self._meets(best, ceiling):
            return best
        best = self._search(least_gain, [best]).best
        if self._meets(best, ceiling) and not isinstance(self.criterion, MixingTime):
            best = self._cheapest(ceiling, best)
        return self._richest(least_gain, ceiling, best) if self._meets(best, ceiling) else best

    def _richest(self, least_gain: float | None, ceiling: float, known: Evaluation | None) -> Evaluation:
        """Maximise the gain with the criterion as a limit, from a policy that meets it or from scratch."""
        baseline = self.baseline.within(least_gain)
        optimum, unit = baseline.optimum, 0.2 if ceiling >= 1 else min(1 - ceiling, 0.2)
        poorer = known or Evaluation(optimum.mdp, uniform(baseline.allowed))
        at_stake = abs(optimum.gain - poorer.gain) / (1 if known else 10) or 1.0
        problem = baseline.problem(self.criterion, cost=-optimum.mdp.r * unit / at_stake, ceiling=ceiling, unit=unit)
        search = Search(problem, self.deadline)
        if known is None:
            return search.run(lambda: self._starts(problem, optimum.gain - at_stake, []))
        search.offer(known)
        return search.run(lambda: [Start(known.policy, sharp=problem.space.is_small)], "Saving gain")

    def _starts(self, problem: Problem, least_gain: float | None, warm: Sequence[Evaluation]) -> list[Start]:
        optimum = self.baseline.optimum
        budgets = [] if least_gain is None else [gain_floor(optimum.mdp.r, least_gain, optimum.gain)]
        return starts(problem, self.baseline.advantage, budgets, self.seed, [result.policy for result in warm])


def _baseline(mdp: MDP, request: Request) -> Baseline:
    constraints = side_constraints(request.limits, mdp)
    try:
        if request.target is not None:
            return with_target(mdp.core, request.target[mdp.analysed], constraints)
        return within_limits(unconstrained(mdp.core), constraints)
    except PlanningError as error:
        if error.best is None:
            raise
        best = Plan(mdp, {"nearest": error.best}, "nearest", "infeasible", request)
        reached = [
            f" {limit.name} must be {limit.bounds}, and the nearest policy has {value:.6g}."
            for limit, value in zip(request.limits, best.limit_values, strict=True)
            if not limit.at_least <= value <= limit.at_most
        ]
        raise PlanningError(f"{error}{''.join(reached)}", best) from None
