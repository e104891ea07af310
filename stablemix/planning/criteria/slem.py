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


class Slem:
    def figure(self, result: Evaluation) -> tuple[float, float]:
        return result.slem, result.slem_error

    def stages(self, path: Path) -> Iterator[Stage]:
        """In a long queue ‖Bᵏ‖ stays near 1 until the far end has drained. Scaling by η shows the SLEM at once."""
        space, point = path.problem.space, path.point
        most, u = powers.longest(space.pattern), scaling(point)
        first = horizon(point, most, u)
        plain = first if u is None else horizon(point, min(8 * first, most))
        scaled = plain >= 8 * first or first < most // 2 < plain
        schedule = (SMALL if space.is_small else LARGE)[SHARP * path.sharp :]
        polish = [(schedule[-1][0], 15)] * (0 if path.problem.ceiling is None else 3)
        for seed, (factor, evaluations) in enumerate((*schedule, *polish)):
            steps, u = min((first if scaled else plain) * factor, most), scaling(path.point) if scaled else None
            # On an entangled model the eigenvalues crowd a circle, and finding the largest costs as much as a stage.
            judged = space.pattern.method != "krylov" or factor == schedule[-1][0]
            before = path.search.best.slem
            yield Stage(partial(root_norm, steps=steps, u=u, seed=seed), evaluations, judged)
            if judged and not (polish or (space.is_small and path.problem.cost.any())) and is_fixed(path.result):
                return  # sharper stages could only win back a little gain
            costly = steps * space.pattern.graph.nnz > 1e7 and not space.is_small
            if judged and costly and not polish and abs(before - path.result.slem) < 0.03 * (1 - before):
                return
