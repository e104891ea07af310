"""Two simple ways to randomise an optimal policy. They are baselines, and the optimiser's starting points."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.optimize.constraints import Constraint, holds
from stablemix.optimize.coordinates import Coordinates
from stablemix.optimize.search import Problem, Start
from stablemix.optimize.space import Point, Space, policy_of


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


def softened(policy: Floats, allowed: Bools) -> Floats:
    """An action with no probability has no gradient in θ, so give each a little."""
    return epsilon_greedy(policy, allowed, 1e-4)


def starts(
    problem: Problem, advantage: Floats, budgets: Sequence[Constraint], seed: int | None, warm: Sequence[Floats] = ()
) -> list[Start]:
    """The starts that the model's size affords: any `warm` ones, a softmax of the advantages, and variations."""
    space, tuning, rng = problem.space, problem.tuning, np.random.default_rng(seed or 0)
    small, found = space.n <= tuning.small, [softened(policy, space.allowed) for policy in warm]
    if small or not found:
        found.append(tuned_softmax(space, problem.coordinates, advantage, budgets))
    for _ in range(round(tuning.effort) if small else round(tuning.effort) - 1):
        noisy = found[-1] ** rng.uniform(0.5, 1) * np.exp(rng.standard_normal(space.allowed.shape))
        found.append(policy_of(noisy, noisy))
    if small and not warm:
        family = partial(epsilon_greedy, problem.anchor.policy, space.allowed)
        found.append(_tuned(space, problem.coordinates, budgets, family, 1e-6, 0.9))
    count = next((count for most, count in tuning.random_starts if space.n <= most), 0)
    weights = [np.where(space.allowed, rng.gamma(0.5, size=space.allowed.shape) + 1e-3, 0) for _ in range(count)]
    return [Start(policy) for policy in found] + [Start(policy_of(each, each), sharp=True) for each in weights]


def tuned_softmax(space: Space, coordinates: Coordinates, advantage: Floats, budgets: Sequence[Constraint]) -> Floats:
    advantage = np.where(space.allowed, np.maximum(advantage, -1e300), -np.inf)
    advantage -= advantage.max(axis=1, keepdims=True)
    return _tuned(
        space, coordinates, budgets, lambda t: softened(softmax(advantage, t), space.allowed), *temperatures(advantage)
    )


def _tuned(
    space: Space,
    coordinates: Coordinates,
    budgets: Sequence[Constraint],
    family: Callable[[float], Floats],
    low: float,
    high: float,
) -> Floats:
    def fits(parameter: float) -> bool:
        return holds(budgets, Point(space, coordinates.nearest(family(parameter))).occupancy)

    return family(tuned_parameter(fits, low, high, 0.05))
