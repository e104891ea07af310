"""One start's way through a criterion's stages."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria.base import Progress, Stage
from stablemix.deadline import Deadline
from stablemix.evaluation import Evaluation
from stablemix.optimize import tidy
from stablemix.optimize.constraints import Linear
from stablemix.optimize.descent import Descent, Inequality
from stablemix.optimize.problem import Problem
from stablemix.optimize.space import Point, Smooth, smooth

MARGIN = 2e-4  # of a unit: how far under a ceiling to aim, until the aim proves true
RECOVERY_SHARPNESS = (30, 100, 200)  # of the soft maximum of the costs, stage by stage


class Start(NamedTuple):
    """A `sharp` start skips the smoothest approximations."""

    policy: Floats
    sharp: bool = False


class Path:
    """`record` is its best true objective so far, with any excess charged at the going price."""

    def __init__(self, problem: Problem, start: Start) -> None:
        self.problem, self.sharp = problem, start.sharp
        self.descent = Descent(problem.space, problem.coordinates, start.policy, problem.tuning.precondition)
        self.record, self.is_judged, self.unit = math.inf, False, math.nan
        self._stages, self._done, self._margin = self._all_stages(), list[Stage](), MARGIN
        self._result: Evaluation | None = None

    @property
    def is_sound(self) -> bool:
        return bool(np.isfinite(self.descent.point.law).all())

    def evaluate(self) -> Evaluation:
        """The true values of where it stands."""
        if self._result is None:
            self._result = self.problem.feasible(self.descent.point.policy)
        return self._result

    def price(self, inequality: int) -> float:
        """How much the objective would fall if an inequality were looser by one of its units."""
        multipliers = self.descent.sqp.multipliers
        return float(multipliers[inequality]) * self.unit if len(multipliers) else 0.0

    def next_stage(self) -> bool:
        """Take up the next stage, if there is one."""
        if not self.is_sound or (stage := next(self._stages, None)) is None:
            return False
        if not self._done:
            self.unit = stage.unit
        self._done.append(stage)
        return True

    def descend(self, deadline: Deadline) -> None:
        self._run(self.problem.tuning.evaluations(self._done[-1].evaluations, self.problem.space.n), deadline)

    def settle(self, deadline: Deadline) -> None:
        """Speed shrinks the default allowance for a recovery. Return to within what it is now."""
        recovery = self.problem.recovery
        for _ in range(4):
            if recovery is None or not self._done or not self.is_sound or recovery.excess(self.evaluate()) == 0:
                return
            self._run(self.problem.tuning.polish // 3, deadline)

    def tidy(self, policy: Floats, slack: float, trials: int, deadline: Deadline) -> None:
        """Go to a policy, drop the deviations that buy next to nothing, and readjust the others."""
        problem, multipliers = self.problem, self.descent.sqp.multipliers
        self.descent.point, self._result = Point(problem.space, policy, self.descent.point.law), None
        point, (objective, inequalities) = self.descent.point, self.functions()
        priced = [(price, each.excess) for price, each in zip(multipliers, inequalities, strict=False) if price > 0]

        def lagrangian(trial: Point) -> float:
            return objective(trial)[0] + sum(price * excess(trial)[0] for price, excess in priced)

        anchor = problem.anchor.policy
        gradient = point.gradient(smooth(self._done[-1].approximation, self.unit)(point)[1]())
        worth = policy * np.abs(gradient - (anchor * gradient).sum(axis=1, keepdims=True))
        policy = tidy.pruned(point, anchor, worth, lagrangian, slack, trials).policy
        self.descent = Descent(problem.space, problem.coordinates.on(policy > 0), policy, problem.tuning.precondition)
        self._run(problem.tuning.polish, deadline, (objective, inequalities))

    def _run(
        self, evaluations: int, deadline: Deadline, functions: tuple[Smooth, list[Inequality]] | None = None
    ) -> None:
        objective, inequalities = functions or self.functions()
        self._result, self.is_judged = None, False
        if self.is_sound:
            self.descent.run(objective, inequalities, evaluations, deadline)

    def functions(self) -> tuple[Smooth, list[Inequality]]:
        """The last stage's objective and inequalities: the constraints, the recovery's limit, and the ceiling."""
        problem, stage = self.problem, self._done[-1]
        inequalities = [Inequality.of(each) for each in problem.constraints]
        if problem.recovery is not None:
            sharpness = RECOVERY_SHARPNESS[-1 if self.sharp else min(len(self._done), len(RECOVERY_SHARPNESS)) - 1]
            inequalities.append(problem.recovery.inequality(self._allowance(), sharpness))
        if problem.ceiling is None or problem.cost is None:
            return smooth(stage.approximation, self.unit, cost=problem.cost), inequalities
        ceiling = Inequality(smooth(stage.approximation, self.unit, self._level(stage, problem.ceiling)))
        return Inequality.of(Linear(problem.cost, 0.0, 1.0)).excess, [*inequalities, ceiling]

    def _allowance(self) -> float:
        problem, point = self.problem, self.descent.point
        assert problem.recovery is not None
        if problem.recovery.most is not None:
            return problem.recovery.most
        steps = self.evaluate().chain.quick_time()
        return min(problem.recovery.allowance(float(np.vdot(point.occupancy, problem.anchor.mdp.r)), steps), 1e300)

    def _all_stages(self) -> Iterator[Stage]:
        """Under a ceiling the last stage is repeated briefly, to bring the true value up to it."""
        stage = None
        for stage in self.problem.criterion.stages(self._progress):
            yield stage
        if stage is not None and self.problem.ceiling is not None and stage.overshoot is None:
            yield from [stage._replace(evaluations=self.problem.tuning.polish)] * 3

    def _progress(self) -> Progress:
        return Progress(self.descent.point.chain, self.evaluate, self.problem.ceiling, self.sharp, self.problem.tuning)

    def _level(self, stage: Stage, ceiling: float) -> float:
        """The ceiling for the approximation, if it goes on differing from the true value by what it does now."""
        chain = self.descent.point.chain
        if stage.overshoot is None:
            over = self.problem.criterion.upper_bound(self.evaluate()) - ceiling
        else:
            over = stage.overshoot(chain)
        self._margin = self._margin / 3 if -2 * MARGIN * self.unit < over <= 0 else MARGIN
        return stage.approximation(chain)[0] - over - self._margin * self.unit
