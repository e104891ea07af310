"""Carry a measurement on, far below any noise floor, until the slowest mode shows.

The deviation v = p − η of a law from the steady state moves linearly, and its size is the distance. Write it as
d · (p⁺ − p⁻), with two laws that share no state. Cohorts drawn from those two then measure how d shrinks. Whenever
they have come close, they are drawn afresh from what still sets them apart, so their noise stays a small share of d.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.chains.decay import Motion
from stablemix.envs.sampling import CohortSampler
from stablemix.rollouts.statistics import FEWEST_FITTED, fitted_rate

COHORT = 10**15  # the largest power of ten whose counts are exact in floating point
CLOSE = 1e-2  # the cohorts' distance at which they are drawn afresh
COLLAPSE = 1e-4  # a step that shrinks the distance by more than this leaves mostly noise
DEPTHS = (1e-6, 1e-9, 1e-12, 1e-16, 1e-20, 1e-25, 1e-30)  # the distances at which the slope is looked at
ASYMPTOTIC = 0.05  # a rate within this share of the gap of the SLEM counts as showing it
MOST_STEPS = 10_000
MOST_WORK = 10**7  # transitions drawn for each cohort, which take a second or two


@dataclass(frozen=True, eq=False)
class Tail:
    """The distance at each step from t = 0, as cohorts drawn from the model measure it, and exactly.

    Attributes:
        tv: The cohorts' distances.
        exact: The model's.
        window: The later half of the steps, or None if the distance vanishes too abruptly to have a slope.
        rate: The factor by which `tv` shrinks in a step of the window, or None.
    """

    tv: Floats
    exact: Floats
    window: tuple[int, int] | None
    rate: float | None


def shows_slem(rate: float, slem: float, slem_error: float) -> bool:
    return abs(rate - slem) <= ASYMPTOTIC * (1 - slem) + slem_error + 1e-9


def measure_tail(motion: Motion, slem: float, slem_error: float, seed: int) -> Tail:
    """For a chain that converges, from the motion's start. The exact curve alone decides how far to go."""
    assert motion.start is not None
    deviation = motion.balanced(motion.start)
    most = int(np.clip(MOST_WORK // motion.forward.nnz, 2 * FEWEST_FITTED, MOST_STEPS))
    exact, depths, showed_before, collapsed = [], list(DEPTHS), False, True
    for distance in _exact_distances(motion, deviation):
        exact.append(distance)
        shown_twice = False
        if distance <= depths[0] and (window := _later_half(len(exact))):
            depths = [depth for depth in depths if depth < distance]
            shows = shows_slem(fitted_rate(np.array(exact), window), slem, slem_error)
            shown_twice, showed_before = shows and showed_before, shows  # once may be the luck of a beat between modes
        if shown_twice or not depths or len(exact) > most:
            collapsed = False
            break
    cohorts = _cohort_distances(motion, deviation, np.random.default_rng(seed))
    tv, window = np.array(list(islice(cohorts, len(exact)))), None if collapsed else _later_half(len(exact))
    return Tail(tv, np.array(exact), window, fitted_rate(tv, window) if window else None)


def _later_half(count: int) -> tuple[int, int] | None:
    return (count // 2, count - 1) if count >= 2 * FEWEST_FITTED else None


def _exact_distances(motion: Motion, deviation: Floats) -> Iterator[float]:
    """They end where the distance collapses. Balancing the deviation keeps rounding from setting a floor."""
    last = 1e-8
    while (distance := float(np.abs(deviation).sum()) / 2) > COLLAPSE * last:
        yield distance
        deviation, last = motion.balanced(motion.forward @ deviation), distance


def _cohort_distances(motion: Motion, deviation: Floats, rng: np.random.Generator) -> Iterator[float]:
    sampler, distance = CohortSampler(motion.forward.T.tocsr()), float(np.abs(deviation).sum()) / 2
    yield distance
    while True:
        counts: Ints = np.zeros((2, len(deviation)), dtype=np.int64)
        for cohort, part in zip(counts, (deviation, -deviation), strict=True):
            cohort[part > 0] = rng.multinomial(COHORT, part[part > 0] / part[part > 0].sum())
        apart = 1.0
        while apart > CLOSE:
            counts = sampler.move(counts, rng)
            deviation = motion.balanced((counts[0] - counts[1]) / COHORT)  # chance must not set the hours apart
            apart = float(np.abs(deviation).sum()) / 2
            yield distance * apart
        distance *= apart
