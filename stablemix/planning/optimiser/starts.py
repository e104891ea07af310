"""Where the optimiser starts: randomised versions of the best policy, tuned to use up the budget."""

from collections.abc import Callable, Sequence

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.planning.heuristics import epsilon_greedy, softmax, temperatures, tuned_parameter
from stablemix.planning.optimiser.limits import Constraint
from stablemix.planning.optimiser.search import Problem
from stablemix.planning.optimiser.space import Point


def softened(policy: Floats, allowed: Bools) -> Floats:
    """An action with no probability has no gradient in θ, so give each a little."""
    return epsilon_greedy(policy, allowed, 1e-4)


def starts(
    problem: Problem, advantage: Floats, budgets: Sequence[Constraint], count: int, seed: int | None
) -> list[Floats]:
    """A softmax of the advantages, then an ε-greedy policy, then the softmax with random changes."""
    allowed, rng = problem.space.allowed, np.random.default_rng(seed or 0)
    advantage = np.where(allowed, np.maximum(advantage, -1e300), -np.inf)
    advantage -= advantage.max(axis=1, keepdims=True)

    def tuned(family: Callable[[float], Floats], low: float, high: float) -> Floats:
        def fits(parameter: float) -> bool:
            occupancy = Point(problem.space, problem.rows.nearest(family(parameter))).occupancy
            return all(budget.excess(occupancy) <= 0 for budget in budgets)

        return family(tuned_parameter(fits, low, high, 0.05))

    found = [tuned(lambda t: softened(softmax(advantage, t), allowed), *temperatures(advantage))]
    if count > 1:
        found.append(tuned(lambda e: epsilon_greedy(problem.anchor.policy, allowed, e), 1e-6, 0.9))
    while len(found) < count:
        noisy = found[0] ** rng.uniform(0.5, 1) * np.exp(rng.standard_normal(allowed.shape))
        found.append(noisy / noisy.sum(axis=1, keepdims=True))
    return found
