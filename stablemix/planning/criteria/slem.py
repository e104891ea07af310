"""The SLEM. It has kinks where eigenvalues meet, and that is where its optima lie.

The stand-in is ‖Bᵏ‖^(1/k), where B = M − 11ᵀ/S has M's eigenvalues but for the 1. It is smooth, and tends to the
SLEM as k grows. A small k also rewards quick mixing early on, and has fewer local optima.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from stablemix.evaluation import Evaluation
from stablemix.planning.criteria import powers
from stablemix.planning.optimiser.search import Path, Stage
from stablemix.planning.optimiser.space import Point, Slope

MIXED = 0.15  # ‖Bᵏ‖ at about twice the mixing time
SMALL = ((1, 80), (1, 80), (2, 100), (4, 100), (8, 100), (32, 100), (256, 60))  # (multiple of k, evaluations)
LARGE = ((1, 60), (2, 60), (4, 40))


def root_norm(point: Point, steps: int) -> tuple[float, Callable[[], Slope]]:
    """‖Bᵏ‖^(1/k) in the Frobenius norm: exact on small models, and from random probes on large ones."""
    pattern = point.space.pattern
    deflation = np.ones(pattern.n), np.full(pattern.n, 1 / pattern.n)
    if powers.squaring_pays(pattern, steps):
        power = powers.squared(pattern, powers.dense(pattern, point.entries, *deflation), steps)
    else:
        power = powers.stepped(pattern, point.entries, *deflation, powers.probes(pattern.n), [False] * steps)
    value = float(np.exp(power.log_size / steps))
    return value, lambda: point.slope(power.backward(power.unit) * (value / steps))


def first_horizon(point: Point) -> int:
    steps, most = 2, powers.longest(point.space.pattern)
    while 2 * steps <= most and root_norm(point, steps)[0] ** steps > MIXED:
        steps *= 2
    return steps


class Slem:
    def figure(self, result: Evaluation) -> tuple[float, float]:
        return result.slem, result.slem_error

    def stages(self, path: Path) -> Iterator[Stage]:
        space = path.problem.space
        first, most = first_horizon(path.point), powers.longest(space.pattern)
        for factor, evaluations in SMALL if space.is_small else LARGE:
            smooth = partial(root_norm, steps=min(first * factor, most))
            yield Stage(smooth, evaluations, judged=space.is_small or factor > 1)
        for _ in range(0 if path.problem.ceiling is None else 3):
            yield Stage(smooth, 15)
