"""Two simple ways to randomise an optimal policy. They are baselines, and the optimiser's starting points."""

from collections.abc import Callable

import numpy as np

from stablemix.arrays import Bools, Floats


def softmax(advantage: Floats, temperature: float) -> Floats:
    """π(a|s) ∝ exp(Q*(s, a) / temperature)."""
    weights = np.exp(advantage / temperature)
    return weights / weights.sum(axis=1, keepdims=True)


def uniform(allowed: Bools) -> Floats:
    return allowed / allowed.sum(axis=1, keepdims=True)


def epsilon_greedy(policy: Floats, allowed: Bools, epsilon: float) -> Floats:
    """With probability ε, an available action drawn uniformly."""
    return (1 - epsilon) * policy + epsilon * uniform(allowed)


def temperatures(advantage: Floats) -> tuple[float, float]:
    """From all but greedy to all but uniform."""
    gaps = -advantage[np.isfinite(advantage) & (advantage < 0)]
    return (1e-6 * float(np.median(gaps)), 1e3 * float(gaps.max())) if len(gaps) else (1.0, 1.0)


def tuned_parameter(fits: Callable[[float], bool], low: float, high: float, precision: float) -> float:
    """The largest parameter that fits, to a relative precision, by bisection. It is `low` if none does."""
    if fits(high):
        return high
    while high > low * (1 + precision):
        middle = float(np.sqrt(low) * np.sqrt(high))
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
