"""Solve the surrogate with the one optimiser, and prove how near the result is to the optimum."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from stablemix.arrays import Floats
from stablemix.deadline import Deadline
from stablemix.planning.criteria.singular import DENSE_UP_TO, Softness, dual_matrix, sharpened, soft_norm
from stablemix.planning.optimiser.limits import Ball, Constraint, gain_floor
from stablemix.planning.optimiser.rows import Rows
from stablemix.planning.optimiser.search import Path, Problem, Search, Stage, Start
from stablemix.planning.optimiser.space import Point, Slope, policy_of
from stablemix.planning.optimiser.starts import tuned_softmax
from stablemix.planning.surrogate.program import Program, Solution

CLOSE_ENOUGH = 5e-4  # of the weight
BARRIER = 4.0  # divided by p, it is what the barrier can cost
# (p, evaluations) of each stage
EXACT = ((16, 30), (64, 40), (256, 60), (1024, 80), (4096, 100), (32768, 100))
PROBED = ((32, 40), (128, 50), (512, 70), (2048, 90), (8192, 90))
ROUGH = ((32, 30), (128, 40), (512, 40), (2048, 30))


def solve_natively(program: Program, advantage: Floats, deadline: Deadline, rough: bool = False) -> Solution:
    """With `rough`, a large model gets a fraction of the work: enough for a start that will be refined."""
    optimum, space = program.optimum, program.space
    constraints: list[Constraint] = [Ball(optimum.occupancy, program.delta, program.pair_of_choice)]
    if program.least_gain is not None:
        constraints.append(gain_floor(program.reward, program.least_gain, optimum.gain))
    criterion, anchor = Penalty(program, rough), space.evaluate(program.per_choice(optimum.policy))
    problem = Problem(space, Rows(space.allowed), criterion, -program.reward / program.weight, constraints, anchor)
    search = Search(problem, deadline)
    best = search.run(lambda: [_start(program, problem, advantage)], "Surrogate")
    gap = program.weight * max(search.best_score[1] - criterion.floor, 0) if space.has_choice else 0.0
    return Solution(program.x(best.occupancy), -program.weight * search.best_score[1], gap)


def _start(program: Program, problem: Problem, advantage: Floats) -> Start:
    """The tuned softmax, held back from states of little weight: mass there makes the norm explode."""
    space, weights = program.space, program.q**2
    lighter = (space.successors @ (1 / weights)).reshape(space.allowed.shape) * weights[space.owner, None]
    policy = tuned_softmax(problem, program.per_choice(advantage), problem.constraints)
    policy = np.where(problem.anchor.policy > 0, policy, policy / np.maximum(lighter, 1) / 5)
    return Start(policy_of(policy, policy))


class Penalty:
    """The program's norm as a criterion. `floor` is the best lower bound so far on norm − gain / w."""

    def __init__(self, program: Program, rough: bool) -> None:
        self.program, self.rough, self.floor = program, rough, -program.optimum.gain / program.weight

    def figure(self, result: Any) -> tuple[float, float]:
        return self.program.penalty(result.occupancy), 0.0

    def stages(self, path: Path) -> Iterator[Stage]:
        program, softness = self.program, Softness(0)
        exact = program.space.n <= DENSE_UP_TO or program.norm == "frobenius"
        schedule = EXACT if exact else ROUGH if self.rough else PROBED
        for p, evaluations in schedule:
            norm = 0 if exact or p <= 32 else self.soft_norm(path.point.occupancy, softness)[0]
            softness = sharpened(softness, norm, p)
            if softness.seed in (2, 4):  # the curvature of the far softer stages misleads
                path.descent.forget()
            yield Stage(partial(self.smooth, softness=softness), evaluations, judged=exact and p >= 256)
            if exact and p >= 256:  # probes are too noisy to give a useful dual point
                self.floor = max(self.floor, self.lower_bound(path, p))
                if path.search.best_score[1] - self.floor < CLOSE_ENOUGH:
                    return

    def smooth(self, point: Point, softness: Softness) -> tuple[float, Callable[[], Slope]]:
        """The soft norm, and a logarithmic barrier. Without it a state's mass can vanish, and its gradient too."""
        x = np.where(point.space.allowed, point.occupancy + 1e-12, 1)
        barrier = BARRIER / softness.p / point.space.allowed.sum()
        value, gradient = self.soft_norm(point.occupancy, softness)
        return value - barrier * np.log(x).sum(), lambda: Slope(0.0, self.to_occupancy(gradient()) - barrier / x)

    def soft_norm(self, occupancy: Floats, softness: Softness) -> tuple[float, Callable[[], Floats]]:
        entries = self.program.weighted_flow(occupancy)
        if self.program.norm == "spectral":
            return soft_norm(self.program.space.pattern, entries, self.program.q, softness)
        value = float(np.hypot(self.program.penalty(occupancy), 1 / softness.p))
        return value, lambda: entries / value

    def to_occupancy(self, gradient: Floats) -> Floats:
        space = self.program.space
        return (space.from_flow @ (self.program.weighting * gradient)).reshape(space.allowed.shape)

    def lower_bound(self, path: Path, p: int) -> float:
        """Weak duality: replace the norm and the constraints by tangents, and minimise the linear rest.

        With A(s) the most that a change of action in s lowers that rest, no occupancy lowers it by more than
        Σ η(s) A(s). The optimum has Σ η² / q² ≤ 1 + norm², so Cauchy-Schwarz bounds that sum.
        """
        program, problem, point = self.program, path.problem, path.point
        x, space = point.occupancy, program.space
        entries = program.weighted_flow(x)
        if program.norm == "frobenius":
            size = max(program.penalty(x), 1e-9)
            touch, dual = program.penalty(x) ** 2 / size, entries / size
        else:
            touch, dual = dual_matrix(space.pattern, entries, program.q, p)
        level, slope = touch + float(np.vdot(x, problem.cost)), problem.cost + self.to_occupancy(dual)
        for multiplier, constraint in zip(problem.unit * path.descent.multipliers, problem.constraints, strict=False):
            level, slope = level + multiplier * constraint.excess(x), slope + multiplier * constraint.slope(x)
        values = point.values(slope)
        regret = (point.policy * values).sum(axis=1) - np.where(space.allowed, values, np.inf).min(axis=1)
        regret = np.bincount(space.owner, space.share * regret, space.n)
        largest_norm = path.search.best_score[1] + program.optimum.gain / program.weight
        most = min(regret.max(), np.hypot(1, largest_norm) * np.linalg.norm(program.q * regret))
        return float(np.nan_to_num(level - most, nan=-np.inf))
