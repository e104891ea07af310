"""What `recover` was asked, and what follows for the policy that it hands over to.

All of it is on the model's analysed states. M is that policy's chain, and f a quantity's mean in each state.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.chains.mixing import evolve
from stablemix.evaluation import Evaluation, analysed_law
from stablemix.parameters import number
from stablemix.planning.limit import Limit

SMALLEST_EPSILON = 1e-9  # smaller distances drown in the rounding of the laws
NO_ROOM = 1e-6  # of a bound's height: about how near a plan comes to a limit that binds it
ROUNDING = 1e-12  # of a quantity's range: what sums over many states and steps can be off by
REPEATED = 1e-15  # of their size: two vectors this close are one and the same in floating point
SAME_GAIN = 1e-9  # of the range of the gains
MOST_STEPS_AHEAD = 20_000  # about a second's work on a large model
MOST_FORECAST_ENTRIES = 2_000_000  # the solver multiplies by the forecasts twice in each of its passes
MOST_STEPS = 10_000
MOST_POLICY_ENTRIES = 50_000_000  # steps × states × actions. The solver holds four such arrays: 1.6 GB


class Side(NamedTuple):
    """One end of a limit, as mean(table) ≤ bound on the analysed states. A lower end has both negated."""

    name: str
    sign: int  # 1 for at_most, −1 for at_least
    table: Floats
    bound: float
    least: float  # of the table, over the available pairs
    most: float

    def allows(self, mean: float) -> bool:
        """Whether a mean keeps to the bound, up to rounding."""
        return bool(mean <= self.bound + ROUNDING * abs(self.bound - self.least) + np.spacing(abs(self.bound)))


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
        mdp, sides = then.mdp, []
        for limit in limits:
            for sign, bound in ((1, limit.at_most), (-1, limit.at_least)):
                if np.isfinite(bound):
                    table = sign * limit.table[mdp.analysed]
                    values = table[mdp.core.mask]
                    sides.append(Side(limit.name, sign, table, sign * bound, values.min(), values.max()))
        return cls(then.core, analysed_law(mdp, start), number("epsilon", epsilon, SMALLEST_EPSILON, 1), tuple(sides))

    def with_bound(self, place: int, bound: float) -> "Problem":
        """The same problem with another bound on one side."""
        sides = list(self.sides)
        sides[place] = sides[place]._replace(bound=bound)
        return replace(self, sides=tuple(sides))

    @property
    def most_steps(self) -> int:
        """The longest schedule that is planned for this model."""
        return min(MOST_STEPS, MOST_POLICY_ENTRIES // self.then.policy.size)

    def target(self, steps: int) -> Floats:
        """The law that the fleet must be near if it is handed over after so many steps."""
        return self.then.chain.settled(self.start, steps)

    def by_state(self, table: Floats) -> Floats:
        """f(s) = Σₐ π(a|s) table(s, a)."""
        return (self.then.policy * table).sum(axis=1)

    @cached_property
    def regrets(self) -> Floats:
        """g + h(s) − r(s, a) − (P h)(s, a): the reward lost by taking a once in s, and following the policy after.

        It is infinite where the action is unavailable, or leads for good to states with another gain.
        """
        mdp, gains = self.then.mdp, self.then.gain_by_state
        advantages = (mdp.r - gains[:, None]) + (mdp.P @ self.then.bias).reshape(mdp.r.shape)
        excess = gains - gains.min()
        drift = (mdp.P @ excess).reshape(mdp.r.shape) - excess[:, None]
        keeps_gain = np.abs(drift) <= SAME_GAIN * excess.max() + ROUNDING * np.abs(gains).max()
        # The policy's own mean is h(s). Taking that, not h, makes the regret of a sure action exactly 0.
        regret = self.by_state(advantages)[:, None] - advantages
        return np.where(mdp.mask & (keeps_gain | (self.then.policy > 0)), regret, np.inf)

    @property
    def then_is_unbeaten(self) -> bool:
        """Whether no action earns more than the hand-over policy's, so that further steps never pay anything back."""
        return bool(self.regrets.min() >= -SAME_GAIN * np.ptp(self.then.bias))

    def steady_peak(self, table: Floats) -> float:
        """The highest mean of an (S, A) table over the laws that the settled fleet passes through."""
        return float((self.then.chain.steady_cycle(self.start) @ self.by_state(table)).max())

    @property
    def unsettled_sides(self) -> list[Side]:
        """Those that even the settled fleet breaks."""
        return [side for side in self.sides if not side.allows(self.steady_peak(side.table))]

    @property
    def sides_without_room(self) -> list[Side]:
        """Those whose bound is the settled fleet's own mean, so that the least ripple after the hand-over breaks it."""
        return [
            side
            for side in self.sides
            if abs(side.bound - self.steady_peak(side.table)) < NO_ROOM * (side.bound - side.least)
            and side.bound < side.most
        ]

    def highest_ever(self, table: Floats, so_far: float) -> float:
        """The highest mean of a table at any step of following the policy from `start`, or `so_far` if that is higher.

        The walk ends when steady peak + TV · span(f) shows that nothing higher can follow, when the laws repeat, or
        else after `MOST_STEPS_AHEAD`.
        """
        means, steady = self.by_state(table), self.steady_peak(table)
        highest, span = max(so_far, steady), np.ptp(means)
        deviations = evolve(self.then.chain.forward, self.start - self.target(0))
        laws = _until_repeated(self.then.chain.laws(self.start), 1.0)
        for _, now, deviation in zip(range(MOST_STEPS_AHEAD), laws, deviations, strict=False):
            highest = max(highest, float(now @ means))
            if steady + span * np.abs(deviation).sum() / 2 <= highest + ROUNDING * span:
                break
        return highest

    def forecasts(self, steps: int, load: Floats) -> tuple[list[Floats], float]:
        """Rows and a radius: a law μ that near the target keeps a load's mean within 1 for ever if each μ·row ≤ 1.

        With η the target, the mean j steps after the hand-over is

            μ·Mʲf = η·Mʲf + (μ − η)·Mʲf ≤ steady peak + TV(μ, η) · span(Mʲf).

        With a clock, μ and η have the same mass in each hour, so the span is the largest within an hour. M averages, so
        the span never grows. Once the right side is within 1, it is so for every later j, and only the earlier Mʲf are
        conditions. Under a periodic chain the span may stay large, but then the Mʲf repeat. If neither happens within
        the work allowed, the radius is cut from epsilon to what makes the right side hold.
        """
        chain, means, target = self.then.chain, self.by_state(load), self.target(steps)
        room = max(1 - self.steady_peak(load), 0.0) + ROUNDING * np.ptp(means)
        rows: list[Floats] = []
        for ahead, forecast in enumerate(_until_repeated(evolve(chain.matrix, means), np.abs(means).max())):
            span = _span(forecast, chain.phase)
            if self.epsilon * span <= room:
                break
            if ahead == MOST_STEPS_AHEAD or len(rows) * len(forecast) >= MOST_FORECAST_ENTRIES:
                return rows, room / span
            if highest_nearby(forecast, target, self.epsilon) > 1:
                rows.append(forecast)
        return rows, self.epsilon


def _span(values: Floats, phase: Ints) -> float:
    """The largest difference between the values of two states at the same hour."""
    lowest = np.full(phase.max() + 1, np.inf)
    np.minimum.at(lowest, phase, values)
    return float((values - lowest[phase]).max())


def _until_repeated(vectors: Iterable[Floats], size: float) -> Iterator[Floats]:
    """Iterates of a chain, up to one that repeats an earlier one. As in Brent's method, each 2ᵏ-th is remembered."""
    remembered = None
    for count, vector in enumerate(vectors, 1):
        if remembered is not None and np.abs(vector - remembered).max() <= REPEATED * size:
            return
        yield vector
        if count.bit_count() == 1:
            remembered = vector


def highest_nearby(values: Floats, law: Floats, radius: float) -> float:
    """The largest μ·values over the laws μ within `radius` of `law`: move that much mass from the lowest to the top."""
    order = np.argsort(values)
    moved = np.diff(np.minimum(np.cumsum(law[order]), radius), prepend=0.0)
    return float(law @ values + moved @ (values.max() - values[order]))
