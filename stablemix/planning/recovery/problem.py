"""What `recover` was asked, checked once and kept with the schedule."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.evaluation import Evaluation, analysed_law, evaluate
from stablemix.mdp import MDP
from stablemix.parameters import number
from stablemix.planning.limit import Limit
from stablemix.planning.plan import optimal_plan
from stablemix.planning.recovery.hand_over import ROUNDING, SAME_GAIN, regrets, steady_peak

SMALLEST_EPSILON = 1e-9  # smaller distances drown in the rounding of the laws
NO_ROOM = 1e-6  # of a bound's height: about how near a plan comes to a limit that binds it


class Side(NamedTuple):
    """One end of a limit, as mean(table) ≤ bound on the analysed states. A lower end has both negated."""

    name: str
    sign: int  # 1 for at_most, −1 for at_least
    table: Floats
    bound: float


@dataclass(frozen=True, eq=False)
class Problem:
    """A recovery on a model's analysed states.

    Attributes:
        then: The policy after the hand-over.
        start: The fleet's law at step 0.
        epsilon: The total variation from the target that is allowed at the hand-over.
        sides: The ends of the limits.
    """

    then: Evaluation
    start: Floats
    epsilon: float
    sides: tuple[Side, ...]

    @classmethod
    def of(cls, then: Evaluation, start: Floats, epsilon: float, limits: Iterable[Limit]) -> "Problem":
        """The problem for a policy and limits on a whole model. The limits are as `checked_limits` returns them."""
        mdp = then.mdp
        sides = tuple(
            Side(limit.name, sign, sign * limit.table[mdp.analysed], sign * bound)
            for limit in limits
            for sign, bound in ((1, limit.at_most), (-1, limit.at_least))
            if np.isfinite(bound)
        )
        return cls(then.core, analysed_law(mdp, start), number("epsilon", epsilon, SMALLEST_EPSILON, 1), sides)

    @cached_property
    def regrets(self) -> Floats:
        return regrets(self.then)

    @property
    def then_is_unbeaten(self) -> bool:
        """Whether no action earns more than the hand-over policy's, so that further steps never pay anything back."""
        return bool(self.regrets.min() >= -SAME_GAIN * np.ptp(self.then.bias))

    def within(self, side: Side, mean: float) -> bool:
        """Whether a mean keeps to a side's bound, up to rounding."""
        values = side.table[self.then.mdp.mask]
        return bool(mean <= side.bound + ROUNDING * abs(side.bound - values.min()) + np.spacing(abs(side.bound)))

    def steady_peak(self, side: Side) -> float:
        return steady_peak(self.then, self.start, side.table)

    @property
    def unsettled_sides(self) -> list[Side]:
        """Those that even the settled fleet breaks."""
        return [side for side in self.sides if not self.within(side, self.steady_peak(side))]

    @property
    def sides_without_room(self) -> list[Side]:
        """Those whose bound is the settled fleet's own mean, so that the least ripple after the hand-over breaks it."""
        mask = self.then.mdp.mask
        return [
            side
            for side in self.sides
            if abs(side.bound - self.steady_peak(side)) < NO_ROOM * (side.bound - side.table[mask].min())
            and side.bound < side.table[mask].max()
        ]

    def without_limits(self) -> "Problem":
        return replace(self, sides=())

    def with_bound(self, place: int, bound: float) -> "Problem":
        """The same problem with another bound on one side."""
        sides = list(self.sides)
        sides[place] = sides[place]._replace(bound=bound)
        return replace(self, sides=tuple(sides))


def usual_policy(mdp: MDP, given: object) -> Evaluation:
    """The given plan, agent or table on this model, or else the gain-optimal policy."""
    return optimal_plan(mdp) if given is None else evaluate(mdp, given)
