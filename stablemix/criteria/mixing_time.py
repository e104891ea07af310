"""The mixing time. It is a whole number, so it is approximated by the distance that is left a few steps earlier."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from stablemix.arrays import Ints
from stablemix.chains import AtLeast, decay
from stablemix.criteria import distances, powers
from stablemix.criteria.base import Criterion, Differentiable, Iterate, Progress, Stage
from stablemix.criteria.distances import Watch
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_steps

MOST_STAGES = 30  # on a small model
OFFENDERS = 64  # of the starts that an exact check finds too slow, the most to consider in the next stage


class MixingTime(Criterion):
    name = "mixing_time"
    label = "mixing time"
    ceiling_option = "max_mixing_time"
    timed = True
    whole = True

    def value(self, result: Evaluation) -> float:
        return result.chain.mixing_time(self.epsilon, self.start)

    def estimate(self, result: Evaluation) -> float:
        return result.chain.quick_time(self.epsilon, self.start)

    def upper_bound(self, result: Evaluation) -> float:
        steps = result.chain.mixing_time(self.epsilon, self.start, exact=True)
        return math.inf if isinstance(steps, AtLeast) else steps

    def scale(self, value: float) -> float:
        return value

    def format(self, result: Evaluation) -> str:
        return format_steps(self.value(result))

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        """Aim a fifth lower while that pays, then nearer with a sharper maximum."""
        tuning, ceiling, known = progress().tuning, progress().ceiling, np.zeros(0, dtype=int)
        if ceiling is not None:
            for sharpness, evaluations in tuning.ceiling_stages:
                stage, known = self._stage(progress(), ceiling, sharpness, evaluations, known)
                yield stage
                result = progress().evaluate()
                if self.start is None and self.estimate(result) <= ceiling < self.upper_bound(result):
                    known = np.union1d(known, result.chain.slowest(self.epsilon).starts[:OFFENDERS])
            return
        reached, failures = self.estimate(progress().evaluate()), 0
        for _ in range(tuning.evaluations(MOST_STAGES, progress().chain.layout.n) + len(tuning.time_aims)):
            if reached <= 1 or failures == len(tuning.time_aims):
                return
            share, sharpness = tuning.time_aims[failures]
            stage, known = self._stage(progress(), min(reached - 1, share * reached), sharpness, 50, known)
            yield stage
            now = self.estimate(progress().evaluate())
            if now < reached:
                reached = now
            else:
                failures += 1

    def _stage(
        self, progress: Progress, aim: float, sharpness: float, evaluations: int, known: Ints
    ) -> tuple[Stage, Ints]:
        chain = progress.chain
        steps = max(1, int(min(aim, powers.longest(chain.layout))))
        watch = distances.watch(chain, self.start, steps, 1, known, progress.tuning)
        watch = watch._replace(distances=np.array([1, self.epsilon]))

        def overshoot(now: Iterate) -> float:
            if powers.is_resolvent(now.layout, steps):
                left = decay.step(now.matrix.T.tocsr(), distances.deviations(now, watch.starts), steps)[1]
            else:
                left = distances.curves(now, watch.starts, steps, 1)
            return math.log(max(left[-1].max(), 1e-30) / self.epsilon)

        return Stage(partial(log_distance, watch=watch, sharpness=sharpness), evaluations, 0.2, overshoot), watch.states


def log_distance(chain: Iterate, watch: Watch, sharpness: float) -> Differentiable:
    """log d at the watch's one time after 0."""
    soft, backward = distances.soft_distances(chain, watch, sharpness)
    return math.log(soft[1]), lambda: backward(np.array([0, 1 / soft[1]]))
