"""The recovery cost, and the limit on it.

With h a policy's bias, a unit that starts in s loses h*(s) − h(s) against the optimum, beyond the policy's steady
loss. The recovery cost is the largest of these.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stablemix.arrays import Floats
from stablemix.evaluation import Evaluation
from stablemix.optimize.descent import Inequality
from stablemix.optimize.space import Point, Slope

MULTIPLE = 5  # of the budget, for each step of the mixing time: a 2% plan loses a further 10% while it recovers
NOMINAL_SHARE = 0.02  # of |g*|: with no budget, the least loss to reckon with
ROUNDING = 1e-9  # of the size of the rewards at stake
AMPLE_TIME = 2000  # a recovery is followed at least this far, which leaves a descent room to raise a small cost
FAR_INSIDE = 0.5  # a constraint with this share of its room left cannot bind in the next step, so it needs no slope


@dataclass(frozen=True, eq=False)
class RecoveryLimit:
    """The most that a recovery may cost: `most`, or by default 5 × the budget × the policy's own mixing time.

    `optimum` is π*. `anchor` is the best policy within any side limits or target: the budget counts from its gain,
    and the default allows for the cost that it has itself.
    """

    optimum: Evaluation
    anchor: Evaluation
    budget: float | None
    most: float | None
    far_start: Floats | None = None  # a start that is slow under any policy: its time alone is a cheap lower bound

    def costs(self, result: Evaluation) -> Floats:
        """By analysed state."""
        return (self.optimum.bias - result.bias)[result.mdp.analysed]

    def cost(self, result: Evaluation) -> float:
        return float(self.costs(result).max())

    def allowance(self, gain: float, steps: float) -> float:
        """For a policy with this gain and mixing time."""
        if self.most is not None:
            return self.most
        loss, forced = self._loss(gain), max(self.cost(self.anchor), 0)
        return forced + MULTIPLE * loss * max(steps, self.anchor.mdp.step_time) if loss > 0 else forced

    def _loss(self, gain: float) -> float:
        if self.budget is not None:
            return self.budget
        return max(self.anchor.gain - gain, NOMINAL_SHARE * abs(self.anchor.gain))

    @property
    def rounding(self) -> float:
        return ROUNDING * (float(np.ptp(self.optimum.bias)) + abs(self.optimum.gain))

    def excess(self, result: Evaluation) -> float:
        """What a policy costs beyond its allowance."""
        return max(self.cost(result) - max(self.ample_allowance(result, 1), self.rounding), 0)

    def ample_allowance(self, result: Evaluation, headroom: float) -> float:
        """A policy's allowance, or a cheaper lower bound on it if that is `headroom` times the policy's cost."""
        needed = headroom * self.cost(result)
        if self.most is not None or (headroom == 1 and needed <= max(self.allowance(result.gain, 0), self.rounding)):
            return self.allowance(result.gain, 0)
        per_time = max(MULTIPLE * self._loss(result.gain), 1e-300)
        ample = max(needed / per_time + 1, AMPLE_TIME)
        rough = self.allowance(result.gain, result.chain.time_up_to(ample, self.far_start))
        return rough if rough >= needed else self.allowance(result.gain, result.chain.quick_time())

    def inequality(self, allowance: float, sharpness: float) -> Inequality:
        """A soft maximum of the costs, which is never below the true one, is at most `allowance`."""
        mdp, scale = self.anchor.mdp, max(allowance, 1e6 * self.rounding, 1e-300)
        loss = -mdp.r * mdp.step_time

        def excess(point: Point) -> tuple[float, Callable[[], Slope]]:
            bias = point.law @ point.bias(loss) - point.bias(loss)
            overs = (self.optimum.bias - bias - allowance) / scale
            weights = np.exp(sharpness * (overs - overs.max()))
            soft = float(overs.max()) + (math.log(weights.sum()) / sharpness if scale == allowance else 0)

            def slope() -> Slope:
                """d(wᵀh) = νᵀ(dr + dM h) − hᵀdη, where ν are the extra visits from the law w."""
                if soft < -FAR_INSIDE:
                    return Slope()
                values = -point.action_values(loss)
                visits = point.extra_visits(weights / weights.sum())
                return Slope(-visits[:, None] * values / scale, np.broadcast_to(bias[:, None] / scale, loss.shape))

            return soft, slope

        return Inequality(excess, 0.0 if allowance > self.rounding else self.rounding / scale)
