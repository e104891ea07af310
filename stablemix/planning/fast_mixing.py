"""Trade-offs in the user's units: the fastest mixing within a budget, or the most gain at a given speed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stablemix.arrays import Floats
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.planning.baseline import Baseline, unconstrained
from stablemix.planning.constrained import side_constraints, within_limits
from stablemix.planning.criteria import Bound, MixingTime, Slem
from stablemix.planning.heuristics import uniform
from stablemix.planning.optimiser.clock import Clock
from stablemix.planning.optimiser.limits import gain_floor
from stablemix.planning.optimiser.search import Criterion, Search
from stablemix.planning.optimiser.starts import softened, starts
from stablemix.planning.plan import Plan
from stablemix.planning.request import Request
from stablemix.planning.targeted import with_target

DEFAULT_GAIN_LOSS = 0.02
WORTHWHILE = 0.02  # of the gap: the least that a whole budget must buy at the margin
FORGONE = 1e-3  # of the gap: what may be given back to save gain that buys less


def plan_fast_mixing(mdp: MDP, request: Request, time_limit: float | None = None, seed: int | None = None) -> Plan:
    clock, request = Clock(time_limit), checked(mdp, request)
    return Tradeoff(mdp, request, clock, seed).plan(request)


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

    def __init__(self, mdp: MDP, request: Request, clock: Clock, seed: int | None) -> None:
        self.mdp, self.clock, self.seed = mdp, clock, seed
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
        baseline = self.baseline.within(least_gain and min(least_gain, optimum.gain))
        ceiling = request.max_slem if request.max_mixing_time is None else request.max_mixing_time
        if ceiling is None:
            best, history = self._fastest(baseline, least_gain, known)
        else:
            best, history = self._under(baseline, ceiling, request), []
        return self.as_plan(best, request, self.clock.outcome, history)

    def as_plan(self, best: Evaluation, request: Request, status: str, history: Sequence[float] = ()) -> Plan:
        stages = {"optimal": self.baseline.optimum, "refined": best}
        chosen = "optimal" if best is self.baseline.optimum else "refined"
        return Plan(self.mdp, stages, chosen, status, request, history=history)

    def _fastest(
        self, baseline: Baseline, least_gain: float | None, known: Sequence[Evaluation]
    ) -> tuple[Evaluation, list[float]]:
        """Minimise the criterion. Then, if more gain would buy next to nothing, win back what is not needed."""
        search = Search(baseline.problem(self.criterion), self.clock)
        for result in known:
            search.offer(result)
        warm = [softened(result.policy, baseline.allowed) for result in known[-1:]]
        best = search.run(lambda: self._starts(search, least_gain, warm))
        figure, optimum = sum(self.criterion.figure(best)), baseline.optimum
        if isinstance(self.criterion, MixingTime):
            ceiling, saturated = figure, True
        else:
            ceiling = min(figure + FORGONE * min(1 - figure, 0.25), self.figure(optimum))
            saturated = least_gain is None or search.marginal_return < WORTHWHILE * (1 - figure)
        if saturated and optimum.gain - best.gain > 1e-9 * abs(optimum.gain):
            best = self._richest(baseline, ceiling, optimum.gain - best.gain, [best.policy], best)
        return best, [*(step for step in search.history if step > self.figure(best)), self.figure(best)]

    def _under(self, baseline: Baseline, ceiling: float, request: Request) -> Evaluation:
        """The most gain with the criterion at most `ceiling`. Failing that, go as fast as possible and come back."""
        optimum = baseline.optimum
        if sum(self.criterion.figure(optimum)) <= ceiling:
            return optimum
        loss = abs(optimum.gain - Evaluation(optimum.mdp, uniform(baseline.allowed)).gain) / 10 or 1.0
        best = self._richest(baseline, ceiling, loss, None)
        if sum(self.criterion.figure(best)) <= ceiling:
            return best
        search = Search(baseline.problem(self.criterion), self.clock)
        search.offer(best)
        least_gain = request.least_gain(optimum.gain)
        best = search.run(lambda: self._starts(search, least_gain, [softened(best.policy, baseline.allowed)]))
        if sum(self.criterion.figure(best)) <= ceiling:
            return self._richest(baseline, ceiling, loss, [best.policy], best)
        words = {"slem": "SLEM", "bound": "bound", "mixing_time": "mixing time"}[request.criterion]
        raise PlanningError(
            f"No policy with a {words} of at most {ceiling:g} was found{' in the time' * self.clock.stopped}. The best "
            f"reached is {self.figure(best):.6g}, with gain {best.gain:.6g}; it is the `best` of this error.",
            self.as_plan(best, request, "infeasible"),
        )

    def _richest(
        self,
        baseline: Baseline,
        ceiling: float,
        loss: float,
        begin: list[Floats] | None,
        known: Evaluation | None = None,
    ) -> Evaluation:
        """Maximise the gain under a ceiling. `loss` is about how much gain is at stake."""
        unit = 0.2 if isinstance(self.criterion, MixingTime) else float(np.clip(1 - ceiling, 1e-9, 0.2))
        cost = -baseline.optimum.mdp.r * unit / loss
        search = Search(baseline.problem(self.criterion, cost=cost, ceiling=ceiling, unit=unit), self.clock)
        if known is not None:
            search.offer(known)
        return search.run(lambda: begin or self._starts(search, baseline.optimum.gain - loss, []), "Saving gain")

    def _starts(self, search: Search, least_gain: float | None, warm: list[Floats]) -> list[Floats]:
        problem, optimum = search.problem, self.baseline.optimum
        if warm and not problem.space.is_small:
            return warm
        budgets = [] if least_gain is None else [gain_floor(optimum.mdp.r, least_gain, optimum.gain)]
        count = 1 if not problem.space.is_small else 3 - len(warm) if problem.space.n > 10 else 6
        return warm + starts(problem, self.baseline.advantage, budgets, count, self.seed)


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
