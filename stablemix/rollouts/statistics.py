"""From histograms of rollouts to the decay of total variation (TV). Nothing here knows a model or an eigenvalue."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, Ints, as_floats, as_law
from stablemix.errors import ModelError

RISK = 0.05  # bands and intervals are at 95%
CLEARANCE = 5  # the fit uses only distances of at least this many times the noise
FEWEST_FITTED = 3


@dataclass(frozen=True, eq=False)
class Decay:
    """How fast rollouts approach a reference law.

    Attributes:
        rollouts: How many were counted at each step.
        tv: The measured distance at each step, from t = 0.
        band: (2, steps + 1), the lower and upper limit of the true distance, at 95% or more for each step.
        floor: The distance that sampling noise alone gives.
        window: The first and the last step of the fit. It is None, as the rate is, if the rate is not resolved.
        rate: The factor by which the distance shrinks in a step of the window.
        rate_interval: 95% limits for the rate that endless rollouts would give over the same window.
    """

    rollouts: int
    tv: Floats
    band: Floats
    floor: float
    window: tuple[int, int] | None
    rate: float | None
    rate_interval: tuple[float, float] | None


def tv_distance(weights: Floats | Ints, reference: Floats) -> Floats:
    """TV = ½ Σₛ |p(s) - η(s)|, where p is `weights` scaled to sum to 1 along the last axis.

    >>> float(tv_distance(np.array([3, 1]), np.array([0.5, 0.5])))
    0.25
    """
    return np.abs(weights / weights.sum(axis=-1, keepdims=True) - reference).sum(axis=-1) / 2


def noise_floor(reference: Floats, rollouts: int) -> float:
    """The mean TV of N draws from η itself: about Σₛ √(η(1 - η) / 2πN), though no state adds more than η(1 - η)."""
    variance = reference * np.maximum(1 - reference, 0)
    return float(np.minimum(np.sqrt(variance / (2 * math.pi * rollouts)), variance).sum())


def deviation(rollouts: int, risk: float = RISK) -> float:
    """d = √(ln(2 / risk) / 2N). One rollout moves TV by at most 1/N, so it lies within d of its mean (McDiarmid)."""
    return math.sqrt(math.log(2 / risk) / (2 * rollouts))


def tv_band(tv: Floats, floor: float, rollouts: int, reference_error: float) -> Floats:
    """Limits for the true distance: tv - floor - d and tv + d. Noise raises the mean of tv by at most the floor."""
    return np.clip([tv - floor - deviation(rollouts), tv + deviation(rollouts) + reference_error], 0, 1)


def fit_window(tv: Floats, noise: float) -> tuple[int, int] | None:
    """The later half of the steps before the distance first sinks to `CLEARANCE` times the noise, if that is enough."""
    last = int(np.logical_and.accumulate(tv > CLEARANCE * noise).sum()) - 1
    first = (last + 1) // 2
    return (first, last) if last - first + 1 >= FEWEST_FITTED else None


def log_line(tv: Floats, window: tuple[int, int]) -> Floats:
    """Slope and intercept of the least-squares line through log TV over the window, for each column of `tv`."""
    steps = np.arange(window[0], window[1] + 1)
    return np.polyfit(steps, np.log(np.maximum(tv[steps], 1e-300)), 1)


def fitted_rate(tv: Floats, window: tuple[int, int]) -> float:
    """exp(slope), and at most 1, since the true distance never grows."""
    return min(math.exp(log_line(tv, window)[0]), 1.0)


def jackknife_interval(tv: Floats, left_out: Floats, window: tuple[int, int]) -> tuple[float, float]:
    """Limits for the rate, from the curves `left_out[:, g]` that each lack one of G independent groups of rollouts.

    A rollout's steps are correlated, so the residuals of the fit would understate the error. The jackknife also
    estimates the bias that noise gives the slope, and the interval is stretched to allow for it. Half of the risk
    is set aside because the window was chosen from the same rollouts.
    """
    from scipy.special import stdtrit

    slope, slopes = log_line(tv, window)[0], log_line(left_out, window)[0]
    freedom = len(slopes) - 1
    margin = stdtrit(freedom, 1 - RISK / 4) * math.sqrt(freedom) * slopes.std()
    unbiased = slope - freedom * (slopes.mean() - slope)
    low, high = np.exp(np.minimum([min(slope, unbiased) - margin, max(slope, unbiased) + margin], 0))
    return float(low), float(high)


def measure_decay(
    histograms: Iterable[ArrayLike], reference: Floats | Sequence[float], reference_error: float = 0.0
) -> Decay:
    """The decay towards `reference`, from one histogram for each step from t = 0.

    Args:
        histograms: Each is S counts, or (G, S) counts for G independent groups of rollouts of about equal size, the
            same groups at every step. Only groups give a `rate_interval`.
        reference: The steady state, as S probabilities. Or a steady cycle, with a row for each step from t = 0 until it
            repeats.
        reference_error: How far a reference that was itself measured may be off, in total variation.

    Returns:
        The decay. Where totals differ between steps, its floor and its band are those of the smallest.

    Raises:
        ModelError: If there is no histogram, or one does not hold S integer counts.
    """
    rows = np.atleast_2d(as_floats(reference, "reference"))
    laws = [as_law(row, len(row), "reference") for row in rows]
    totals, distances, left_out = [], [], []
    for step, histogram in enumerate(histograms):
        law = laws[step % len(laws)]
        groups = _as_groups(histogram, len(law), step)
        pooled = groups.sum(axis=0)
        totals.append(int(pooled.sum()))
        distances.append(tv_distance(pooled, law))
        if len(groups) > 1:
            left_out.append(tv_distance(pooled - groups, law))
    if not totals:
        raise ModelError("There are no histograms to measure.")
    tv, rollouts = np.array(distances), min(totals)
    floor = max(noise_floor(law, rollouts) for law in laws) + reference_error
    window = fit_window(tv, max(floor, deviation(rollouts)))  # with few states, the floor understates the noise
    rate = fitted_rate(tv, window) if window else None
    interval = jackknife_interval(tv, np.array(left_out), window) if window and left_out else None
    return Decay(rollouts, tv, tv_band(tv, floor, rollouts, reference_error), floor, window, rate, interval)


def _as_groups(histogram: ArrayLike, n_states: int, step: int) -> Ints:
    groups = np.atleast_2d(histogram)
    if groups.ndim != 2 or groups.shape[1] != n_states:
        raise ModelError(f"The histogram of step {step} has shape {np.shape(histogram)}, for {n_states} states.")
    if groups.dtype.kind not in "iu" or groups.min() < 0 or not groups.any(axis=1).all():
        raise ModelError(f"The histogram of step {step} must hold integer counts, and at least one rollout a group.")
    return groups
