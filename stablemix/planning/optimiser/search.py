"""Descend on ever sharper stand-ins for a criterion, and keep the best feasible policy by its true figures."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from stablemix.arrays import Floats
from stablemix.deadline import Deadline
from stablemix.errors import PlanningError
from stablemix.planning.optimiser.descent import Descent
from stablemix.planning.optimiser.limits import Constraint, blended, holds
from stablemix.planning.optimiser.rows import Rows
from stablemix.planning.optimiser.space import Point, Slope, Smooth, Space, policy_of

RACE = 2  # stages that every start gets, before the best goes on alone
LONG_RACE = 5  # where stages are cheap, yet local optima are many
MARGIN = 2e-4  # how far under a ceiling to aim, until the aim proves true
NEGLIGIBLE = 1e-6  # probabilities below this are dropped, if that costs nothing


class Stage(NamedTuple):
    """A smooth stand-in, and the work to spend on it. Where true figures are costly, only some stages get them.

    `overshoot` says how far a point is above the problem's ceiling in the stand-in's units, if those differ.
    """

    smooth: Smooth
    evaluations: int
    judged: bool = True
    overshoot: Callable[[Point], float] | None = None


class Start(NamedTuple):
    """A `sharp` start skips the smoothest stand-ins, which would draw it into the same basin as the others."""

    policy: Floats
    sharp: bool = False


class Criterion(Protocol):
    def figure(self, result: Any) -> tuple[float, float]:
        """The true figure and its error. Lower is better."""

    def stages(self, path: "Path") -> Iterator[Stage]: ...


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise xᵀcost + criterion within the constraints; or xᵀcost alone, with the criterion under a `ceiling`.

    `anchor` holds the true figures of a policy that meets the constraints. `unit` is the size of a large
    change in the objective. `admits` can veto a result.
    """

    space: Space
    rows: Rows
    criterion: Criterion
    cost: Floats
    constraints: list[Constraint]
    anchor: Any
    unit: float = 0.2
    ceiling: float | None = None
    admits: Callable[[Any], bool] = field(default=lambda result: True)


class Search:
    """`best` is never worse than the anchor, so the search can be stopped at any time. It ends early at `goal`."""

    def __init__(self, problem: Problem, deadline: Deadline, goal: float = -math.inf) -> None:
        self.problem, self.deadline, self.goal = problem, deadline, goal
        self.best, self.history = problem.anchor, [problem.criterion.figure(problem.anchor)[0]]
        self.best_score = self.score(problem.anchor, doubt=-1)
        self.leader: Path | None = None

    @property
    def marginal_return(self) -> float:
        """How much the objective would fall if the last constraint were looser by one of its units."""
        multipliers = self.leader.descent.multipliers if self.leader else np.zeros(0)
        return float(multipliers[-1]) * self.problem.unit if len(multipliers) else 0.0

    def score(self, result: Any, doubt: int = 1) -> tuple[float, float]:
        """(how far above the ceiling, objective). A figure's error counts against any change."""
        figure, error = self.problem.criterion.figure(result)
        cost, ceiling = float(np.vdot(result.occupancy, self.problem.cost)), self.problem.ceiling
        return (0.0, cost + figure + doubt * error) if ceiling is None else (max(figure + error - ceiling, 0), cost)

    def offer(self, result: Any, slack: float = 0.0) -> None:
        if holds(self.problem.constraints, result.occupancy):
            score = self.score(result)
            if (score[0], score[1] - slack) < self.best_score and self.problem.admits(result):
                self.best, self.best_score = result, score
                self.history.append(self.problem.criterion.figure(result)[0])

    def feasible(self, policy: Floats) -> Any:
        """The true figures of a policy, blended towards the anchor if it breaks a constraint."""
        problem = self.problem
        result = problem.space.evaluate(policy)
        if holds(problem.constraints, result.occupancy):
            return result
        occupancy = blended(problem.constraints, problem.anchor.occupancy, result.occupancy)
        return problem.space.evaluate(policy_of(occupancy, policy))

    def run(self, starts: Callable[[], list[Start]], description: str = "Planning", stages: float = math.inf) -> Any:
        """Race the starts through the first stages, then follow the best one to the end."""
        path = None
        if self.problem.space.has_choice:
            with self.deadline.working(description), np.errstate(all="ignore"):
                self.deadline.tick()
                paths = [Path(self, start) for start in starts()]
                for path in paths if len(paths) > 1 else []:
                    path.advance(LONG_RACE if 10 < self.problem.space.n <= 64 else RACE)
                path = self.leader = min(paths, key=lambda each: each.record)
                path.advance(stages)
                self._tidy()
        # The path may have been cut short, or have ended on a stage that is not judged.
        if path is not None and np.isfinite(path.policy).all():
            with np.errstate(all="ignore"):
                path.judge()
        return self.best

    def _tidy(self) -> None:
        policy = np.where(self.best.policy < NEGLIGIBLE, 0, self.best.policy)
        if (policy != self.best.policy).any() and self.problem.space.n <= 2000:
            self.offer(self.problem.space.evaluate(policy_of(policy, policy)), slack=1e-5 * self.problem.unit)


class Path:
    """One start's way through the stages. `result` has the true figures of where it stands.

    `record` is its best objective so far, with any excess over the ceiling charged at the going price.
    """

    def __init__(self, search: Search, start: Start) -> None:
        self.search, self.problem, self.sharp = search, search.problem, start.sharp
        self.descent = Descent(self.problem.rows.coordinates(start.policy))
        self.policy = self.problem.rows.policy(self.descent.theta)[0]
        self.record, self._margin = math.inf, MARGIN
        self._stages, self._result = self.problem.criterion.stages(self), None

    @property
    def result(self) -> Any:
        if self._result is None:
            self._result = self.search.feasible(self.policy)
        return self._result

    @property
    def point(self) -> Point:
        return Point(self.problem.space, self.policy)

    def advance(self, stages: float) -> None:
        while stages > 0 and self._worth_going_on() and (stage := next(self._stages, None)):
            self._descend(stage)
            if stage.judged:
                self.judge()
            stages -= 1

    def _worth_going_on(self) -> bool:
        return bool(np.isfinite(self.policy).all()) and self.search.best_score[1] > self.search.goal

    def judge(self) -> None:
        try:
            over, objective = self.search.score(self.result)
            self.record = min(self.record, objective + (over and over * max(self.descent.multipliers[-1:], default=1)))
            self.search.offer(self.result)
        except PlanningError:  # this policy's chain is beyond the solvers, so it is no candidate
            pass

    def _descend(self, stage: Stage) -> None:
        problem, level = self.problem, self._level(stage)

        def at(theta: Floats) -> _Trial:
            return _Trial(problem, stage.smooth, level, theta)

        def timed(theta: Floats) -> _Trial:
            self.search.deadline.tick()
            return at(theta)

        try:
            self.descent.run(timed, stage.evaluations, tolerance=1e-8)
        finally:
            tolerances = np.array([each.tolerance for each in problem.constraints] + [0.0] * (level is not None))
            theta = self.descent.restored(at, at(self.descent.theta), tolerances).theta
            policy = problem.rows.policy(theta)[0]
            if np.isfinite(policy).all():  # a target can defeat the tilt
                self.policy, self._result = policy, None

    def _level(self, stage: Stage) -> float | None:
        """The ceiling for the stand-in, if it goes on differing from the true figure by what it does now."""
        problem, point = self.problem, self.point
        if problem.ceiling is None:
            return None
        over = (
            stage.overshoot(point) if stage.overshoot else sum(problem.criterion.figure(self.result)) - problem.ceiling
        )
        self._margin = self._margin / 3 if -2 * MARGIN * problem.unit < over <= 0 else MARGIN
        return stage.smooth(point)[0] - over - self._margin * problem.unit


class _Trial:
    """The problem at one θ, in the form that `Descent` takes."""

    def __init__(self, problem: Problem, smooth: Smooth, level: float | None, theta: Floats) -> None:
        self.problem, self.smooth, self.level, self.theta = problem, smooth, level, theta
        policy, self.pull_back = problem.rows.policy(theta)
        self.point = Point(problem.space, policy)

    @cached_property
    def _criterion(self) -> tuple[float, Callable[[], Slope]]:
        return self.smooth(self.point) if np.isfinite(self.point.law).all() else (math.inf, Slope)

    @cached_property
    def value(self) -> float:
        cost = float(np.vdot(self.point.occupancy, self.problem.cost))
        return (cost + (self._criterion[0] if self.level is None else 0)) / self.problem.unit

    @cached_property
    def gradient(self) -> Floats:
        direct, through = self._criterion[1]() if self.level is None else Slope()
        return self._pulled(Slope(direct, self.problem.cost + (0 if through is None else through))) / self.problem.unit

    @cached_property
    def excess(self) -> Floats:
        own = [] if self.level is None else [(self._criterion[0] - self.level) / self.problem.unit]
        return np.array([each.excess(self.point.occupancy) for each in self.problem.constraints] + own)

    @cached_property
    def jacobian(self) -> Floats:
        rows = [self._pulled(Slope(0.0, each.slope(self.point.occupancy))) for each in self.problem.constraints]
        own = [] if self.level is None else [self._pulled(self._criterion[1]()) / self.problem.unit]
        return np.reshape(rows + own, (-1, len(self.theta)))

    def _pulled(self, slope: Slope) -> Floats:
        return self.pull_back(slope.total(self.point))
