"""Descend on ever sharper approximations to a criterion, and keep the best feasible policy by its true values."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria.base import Criterion, Progress, Stage
from stablemix.deadline import Deadline
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.optimize.constraints import Constraint, Linear, blended, holds
from stablemix.optimize.coordinates import Coordinates
from stablemix.optimize.descent import Descent, Inequality
from stablemix.optimize.space import Space, policy_of, smooth
from stablemix.tuning import Tuning

MARGIN = 2e-4  # how far under a ceiling to aim, until the aim proves true
NEGLIGIBLE = 1e-6  # probabilities below this are dropped, if that costs nothing


class Start(NamedTuple):
    """A `sharp` start skips the smoothest approximations."""

    policy: Floats
    sharp: bool = False


class Score(NamedTuple):
    """Lower is better, and the first field counts first."""

    over_ceiling: float
    objective: float


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise xᵀcost + criterion within the constraints; or xᵀcost alone, with the criterion under a `ceiling`.

    `anchor` is a policy that meets the constraints. `admits` can veto a result. `unit` is the size of a large change
    in the criterion's approximations.
    """

    space: Space
    coordinates: Coordinates
    criterion: Criterion
    constraints: list[Constraint]
    anchor: Evaluation
    admits: Callable[[Evaluation], bool]
    tuning: Tuning
    cost: Floats | None = None
    ceiling: float | None = None
    unit: float = 0.2

    def score(self, result: Evaluation) -> Score:
        """A value's error counts against any change: it lowers the anchor's objective, and raises the others'."""
        value, error = float(self.criterion.value(result)), self.criterion.error(result)
        cost = 0.0 if self.cost is None else float(np.vdot(result.occupancy, self.cost))
        if self.ceiling is not None:
            return Score(max(value + error - self.ceiling, 0), cost)
        return Score(0.0, cost + value + (-error if result is self.anchor else error))

    def feasible(self, policy: Floats) -> Evaluation:
        """The true values of a policy, blended towards the anchor if it breaks a constraint."""
        result = Evaluation(self.anchor.mdp, policy)
        if holds(self.constraints, result.occupancy):
            return result
        occupancy = blended(self.constraints, self.anchor.occupancy, result.occupancy)
        return Evaluation(self.anchor.mdp, policy_of(occupancy, policy))


class Search:
    """`best` is never worse than the anchor, so the search can be stopped at any time. It ends early at `goal`."""

    def __init__(self, problem: Problem, deadline: Deadline, goal: float = -math.inf) -> None:
        self.problem, self.deadline, self.goal = problem, deadline, goal
        self.best, self.best_score = problem.anchor, problem.score(problem.anchor)
        self.history = [float(problem.criterion.value(problem.anchor))]
        self._leader: Path | None = None

    @property
    def marginal_return(self) -> float:
        """How much the objective would fall if the last constraint were looser by one of its units."""
        if self._leader is None or not self.problem.constraints:
            return 0.0
        return self._leader.price(len(self.problem.constraints) - 1) * self.problem.unit

    def offer(self, result: Evaluation, slack: float = 0.0) -> None:
        """Keep a policy if it is feasible, and better than the best so far or within `slack` of it."""
        if holds(self.problem.constraints, result.occupancy):
            score = self.problem.score(result)
            if score._replace(objective=score.objective - slack) < self.best_score and self.problem.admits(result):
                self.best, self.best_score = result, score
                self.history.append(float(self.problem.criterion.value(result)))

    def run(self, starts: Callable[[], list[Start]], description: str, stages: float = math.inf) -> Evaluation:
        """Race the starts through the first stages, then follow the best one to the end."""
        if not self.problem.space.has_choice:
            return self.best
        tuning = self.problem.tuning
        with np.errstate(all="ignore"):
            with self.deadline.working(description):
                self.deadline.tick()
                paths = [Path(self.problem, start) for start in starts()]
                if len(paths) > 1:
                    for path in paths:
                        self._advance(path, tuning.long_race if 10 < self.problem.space.n <= 64 else tuning.race)
                self._advance(min(paths, key=lambda path: path.record), stages)
                self._judge()
                self._tidy()
            self._judge()  # where the deadline stopped it
        return self.best

    def _advance(self, path: "Path", stages: float) -> None:
        self._leader = path
        while stages > 0 and self.best_score.objective > self.goal and path.descend(self.deadline):
            if self.problem.space.n <= self.problem.tuning.small or self.problem.ceiling is not None:
                self._judge()
            stages -= 1

    def _judge(self) -> None:
        path = self._leader
        if path is None or path.is_judged or not np.isfinite(path.descent.point.law).all():
            return
        path.is_judged = True
        with suppress(PlanningError):  # this policy's chain is beyond the solvers, so it is no candidate
            over, objective = self.problem.score(path.evaluate())
            path.record = min(path.record, objective + over * path.price(-1) if over else objective)
            self.offer(path.evaluate())

    def _tidy(self) -> None:
        policy = np.where(self.best.policy < NEGLIGIBLE, 0, self.best.policy)
        if (policy != self.best.policy).any() and self.problem.space.n <= 2000:
            self.offer(Evaluation(self.best.mdp, policy_of(policy, policy)), slack=1e-5 * self.problem.unit)


class Path:
    """One start's way through the criterion's stages.

    `record` is its best true objective so far, with any excess over the ceiling charged at the going price.
    """

    def __init__(self, problem: Problem, start: Start) -> None:
        self.problem, self.sharp = problem, start.sharp
        self.descent = Descent(problem.space, problem.coordinates, start.policy)
        self.record, self.is_judged = math.inf, False
        self._margin, self._stages = MARGIN, self._all_stages()
        self._result: Evaluation | None = None

    def evaluate(self) -> Evaluation:
        if self._result is None:
            self._result = self.problem.feasible(self.descent.point.policy)
        return self._result

    def price(self, constraint: int) -> float:
        multipliers = self.descent.sqp.multipliers
        return float(multipliers[constraint]) if len(multipliers) else 0.0

    def descend(self, deadline: Deadline) -> bool:
        """Run the next stage, if there is one."""
        if not np.isfinite(self.descent.point.law).all() or (stage := next(self._stages, None)) is None:
            return False
        problem, inequalities = self.problem, [Inequality.of(each) for each in self.problem.constraints]
        if problem.ceiling is None or problem.cost is None:
            objective = smooth(stage.approximation, problem.unit, cost=problem.cost)
        else:
            objective = Inequality.of(Linear(problem.cost, 0.0, problem.unit)).excess
            inequalities.append(Inequality(smooth(stage.approximation, problem.unit, self._level(stage))))
        self._result, self.is_judged = None, False
        self.descent.run(objective, inequalities, problem.tuning.evaluations(stage.evaluations), deadline)
        return True

    def _all_stages(self) -> Iterator[Stage]:
        """Under a ceiling the last stage is repeated briefly, to bring the true value up to it."""
        stage = None
        for stage in self.problem.criterion.stages(self._progress):
            yield stage
        if stage is not None and self.problem.ceiling is not None:
            yield from [stage._replace(evaluations=15)] * 3

    def _progress(self) -> Progress:
        return Progress(self.descent.point.chain, self.evaluate, self.problem.ceiling, self.sharp, self.problem.tuning)

    def _level(self, stage: Stage) -> float:
        """The ceiling for the approximation, if it goes on differing from the true value by what it does now."""
        problem, chain = self.problem, self.descent.point.chain
        assert problem.ceiling is not None
        if stage.overshoot is None:
            over = problem.criterion.value(self.evaluate()) + problem.criterion.error(self.evaluate()) - problem.ceiling
        else:
            over = stage.overshoot(chain)
        self._margin = self._margin / 3 if -2 * MARGIN * problem.unit < over <= 0 else MARGIN
        return stage.approximation(chain)[0] - over - self._margin * problem.unit
