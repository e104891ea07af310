"""The SLEM. It has kinks where eigenvalues meet, and that is where its optima lie.

The stand-in is ‖Bᵏ‖^(1/k), where B = M − 11ᵀ/S has M's eigenvalues but for the 1. It is smooth, and tends to the
SLEM as k grows. A small k also rewards quick mixing early on, and has fewer local optima.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from stablemix.arrays import Floats, with_data
from stablemix.chains import Chain
from stablemix.evaluation import Evaluation
from stablemix.planning.criteria import powers
from stablemix.planning.modes import is_fixed
from stablemix.planning.optimiser.search import Path, Stage
from stablemix.planning.optimiser.space import Point, Slope

MIXED = 0.15  # ‖Bᵏ‖ at about twice the mixing time
SMALL = ((1, 80), (1, 80), (2, 100), (4, 100), (8, 100), (32, 100), (256, 60))  # (multiple of k, evaluations)
MOST_STEPS = 26_000  # k × evaluations, in one stage on a large model
SHARP = 5  # the stages that a sharp start skips
LARGE = ((1, 60), (2, 60), (4, 65))


def root_norm(point: Point, steps: int, u: Floats | None = None, seed: int = 0) -> tuple[float, Callable[[], Slope]]:
    """‖Bᵏ‖^(1/k) in the Frobenius norm: exact on small models, and from random probes on large ones.

    With `u`, M is first scaled to diag(eᵘ) M diag(e⁻ᵘ).
    """
    pattern = point.space.pattern
    ratios = 1.0 if u is None else np.exp(u[pattern.rows] - u[pattern.columns])
    right = np.ones(pattern.n) if u is None else np.exp(u - u.max())
    matrix = powers.Entries(point.entries * ratios, right, right / (right @ right))
    if powers.squaring_pays(pattern, steps):
        power = powers.squared(pattern, matrix, steps)
    else:
        power = powers.stepped(pattern, matrix, powers.probes(pattern.n, seed), [False] * steps)
    value = float(np.exp(power.log_size / steps))
    return value, lambda: point.slope(power.backward(power.unit) * ratios * (value / steps))


def horizon(point: Point, most: int, u: Floats | None = None) -> int:
    """The first power of 2 at which Bᵏ is small."""
    steps = 2
    while 2 * steps <= most and steps * np.log(root_norm(point, steps, u)[0]) > np.log(MIXED):
        steps *= 2
    return steps


def scaling(point: Point) -> Floats | None:
    """u = ½ log η, if the masses span so wide a range that it can matter."""
    if point.law.min() > 1e-20 * point.law.max():
        return None
    chain = Chain(with_data(point.space.pattern.graph, point.entries))
    return chain.long_run.log_masses / 2 if chain.irreducible else None


def first_horizon(point: Point) -> tuple[int, bool]:
    """Where k starts, and whether to scale.

    In a long queue ‖Bᵏ‖ stays near 1 until the far end has drained. Scaling by η shows the SLEM at once.
    """
    most, u = powers.longest(point.space.pattern), scaling(point)
    scaled = horizon(point, most, u)
    plain = scaled if u is None else horizon(point, min(8 * scaled, most))
    return (scaled, True) if plain >= 8 * scaled or scaled < most // 2 < plain else (plain, False)


def schedule(path: Path, first: int) -> list[tuple[int, int]]:
    """(k, evaluations) of each stage. On a large model, more evaluations at a lower k pay better."""
    space, most = path.problem.space, powers.longest(path.problem.space.pattern)
    if space.is_small:
        stages = [(min(first * factor, most), evaluations) for factor, evaluations in SMALL[SHARP * path.sharp :]]
    else:
        capped = [(min(first * factor, most, max(first, MOST_STEPS // 50)), count) for factor, count in LARGE]
        stages = [(steps, min(count, max(MOST_STEPS // steps, 20))) for steps, count in capped]
    return stages + [(stages[-1][0], 15)] * (0 if path.problem.ceiling is None else 3)


class Slem:
    def figure(self, result: Evaluation) -> tuple[float, float]:
        return result.slem, result.slem_error

    def stages(self, path: Path) -> Iterator[Stage]:
        first, scaled = first_horizon(path.point)
        for number, (steps, evaluations) in enumerate(schedule(path, first)):
            # On an entangled model the eigenvalues crowd a circle, and finding the largest costs as much as a stage.
            judged = path.problem.space.pattern.method != "krylov" or number >= len(LARGE) - 1
            before, u = path.search.best.slem, scaling(path.point) if scaled else None
            yield Stage(partial(root_norm, steps=steps, u=u, seed=number), evaluations, judged)
            if judged and path.problem.ceiling is None and _exhausted(path, steps, before):
                return


def _exhausted(path: Path, steps: int, before: float) -> bool:
    """Whether sharper stages would buy too little: the mode is fixed, or a costly stage has hardly moved it."""
    space = path.problem.space
    if space.is_small:
        return not path.problem.cost.any() and is_fixed(path.result)
    stalled = steps * space.pattern.graph.nnz > 1e7 and abs(before - path.result.slem) < 0.03 * (1 - before)
    return stalled or is_fixed(path.result)
