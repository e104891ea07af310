"""What the search is asked: an objective, its constraints, and how policies are ranked by their true values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.chains.periods import cycles
from stablemix.chains.structure import blocks
from stablemix.criteria import CRITERIA, Criterion
from stablemix.evaluation import Evaluation
from stablemix.optimize.constraints import Constraint, blended, holds
from stablemix.optimize.coordinates import Coordinates
from stablemix.optimize.recovery import RecoveryLimit
from stablemix.optimize.space import Space, policy_of
from stablemix.tuning import Tuning


class Score(NamedTuple):
    """Lower is better, and an earlier field counts first."""

    over_recovery: float
    over_ceiling: float
    shortfall: float
    objective: float


class Guard(NamedTuple):
    """A second criterion, which a policy must keep at or under `most` in order to count."""

    criterion: Criterion
    most: float


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise xᵀcost + criterion within the constraints; or xᵀcost alone, with the criterion under a `ceiling`.

    `anchor` is a policy that meets the constraints. `admits` can veto a result.
    """

    space: Space
    coordinates: Coordinates
    criterion: Criterion
    constraints: list[Constraint]
    recovery: RecoveryLimit | None
    anchor: Evaluation
    admits: Callable[[Evaluation], bool]
    tuning: Tuning
    cost: Floats | None = None
    ceiling: float | None = None
    guard: Guard | None = None

    @property
    def is_small(self) -> bool:
        return self.space.n <= self.tuning.small

    @property
    def is_costly_to_judge(self) -> bool:
        """On a large random-like graph the eigenvalues crowd a circle, and finding the largest outlasts a stage."""
        is_rate = self.criterion.name in CRITERIA and not self.criterion.timed
        return is_rate and self.ceiling is None and self.space.n > self.tuning.crowded and self.space.pattern.iterative

    @property
    def is_hopeless(self) -> bool:
        """Whether every policy is periodic, which leaves the built-in criteria nothing to lower."""
        if self.anchor.chain.converges or self.criterion.name not in CRITERIA:
            return False
        graph = self.space.pattern.graph
        return cycles(graph, blocks(graph)).period > self.space.pattern.period

    def score(self, result: Evaluation) -> Score:
        """A value's error counts against any change: it lowers the anchor's objective, and raises the others'."""
        criterion = self.criterion
        value, error = float(criterion.estimate(result)), criterion.error(result)
        cost = 0.0 if self.cost is None else float(np.vdot(result.occupancy, self.cost))
        over_recovery = 0.0 if self.recovery is None else self.recovery.excess(result)
        if self.ceiling is None:
            objective = cost + value + (-error if result is self.anchor else error)
            return Score(over_recovery, 0.0, criterion.shortfall(result), objective)
        highest = value + error if value > self.ceiling or over_recovery else criterion.upper_bound(result)
        return Score(over_recovery, max(highest - self.ceiling, 0), 0.0, cost)

    def breaks_guard(self, result: Evaluation) -> bool:
        return self.guard is not None and self.guard.criterion.estimate(result) > self.guard.most

    def is_settled(self, result: Evaluation) -> bool:
        """Whether a policy is within the limits that a descent follows only roughly."""
        return (self.recovery is None or self.recovery.excess(result) == 0) and not self.breaks_guard(result)

    def counts(self, result: Evaluation) -> bool:
        return self.admits(result) and not self.breaks_guard(result)

    def allows(self, result: Evaluation) -> bool:
        """Whether a policy is within every limit but the ceiling."""
        return holds(self.constraints, result.occupancy) and self.admits(result) and self.is_settled(result)

    def feasible(self, policy: Floats) -> Evaluation:
        """The true values of a policy, blended towards the anchor if it breaks a constraint."""
        result = Evaluation(self.anchor.mdp, policy)
        if holds(self.constraints, result.occupancy):
            return result
        occupancy = blended(self.constraints, self.anchor.occupancy, result.occupancy)
        return Evaluation(self.anchor.mdp, policy_of(occupancy, policy))
