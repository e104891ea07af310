"""The mixing time. It is a whole number, so it is approximated by the distance that is left a few steps earlier."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from stablemix.arrays import Floats
from stablemix.chains.mixing import point_masses
from stablemix.criteria import powers
from stablemix.criteria.base import Criterion, Differentiable, Gradient, Iterate, Progress, Stage
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_steps

WATCHED = 8  # starts added at each stage on a large model


def log_distance(chain: Iterate, steps: int, starts: Floats | None, sharpness: float) -> Differentiable:
    """log ‖(TVₖ from each start)‖ₚ, a soft maximum. `starts` has a law in each column; None means every state."""
    laws, backward = _laws_after(chain, steps, starts)
    gaps = laws - chain.law[:, None]
    softness = 0.6 / sharpness
    rounded = np.sqrt(gaps**2 + (softness * chain.law[:, None]) ** 2 + 1e-30)  # |gap| without its kink
    distances = rounded.sum(axis=0) / 2
    weights = (distances / distances.max()) ** sharpness

    def gradient() -> Gradient:
        factors = weights / weights.sum() / distances / 2 / rounded
        to_law = (factors * (softness**2 * chain.law[:, None] - gaps)).sum(axis=1)
        return Gradient(backward(factors * gaps), to_law)

    return float(np.log(distances.max()) + np.log(weights.sum()) / sharpness), gradient


def _laws_after(chain: Iterate, steps: int, starts: Floats | None) -> tuple[Floats, powers.Backward]:
    """(Mᵀ)ᵏ starts, and the map from a gradient in it to one in M's entries."""
    pattern, matrix = chain.pattern, powers.Entries(chain.entries, *np.zeros((2, chain.pattern.n)))
    if starts is not None and not powers.squaring_pays(pattern, steps, starts.shape[1]):
        power = powers.stepped(pattern, matrix, starts, [True] * steps)
        return power.size * power.unit, lambda slope: power.backward(power.size * slope)
    power = powers.squared(pattern, matrix, steps)
    laws = power.size * (power.unit.T if starts is None else power.unit.T @ starts)
    return laws, lambda slope: power.backward(power.size * (slope.T if starts is None else starts @ slope.T))


class MixingTime(Criterion):
    name = "mixing_time"
    label = "mixing time"
    ceiling_option = "max_mixing_time"
    timed = True
    whole = True

    def value(self, result: Evaluation) -> float:
        return result.chain.mixing_time(self.epsilon, self.start)

    def scale(self, value: float) -> float:
        return value

    def format(self, result: Evaluation) -> str:
        return format_steps(self.value(result))

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        """Aim a fifth lower while that pays, then one step lower with a sharper maximum, until it fails twice."""
        watched: list[int] = []
        ceiling, pattern = progress().ceiling, progress().chain.pattern
        most = powers.longest(pattern)
        if ceiling is not None:
            for sharpness, evaluations in ((30, 60), (100, 40), (300, 20)):
                yield self._stage(progress(), max(1, int(min(ceiling, most))), sharpness, evaluations, watched)
            return
        reached, failures = self.value(progress().evaluate()), 0
        for _ in range(30 if pattern.n <= progress().tuning.small else 8):
            if reached <= 1 or failures == 3:
                return
            steps = int(min(reached - 1, reached * (0.8, 0.95, 0.99)[failures], most))
            yield self._stage(progress(), max(steps, 1), (20, 60, 200)[failures], 50, watched)
            now = self.value(progress().evaluate())
            if now < reached:
                reached = now
            else:
                failures += 1

    def _stage(self, progress: Progress, steps: int, sharpness: float, evaluations: int, watched: list[int]) -> Stage:
        starts = self._starts(progress, steps, watched)

        def overshoot(chain: Iterate) -> float:
            return log_distance(chain, steps, starts, 1e9)[0] - math.log(self.epsilon)

        return Stage(partial(log_distance, steps=steps, starts=starts, sharpness=sharpness), evaluations, overshoot)

    def _starts(self, progress: Progress, steps: int, watched: list[int]) -> Floats | None:
        """On a large model, watch the states that were slowest at this stage and at the last few."""
        pattern, entries, law = progress.chain
        if self.start is not None:
            return self.start[:, None]
        if powers.squaring_pays(pattern, steps, 3 * WATCHED):
            return None
        deflated = powers.Entries(entries, np.ones(pattern.n), law)
        signs = np.random.default_rng(len(watched)).choice([-1.0, 1.0], (pattern.n, 2 * WATCHED))
        spread = powers.stepped(pattern, deflated, signs, [False] * steps).unit
        slowest = progress.evaluate().chain.worst(self.epsilon).start
        watched += [slowest, *np.abs(spread[:, : WATCHED - 1]).argmax(axis=0)]
        return point_masses(np.unique(watched[-3 * WATCHED :]), pattern.n)
