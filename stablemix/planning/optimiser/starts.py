"""Where the optimiser starts: randomised versions of the best policy, tuned to use up the budget."""

from collections.abc import Callable, Sequence

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.planning.heuristics import epsilon_greedy, softmax, temperatures, tuned_parameter
from stablemix.planning.optimiser.limits import Constraint
from stablemix.planning.optimiser.search import Problem, Start
from stablemix.planning.optimiser.space import Point, policy_of

SCATTERED = ((3, 20), (6, 8))  # (most states, random starts): tiny models are cheap, and full of local optima


def softened(policy: Floats, allowed: Bools) -> Floats:
    """An action with no probability has no gradient in θ, so give each a little."""
    return epsilon_greedy(policy, allowed, 1e-4)


def starts(
    problem: Problem, advantage: Floats, budgets: Sequence[Constraint], seed: int | None, warm: Sequence[Floats] = ()
) -> list[Start]:
    """The starts that the model's size affords: any `warm` ones, a softmax of the advantages, and variations."""
    space, rng = problem.space, np.random.default_rng(seed or 0)
    found = [softened(policy, space.allowed) for policy in warm]
    if space.is_small or not found:
        found.append(tuned_softmax(problem, advantage, budgets))
    if space.is_small:
        noisy = found[-1] ** rng.uniform(0.5, 1) * np.exp(rng.standard_normal(space.allowed.shape))
        found.append(policy_of(noisy, noisy))
    if space.is_small and not warm:
        found.append(
            _tuned(problem, budgets, lambda e: epsilon_greedy(problem.anchor.policy, space.allowed, e), 1e-6, 0.9)
        )
    count = next((count for most, count in SCATTERED if space.n <= most), 0)
    scattered = [_scattered(space.allowed, rng) for _ in range(count)]
    return [Start(policy) for policy in found] + [Start(policy, sharp=True) for policy in scattered]


def tuned_softmax(problem: Problem, advantage: Floats, budgets: Sequence[Constraint]) -> Floats:
    allowed = problem.space.allowed
    advantage = np.where(allowed, np.maximum(advantage, -1e300), -np.inf)
    advantage -= advantage.max(axis=1, keepdims=True)
    return _tuned(problem, budgets, lambda t: softened(softmax(advantage, t), allowed), *temperatures(advantage))


def _tuned(
    problem: Problem, budgets: Sequence[Constraint], family: Callable[[float], Floats], low: float, high: float
) -> Floats:
    def fits(parameter: float) -> bool:
        occupancy = Point(problem.space, problem.rows.nearest(family(parameter))).occupancy
        return all(budget.excess(occupancy) <= 0 for budget in budgets)

    return family(tuned_parameter(fits, low, high, 0.05))


def _scattered(allowed: Bools, rng: np.random.Generator) -> Floats:
    weights = allowed * (rng.gamma(0.5, size=allowed.shape) + 1e-3)
    return policy_of(weights, weights)
