"""Race several starts downhill, and keep the best feasible policy by its true values."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from stablemix.deadline import Deadline
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.optimize.constraints import holds
from stablemix.optimize.path import Path, Start
from stablemix.optimize.problem import Problem
from stablemix.optimize.tidy import TRACES, without_traces


class Search:
    """`best` is never worse than the anchor, so the search can be stopped at any time. It ends early at `goal`."""

    def __init__(self, problem: Problem, deadline: Deadline, goal: float = -math.inf) -> None:
        self.problem, self.deadline, self.goal = problem, deadline, goal
        self.best, self.best_score = problem.anchor, problem.score(problem.anchor)
        self.history = [float(problem.criterion.estimate(problem.anchor))]
        self.marginal_return = 0.0  # how much the objective would fall if the last constraint were one unit looser
        # Whatever is given back, the objective stays at or below this: the anchor's, and then the best rule's.
        self.to_beat = self.best_score.objective if self.best_score[:2] == (0, 0) else math.inf
        self._leader: Path | None = None

    def offer(self, result: Evaluation, slack: float = 0.0) -> None:
        """Keep a policy if it is feasible, and better than the best so far or within `slack` of it."""
        if holds(self.problem.constraints, result.occupancy):
            score = self.problem.score(result)
            better = score._replace(objective=score.objective - slack) < self.best_score
            if better and score.objective <= self.to_beat and self.problem.counts(result):
                self.best, self.best_score = result, score
                self.history.append(float(self.problem.criterion.estimate(result)))

    def rival(self, rules: Iterable[Evaluation]) -> None:
        """Offer simple rules that are within the limits. Nothing that loses to one of them is kept afterwards."""
        rivals = [self.problem.anchor]
        for rule in rules:
            self.offer(rule)
            rivals.append(rule)
        if self.problem.ceiling is None and self.best_score.over_recovery == 0:
            criterion = self.problem.criterion.rivalling(rivals)
            self.problem = replace(self.problem, criterion=criterion)
            self.best_score = self.problem.score(self.best)
            self.to_beat = self.best_score.objective

    def run(self, starts: Callable[[], list[Start]], description: str, stages: float = math.inf) -> Evaluation:
        """Race the starts through the first stage, then follow the best one to the end."""
        if not self.problem.space.has_choice or self.deadline.stopped or self.problem.is_hopeless:
            return self.best
        with np.errstate(all="ignore"):
            with self.deadline.working(description):
                self.deadline.tick()
                paths = [Path(self.problem, start) for start in starts()]
                if len(paths) > 1:
                    for path in paths:
                        self._advance(path, 1)
                leader = min(paths, key=lambda path: path.record)
                self._advance(leader, stages)
                if self.problem.is_costly_to_judge and leader.is_sound and not math.isnan(leader.unit):
                    leader.prune(leader.evaluate(), self.slack(), careful=False)  # so that one verdict serves both
                    leader.run(self._polish, self.deadline)
                leader.settle(self.deadline)
                self._judge()
                self.marginal_return = leader.usual_price
            if self.deadline.stopped and self._leader is not None:
                overtime = self.deadline.overtime()
                with overtime.working(description), suppress(PlanningError):
                    self._judge()
                    self._leader.settle(overtime)
                    self._judge()
        return self.best

    def slack(self) -> float:
        """What may be given back of the objective, for a tidier policy or to save gain."""
        problem = self.problem
        share = problem.tuning.negligible(problem.space.n)
        if problem.ceiling is not None:
            return 5 * share  # the cost is in units of the gain at stake
        return share * self._scale() + 1e-7 * abs(self.best_score.objective)

    def tidy(self) -> Evaluation:
        """Return to the anchor's action wherever that costs next to nothing, and readjust the other deviations."""
        path, problem, untidy, slack = self._leader, self.problem, self.best, self.slack()
        if problem.is_costly_to_judge:  # `run` has tidied already
            return untidy
        if path is None or untidy is problem.anchor or self.deadline.stopped or math.isnan(path.unit):
            return untidy
        with np.errstate(all="ignore"), self.deadline.working("Tidying"), suppress(PlanningError):
            attempts = (False, True) if problem.ceiling is None else (True,)
            for careful in attempts if (untidy.policy.max(axis=1) < 1).any() else ():
                path.prune(untidy, slack, careful)
                self._readjust(path, 0, 1.5 * slack)
                if self.best is not untidy or careful:
                    self._readjust(path, self._polish, 1.5 * slack if self.best is untidy else 0)
                    break
            if self.best is untidy:
                self.offer(problem.feasible(without_traces(untidy.policy, TRACES[-1])), slack)
        return self.best

    @property
    def _polish(self) -> int:
        return self.problem.tuning.evaluations(self.problem.tuning.polish, self.problem.space.n)

    def _readjust(self, path: Path, evaluations: int, slack: float) -> None:
        path.run(evaluations, self.deadline)
        path.settle(self.deadline)
        if path.is_sound:
            self.offer(path.evaluate(), slack)

    def _advance(self, path: Path, stages: float) -> None:
        """Stop early if the stages gain next to nothing, and go on if the last still gained much."""
        problem, self._leader, idle, is_brisk = self.problem, path, 0, False
        while stages > 0 and idle < problem.tuning.patience and not self._has_arrived() and path.next_stage(is_brisk):
            before = path.record
            reached = before if before < math.inf else self.best_score.objective
            path.descend(self.deadline)
            stages -= 1
            if problem.is_costly_to_judge and stages > 0:
                continue
            self._judge()
            if problem.cost is None and problem.criterion.obstacle(self.best):
                return
            if problem.ceiling is None and not problem.criterion.whole:  # those gain in leaps, at their last stages
                idle = idle + 1 if before - path.record < self.slack() else 0
                is_brisk = problem.tuning.brisk * self._scale() < reached - path.record

    def _scale(self) -> float:
        return self.problem.criterion.scale(self.problem.criterion.estimate(self.best))

    def _has_arrived(self) -> bool:
        return self.best_score.over_recovery == 0 and self.best_score.objective <= self.goal

    def _judge(self) -> None:
        path = self._leader
        if path is None or path.is_judged or not path.is_sound:
            return
        with suppress(PlanningError):  # this policy's chain is beyond the solvers, so it is no candidate
            score = self.problem.score(path.evaluate())
            path.record = min(path.record, score.objective + path.charge(score.over_ceiling))
            self.offer(path.evaluate())
        path.is_judged = True
