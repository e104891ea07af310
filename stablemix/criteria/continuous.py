"""A built-in criterion for a model in continuous time.

Policies are ranked and limits are checked by the continuous-time values. The descent follows the criterion's own
approximations, of the uniformised steps, converted to the model's unit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from stablemix.chains.mixing import LowerBound
from stablemix.criteria.base import Approximation, Criterion, Differentiable, Gradient, Iterate, Progress, Stage
from stablemix.evaluation import Evaluation

Conversion: TypeAlias = Callable[[float], tuple[float, float]]  # a value in the model's unit, and its derivative

NEARBY = 0.8  # of epsilon: a second distance, for the slope of the decay


@dataclass(frozen=True, eq=False, kw_only=True)
class InContinuousTime(Criterion):
    """`plain` gives the true values, as it asks the chain for them. `stepped` is the one to descend on."""

    plain: Criterion
    stepped: Criterion
    rate: float

    @classmethod
    def of(cls, criterion: Criterion, rate: float) -> "InContinuousTime":
        return cls(criterion.epsilon, criterion.start, plain=criterion, stepped=criterion, rate=rate)

    def __post_init__(self) -> None:
        vars(self).update({name: getattr(self.plain, name) for name in ("name", "label", "ceiling_option", "timed")})

    def value(self, result: Evaluation) -> float:
        return self.plain.value(result)

    def error(self, result: Evaluation) -> float:
        return self.plain.error(result)

    def estimate(self, result: Evaluation) -> float:
        return self.plain.estimate(result)

    def upper_bound(self, result: Evaluation) -> float:
        highest = self.plain.upper_bound(result)
        return math.inf if isinstance(highest, LowerBound) else highest

    def rivalling(self, rules: Sequence[Evaluation]) -> "InContinuousTime":
        stepped = self.stepped.rivalling([rule.uniformised for rule in rules])
        return replace(self, plain=self.plain.rivalling(rules), stepped=stepped)

    def shortfall(self, result: Evaluation) -> float:
        return self.plain.shortfall(result)

    def scale(self, value: float) -> float:
        """A factor's improvement is a share of its logarithm, which is the same in every unit of time."""
        if self.timed:
            return value
        return -value * math.log(value) if value > 0 else 0.0

    def obstacle(self, result: Evaluation) -> str | None:
        return self.plain.obstacle(result)

    def format(self, result: Evaluation) -> str:
        return self.plain.format(result)

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        def in_steps() -> Progress:
            now = progress()
            ceiling = None if now.ceiling is None else self._in_steps(now.ceiling)
            return now._replace(evaluate=lambda: now.evaluate().uniformised, ceiling=ceiling)

        for stage in self.stepped.stages(in_steps):
            yield self._converted(stage, progress())

    def _in_steps(self, value: float) -> float:
        return value * self.rate if self.timed else value ** (1 / self.rate)

    def _converted(self, stage: Stage, now: Progress) -> Stage:
        convert: Conversion
        if stage.overshoot is not None:  # it is the log of a distance, which stands for the time to shrink it
            convert = partial(_scaled, factor=self._time_to_shrink(now.evaluate()))
        elif self.timed:
            convert = partial(_scaled, factor=1 / self.rate)
        else:
            convert = partial(_raised, power=self.rate)
        slope = convert(stage.approximation(now.chain)[0])[1]
        return Stage(partial(_composed, stage.approximation, convert), stage.evaluations, stage.unit * slope)

    def _time_to_shrink(self, result: Evaluation) -> float:
        """By a factor e, where the distance passes epsilon. It is at least a step."""
        early, late = (result.chain.quick_time(level, self.start) for level in (self.epsilon, NEARBY * self.epsilon))
        time = (late - early) / -math.log(NEARBY)
        return time if 1 / self.rate < time < math.inf else 1 / self.rate


def _scaled(value: float, factor: float) -> tuple[float, float]:
    return factor * value, factor


def _raised(value: float, power: float) -> tuple[float, float]:
    """A factor per step as one per unit of time. Above 1, where a soft norm can be, it follows the tangent."""
    if value >= 1:
        return 1 + power * (value - 1), power
    raised = max(value**power, 1e-300)
    return raised, power * raised / max(value, 1e-300)


def _composed(approximation: Approximation, convert: Conversion, chain: Iterate) -> Differentiable:
    value, inner = approximation(chain)
    converted, slope = convert(value)

    def gradient() -> Gradient:
        entries, law = inner()
        return Gradient(slope * entries, None if law is None else slope * law)

    return converted, gradient
