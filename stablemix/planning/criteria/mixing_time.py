"""The mixing time. It is a whole number, so the stand-in is the distance that is left a few steps earlier."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stablemix.arrays import Floats
from stablemix.chains.mixing import point_masses
from stablemix.evaluation import Evaluation
from stablemix.planning.criteria import powers
from stablemix.planning.optimiser.search import Path, Stage
from stablemix.planning.optimiser.space import Point, Slope

WATCHED = 8  # starts added at each stage on a large model


def log_distance(
    point: Point, steps: int, starts: Floats | None, sharpness: float
) -> tuple[float, Callable[[], Slope]]:
    """log ‖(TVₖ from each start)‖ₚ, a soft maximum. `starts` has a law in each column; None means every state."""
    laws, backward = _laws_after(point, steps, starts)
    gaps = laws - point.law[:, None]
    softness = 0.6 / sharpness
    rounded = np.sqrt(gaps**2 + (softness * point.law[:, None]) ** 2 + 1e-30)  # |gap| without its kink
    distances = rounded.sum(axis=0) / 2
    weights = (distances / distances.max()) ** sharpness

    def slope() -> Slope:
        factors = weights / weights.sum() / distances / 2 / rounded
        to_law = (factors * (softness**2 * point.law[:, None] - gaps)).sum(axis=1)
        return point.slope(backward(factors * gaps), to_law)

    return float(np.log(distances.max()) + np.log(weights.sum()) / sharpness), slope


def _laws_after(point: Point, steps: int, starts: Floats | None) -> tuple[Floats, powers.Backward]:
    """(Mᵀ)ᵏ starts, and the map from a gradient in it to one in M's entries."""
    pattern, matrix = point.space.pattern, powers.Entries(point.entries, *np.zeros((2, point.space.n)))
    if starts is not None and not powers.squaring_pays(pattern, steps, starts.shape[1]):
        power = powers.stepped(pattern, matrix, starts, [True] * steps)
        return power.size * power.unit, lambda slope: power.backward(power.size * slope)
    power = powers.squared(pattern, matrix, steps)
    laws = power.size * (power.unit.T if starts is None else power.unit.T @ starts)
    return laws, lambda slope: power.backward(power.size * (slope.T if starts is None else starts @ slope.T))


@dataclass(frozen=True, eq=False)
class MixingTime:
    """From the worst start, or from the law `start`."""

    epsilon: float = 0.25
    start: Floats | None = None

    def figure(self, result: Evaluation) -> tuple[float, float]:
        return float(result.chain.mixing_time(self.epsilon, self.start)), 0.0

    def stages(self, path: Path) -> Iterator[Stage]:
        """Aim a fifth lower while that pays, then one step lower with a sharper maximum, until it fails twice."""
        watched: list[int] = []
        ceiling, most = path.problem.ceiling, powers.longest(path.problem.space.pattern)
        if ceiling is not None:
            for sharpness, evaluations in ((30, 60), (100, 40), (300, 20), (300, 10), (300, 10)):
                yield self._stage(path, max(1, int(min(ceiling, most))), sharpness, evaluations, watched)
            return
        reached, failures = self.figure(path.result)[0], 0
        for _ in range(30 if path.problem.space.is_small else 8):
            if reached <= 1 or failures == 3:
                return
            steps = int(min(reached - 1, reached * (0.8, 0.95, 0.99)[failures], most))
            yield self._stage(path, max(steps, 1), (20, 60, 200)[failures], 50, watched)
            now = self.figure(path.result)[0]
            reached, failures = min(now, reached), failures + (now >= reached)

    def _stage(self, path: Path, steps: int, sharpness: float, evaluations: int, watched: list[int]) -> Stage:
        starts = self._starts(path, steps, watched)

        def overshoot(point: Point) -> float:
            return log_distance(point, steps, starts, 1e9)[0] - math.log(self.epsilon)

        return Stage(
            partial(log_distance, steps=steps, starts=starts, sharpness=sharpness), evaluations, True, overshoot
        )

    def _starts(self, path: Path, steps: int, watched: list[int]) -> Floats | None:
        """On a large model, watch the states that were slowest at this stage and at the last few."""
        pattern = path.problem.space.pattern
        if self.start is not None:
            return self.start[:, None]
        if powers.squaring_pays(pattern, steps, 3 * WATCHED):
            return None
        point = path.point
        deflated = powers.Entries(point.entries, np.ones(pattern.n), point.law)
        signs = np.random.default_rng(len(watched)).choice([-1.0, 1.0], (pattern.n, 2 * WATCHED))
        spread = powers.stepped(pattern, deflated, signs, [False] * steps).unit
        watched += [path.result.chain.worst(self.epsilon).start, *np.abs(spread[:, : WATCHED - 1]).argmax(axis=0)]
        return point_masses(np.unique(watched[-3 * WATCHED :]), pattern.n)
