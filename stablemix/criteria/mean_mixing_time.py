"""The mean mixing time Σₜ d(t), where d(t) is the total variation from the steady state at the worst start.

It is the mixing time averaged over every ε in (0, 1), so it rewards speed at every step, early and late.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import distances, powers
from stablemix.criteria.base import Criterion, Differentiable, Iterate, Progress, Stage
from stablemix.criteria.distances import SoftDistances, Watch
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_steps

MILESTONES = (0.25, 0.01)  # a plan is to be no slower than a simple rule to either distance
INSISTENCE = 5.0  # a distance 10% above its milestone counts as 5% of the mean mixing time


@dataclass(frozen=True, eq=False)
class MeanMixingTime(Criterion):
    """`deadlines` are the steps by which each of the `MILESTONES` should be reached."""

    deadlines: tuple[float, ...] = (math.inf, math.inf)

    name = "mean_mixing_time"
    label = "mean mixing time"
    timed = True

    def value(self, result: Evaluation) -> float:
        return result.chain.mean_mixing_time(self.start)

    def estimate(self, result: Evaluation) -> float:
        return result.chain.quick_mean(self.start)

    def scale(self, value: float) -> float:
        return value

    def format(self, result: Evaluation) -> str:
        return format_steps(self.value(result))

    def rivalling(self, rules: Sequence[Evaluation]) -> "MeanMixingTime":
        return replace(self, deadlines=tuple(np.min([self._times(rule) for rule in rules], axis=0)))

    def shortfall(self, result: Evaluation) -> float:
        late = zip(self._times(result), self.deadlines, strict=True)
        return sum(steps / max(deadline, result.mdp.step_time) - 1 for steps, deadline in late if steps > deadline)

    def _times(self, result: Evaluation) -> list[float]:
        self.estimate(result)  # one decay serves all three
        return [result.chain.quick_time(epsilon, self.start) for epsilon in MILESTONES]

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        tuning, watch = progress().tuning, None
        schedule = tuning.mean_stages[-1:] if progress().sharp else tuning.mean_stages
        for number, (sharpness, evaluations) in enumerate(schedule):
            chain = progress().chain
            watch = self._watch(progress(), watch)
            unit = 0.2 * watch.stride * float(watch.distances.sum())
            source: Callable[[Iterate], SoftDistances] = partial(
                distances.soft_distances, watch=watch, sharpness=sharpness
            )
            is_partial = self.start is None and 4 * len(watch.states) < len(chain.law)
            is_stepped = not powers.is_resolvent(chain.layout, watch.times[-1])  # a resolvent blurs every milestone
            if is_partial and is_stepped:
                source = distances.blend(chain, watch, sharpness, max(8, tuning.probes(len(chain.law))), number)
            aims = self._aims(watch, source(chain)[0]) if number and is_stepped else []
            yield Stage(partial(soft_area, source=source, stride=watch.stride, aims=aims), evaluations, unit)

    def _watch(self, progress: Progress, earlier: Watch | None) -> Watch:
        """Follow the decay to a fifth past the last milestone."""
        chain, tuning = progress.chain, progress.tuning
        known = np.zeros(0, dtype=int) if earlier is None else earlier.states
        steps = 16 if earlier is None else int(earlier.times[-1])
        while True:
            stride = math.ceil(steps / tuning.frames)
            watch = distances.watch(chain, self.start, stride, math.ceil(steps / stride), known, tuning)
            left, known = watch.distances[-1], watch.states
            if left <= MILESTONES[-1] or 2 * steps > powers.longest(chain.layout):
                break
            needed = 4 if left > 0.5 else 1.3 * math.log(MILESTONES[-1]) / math.log(left)
            steps = min(int(steps * min(needed, 4)) + 1, powers.longest(chain.layout))
        count = math.ceil(1.2 * max(int((watch.distances > MILESTONES[-1]).sum()), 1)) + 1
        return watch._replace(distances=np.maximum(watch.distances[:count], 1e-4))

    def _aims(self, watch: Watch, soft: Floats) -> list[tuple[Floats, float]]:
        """For each deadline, the weights that interpolate log d there, and the most that the soft log d may be."""
        aims = []
        for deadline, epsilon in zip(self.deadlines, MILESTONES, strict=True):
            if watch.stride <= deadline <= watch.times[-1]:
                weights = np.maximum(1 - np.abs(watch.times - deadline) / watch.stride, 0)
                aims.append((weights, float(weights @ np.log(0.97 * epsilon * soft / watch.distances))))
        return aims


def soft_area(
    chain: Iterate, source: Callable[[Iterate], SoftDistances], stride: int, aims: Sequence[tuple[Floats, float]] = ()
) -> Differentiable:
    """Σₜ d(t) by the trapezoid rule, with a tail of a fifth of the horizon, and a penalty for missing each aim."""
    soft, backward = source(chain)
    weights = np.full(len(soft), float(stride))
    weights[0] = (1 + stride) / 2
    weights[-1] += stride * len(soft) / 5
    area = float(weights @ soft)
    factor, to_factor = 1.0, np.zeros(len(soft))
    for interpolation, most in aims:
        over = max(float(interpolation @ np.log(soft)) - most, 0)
        factor += INSISTENCE * over**2
        to_factor += 2 * INSISTENCE * over * interpolation / soft
    return area * factor, lambda: backward(weights * factor + area * to_factor)
