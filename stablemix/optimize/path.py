"""One start's way through a criterion's stages."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria.base import Progress, Stage
from stablemix.deadline import Deadline, check_deadline
from stablemix.evaluation import Evaluation
from stablemix.optimize import tidy
from stablemix.optimize.constraints import Linear
from stablemix.optimize.descent import Descent, Inequality
from stablemix.optimize.problem import Guard, Problem
from stablemix.optimize.space import Point, Smooth, smooth

MARGIN = 2e-4  # of a unit: how far under a ceiling to aim, until the aim proves true
GUARD_MARGIN = 0.05  # of a unit: a guard is not what is being optimised, so it gets more room
UNSPENT = 0.02  # of a budget
RECOVERY_SHARPNESS = (30, 100, 200)  # of the soft maximum of the costs, stage by stage


class Start(NamedTuple):
    """A `sharp` start skips the smoothest approximations."""

    policy: Floats
    sharp: bool = False


class Path:
    """`record` is its best true objective so far, with any excess charged at the going price."""

    def __init__(self, problem: Problem, start: Start) -> None:
        self.problem, self.sharp, self._repeats = problem, start.sharp, 0
        self.descent = Descent(problem.space, problem.coordinates, start.policy)
        self.record, self.is_judged, self.unit = math.inf, False, math.nan
        self._stages, self._done, self._margin = self._all_stages(), list[Stage](), MARGIN
        self._result: Evaluation | None = None
        self._prices: list[float] = []
        self.is_guarded = False  # the guard is an inequality only once it has been broken, as it seldom is

    @property
    def is_sound(self) -> bool:
        return self.descent.point.is_sound

    def evaluate(self) -> Evaluation:
        """The true values of where it stands."""
        if self._result is None:
            self._result = self.problem.feasible(self.descent.point.policy)
        return self._result

    def price(self, inequality: int) -> float:
        """How much the objective would fall if an inequality were looser by one of its units."""
        multipliers = self.descent.sqp.multipliers
        return float(multipliers[inequality]) * self.unit if len(multipliers) else 0.0

    def next_stage(self, again: bool = False) -> bool:
        """Take up the next stage, if there is one. With `again`, the sharpest are repeated at the end."""
        stage = next(self._stages, None) if self.is_sound else None
        if stage is None and again and self.is_sound and self._repeats < round(self.problem.tuning.effort):
            self.sharp, self._stages, self._repeats = True, self._all_stages(), self._repeats + 1
            stage = next(self._stages, None)
        if stage is None:
            return False
        if not self._done:
            self.unit = stage.unit
        self._done.append(stage)
        return True

    def descend(self, deadline: Deadline) -> None:
        self.run(self.problem.tuning.evaluations(self._done[-1].evaluations, self.problem.space.n), deadline)
        self._prices.append(self.price(len(self.problem.constraints) - 1))
        occupancy = self.descent.point.occupancy
        if self.problem.ceiling is None and all(each.excess(occupancy) < -UNSPENT for each in self.problem.constraints):
            self.descent.sqp.forget()  # what holds the descent back is a curvature that was learnt at a kink

    @property
    def usual_price(self) -> float:
        """The last constraint's, over the stages. At a kink, one stage's can be anything."""
        return float(np.median(self._prices or [0]))

    def settle(self, deadline: Deadline) -> None:
        """Return to within the guard, and the default allowance for a recovery, which speed has shrunk."""
        for _ in range(4):
            if not self._done or not self.is_sound or self.problem.is_settled(self.evaluate()):
                return
            self.run(self.problem.tuning.polish // 3, deadline)

    def prune(self, best: Evaluation, slack: float, careful: bool) -> None:
        """Go to a policy, less the deviations that together buy at most `slack` of the objective.

        The last approximation judges that. It can be misled, so if `careful`, the true value must agree.
        """
        problem, anchor = self.problem, self.problem.anchor.policy
        point = Point(
            problem.space, problem.coordinates.nearest(best.policy), best.stationary + 1e-12 * self.descent.point.law
        )
        # The first stage's approximation is the smoothest, and the one that heeds the most starts.
        unit = 1.0 if problem.ceiling is None else self.unit**2 / max(self.price(-1), 1e-3 * self.unit)
        gradient = point.gradient(smooth(self._done[0].approximation, unit * slack)(point)[1]())
        worth = best.policy * np.abs(gradient - (anchor * gradient).sum(axis=1, keepdims=True))
        merits = [self._smooth_merit] if problem.ceiling is None else []
        if careful:
            merits.append(self._true_merit)
        limits = [(merit, merit(point) + slack) for merit in merits]
        trials = problem.tuning.evaluations(problem.tuning.tidy_trials, len(anchor))

        def is_cheap(policy: Floats) -> bool:
            check_deadline()
            balanced = problem.coordinates.on(policy > 0).balanced(policy)
            if not np.isfinite(balanced).all():
                return False
            trial = Point(problem.space, problem.coordinates.nearest(balanced), point.law)
            return trial.is_sound and all(merit(trial) <= most for merit, most in limits)

        policy = tidy.pruned(best.policy, anchor, np.nan_to_num(worth), is_cheap, trials)
        self.descent, self._result = Descent(problem.space, problem.coordinates.on(policy > 0), policy), None

    def _smooth_merit(self, point: Point) -> float:
        return smooth(self._done[-1].approximation, 1.0, cost=self.problem.cost)(point)[0]

    def _true_merit(self, point: Point) -> float:
        """The objective, with any excess over the ceiling at its going price."""
        problem = self.problem
        cost = 0.0 if problem.cost is None else float(np.vdot(point.occupancy, problem.cost))
        value = problem.criterion.estimate(Evaluation(problem.anchor.mdp, point.policy))
        return cost + (value if problem.ceiling is None else self.charge(max(value - problem.ceiling, 0)))

    def charge(self, over_ceiling: float) -> float:
        """What it would cost, at the going price, to come down by this much."""
        return over_ceiling * max(self.price(-1) / self.unit, 1e-3) / self.unit if over_ceiling else 0.0

    def run(self, evaluations: int, deadline: Deadline) -> None:
        """Descend on the present stage, and end within the constraints."""
        if self.is_sound:
            objective, inequalities = self.functions()
            self._result, self.is_judged = None, False
            self.descent.run(objective, inequalities, evaluations, deadline)

    def functions(self) -> tuple[Smooth, list[Inequality]]:
        """The last stage's objective and inequalities: the constraints, the recovery's limit, and the ceiling."""
        problem, stage = self.problem, self._done[-1]
        inequalities = [Inequality.of(each) for each in problem.constraints]
        if problem.recovery is not None:
            sharpness = RECOVERY_SHARPNESS[-1 if self.sharp else min(len(self._done), len(RECOVERY_SHARPNESS)) - 1]
            inequalities.append(problem.recovery.inequality(self._allowance(), sharpness))
        if problem.guard is not None and (self.is_guarded or problem.breaks_guard(self.evaluate())):
            self.is_guarded = True
            inequalities += self._guarding(problem.guard)
        if problem.ceiling is None or problem.cost is None:
            return smooth(stage.approximation, self.unit, cost=problem.cost), inequalities
        ceiling = Inequality(
            smooth(stage.approximation, self.unit, self._level(stage, problem.criterion.upper_bound, problem.ceiling))
        )
        return Inequality.of(Linear(problem.cost, 0.0, 1.0)).excess, [*inequalities, ceiling]

    def _guarding(self, guard: Guard) -> list[Inequality]:
        if not 0 < guard.most < math.inf:
            return []
        stage = next(guard.criterion.stages(lambda: self._progress()._replace(ceiling=guard.most)))
        level = self._level(stage, guard.criterion.estimate, guard.most) - GUARD_MARGIN * stage.unit
        return [Inequality(smooth(stage.approximation, stage.unit, level))]

    def _allowance(self) -> float:
        problem = self.problem
        assert problem.recovery is not None
        if problem.recovery.most is not None:
            return problem.recovery.most
        return min(problem.recovery.ample_allowance(self.evaluate(), 2), 1e300)

    def _all_stages(self) -> Iterator[Stage]:
        """Under a ceiling the last stage is repeated briefly, to bring the true value up to it."""
        stage = None
        for stage in self.problem.criterion.stages(self._progress):
            yield stage
        if stage is not None and self.problem.ceiling is not None and stage.overshoot is None:
            yield from [stage._replace(evaluations=self.problem.tuning.polish)] * 3

    def _progress(self) -> Progress:
        return Progress(self.descent.point.chain, self.evaluate, self.problem.ceiling, self.sharp, self.problem.tuning)

    def _level(self, stage: Stage, true_value: Callable[[Evaluation], float], ceiling: float) -> float:
        """The ceiling for the approximation, if it goes on differing from the true value by what it does now."""
        chain = self.descent.point.chain
        over = true_value(self.evaluate()) - ceiling if stage.overshoot is None else stage.overshoot(chain)
        self._margin = self._margin / 3 if -2 * MARGIN * self.unit < over <= 0 else MARGIN
        return stage.approximation(chain)[0] - over - self._margin * self.unit
