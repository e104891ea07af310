"""One round of the proximal point method on a schedule's program, solved in the dual.

Write the conditions as Ay = z with z in a convex set C, where Ay stacks the levels and the final law. A round solves

    minimise  cost + τ/2 Σₜₛ μₜ(s) ‖πₜ(s) − π̄ₜ(s)‖² + τ/2 Σ (z − z̄)² / w    subject to  Ay = z,  z ∈ C,

with π̄ and z̄ from the round before, a stiffness τ and weights w. The penalties make the dual smooth. One backward and
one forward pass give its value and its gradient, Ay − z, for L-BFGS. They vanish as the rounds settle, so the rounds
tend to the program's own optimum. Unlike an entropy, they leave an action with probability exactly 1 wherever the
prices favour no other.

The duals creep along a few flat directions, which L-BFGS would have to find again in each round. So the moves of the
last rounds are given to it as coordinates of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.planning.recovery.program import Outcome, Prices, Program

MOVES_KEPT = 3
MEMORY = 40  # of L-BFGS, in steps
DAMPING = 1e-5  # a slight pull towards the last prices, which keeps them finite when C cannot be reached
LOAD_WEIGHT = 0.6  # of a load's mean square. Much less and its prices overshoot; much more and they crawl
EVEN_SHARE = 0.1  # mass spread over all states in their weights, so that an empty state's price can move too


class Point(NamedTuple):
    """Where a round ended, and the next begins."""

    policies: Floats
    outcome: Outcome
    aim: Floats  # z
    duals: Floats  # the prices of Ay = z
    prices: Prices  # the same less the pull of z̄, and so never negative
    moves: Floats  # of the duals in the last rounds, one a row


def first_point(program: Program, policies: Floats, outcome: Outcome) -> Point:
    aim = np.concatenate([np.minimum(outcome.levels, 1), program.target])
    return Point(policies, outcome, aim, np.zeros(len(aim)), program.no_prices(), np.empty((0, len(aim))))


def next_point(
    program: Program,
    last: Point,
    stiffness: float,
    margins: Floats,
    iterations: int,
    follow: Callable[[Floats], Outcome],
) -> Point:
    """Do one round. C lies `margins` inside the levels' bounds and the radius. Every forward pass goes by `follow`."""
    from scipy.optimize import minimize  # slow to import

    n_levels, weights = program.n_levels, _weights(program, last)
    scale, policies = 1 / np.sqrt(weights), np.empty_like(last.policies)
    point = last

    def negated_dual(step: Floats) -> tuple[float, Floats]:
        """In units of the stiffness, and in coordinates where its curvature is about 1."""
        nonlocal point
        duals = last.duals + stiffness * scale * step[: len(scale)] + step[len(scale) :] @ last.moves
        least = program.respond(Prices(duals[:n_levels], duals[n_levels:]), last.policies, stiffness, policies)
        outcome = follow(policies)
        wish = last.aim + weights * duals / stiffness
        law = nearest_law(wish[n_levels:], program.target, weights[n_levels:], program.radius - margins[-1])
        aim = np.concatenate([np.minimum(wish[:n_levels], 1 - margins[:-1]), law])
        prices = stiffness * (wish - aim) / weights
        point = Point(policies, outcome, aim, duals, Prices(prices[:n_levels], prices[n_levels:]), last.moves)
        value = (least - duals @ aim) / stiffness + ((aim - last.aim) ** 2 / weights).sum() / 2
        miss = np.concatenate([outcome.levels, outcome.laws[-1]]) - aim
        gradient = np.concatenate([scale * miss, last.moves @ miss / stiffness])
        return DAMPING * (step @ step) / 2 - value, DAMPING * step - gradient

    options = {"maxiter": iterations, "maxcor": MEMORY, "ftol": 0, "gtol": 0}
    origin = np.zeros(len(scale) + len(last.moves))
    result = minimize(negated_dual, origin, jac=True, method="L-BFGS-B", options=options)
    if not result.success:
        negated_dual(result.x)  # the last pass may have been a trial that the line search rejected
    return point._replace(moves=np.vstack([point.duals - last.duals, last.moves])[:MOVES_KEPT])


def _weights(program: Program, last: Point) -> Floats:
    """How far each of Ay moves with its own price, roughly: a load by its mean square, and a state by its mass."""
    laws, target = last.outcome.laws, program.target
    scheduled = np.einsum("ts,tsa->sa", laws[:-1], last.policies) / program.steps
    occupancy = (scheduled + target[:, None] * program.problem.then.policy).ravel()
    means, squares = program.loads @ occupancy, program.loads**2 @ occupancy
    at_bound = np.divide(squares, means, out=np.ones(len(means)), where=means > 0)  # the mean square at a mean of 1
    by_load = LOAD_WEIGHT * np.maximum(at_bound, 1)
    by_forecast = np.full(len(program.forecasts), by_load.max(initial=0))
    by_state = (laws[-1] + target) / 2 + EVEN_SHARE / len(target)
    return np.concatenate([np.tile(by_load, program.steps), by_forecast, by_state])


def nearest_law(wish: Floats, target: Floats, weights: Floats, radius: float) -> Floats:
    """The z with Σ (z − target)⁺ ≤ radius that minimises Σ (z − wish)² / weights.

    Each excess over the target is cut by the same multiple of its weight, or to 0.

    >>> nearest_law(np.array([0.9, 0.4, 0.0]), np.array([0.4, 0.3, 0.3]), np.ones(3), 0.2)
    array([0.6, 0.3, 0. ])
    """
    excess, cut = wish - target, 0.0
    above = excess > 0
    while above.any():
        cut = max((excess[above].sum() - radius) / weights[above].sum(), 0.0)
        still_above = above & (excess > cut * weights)
        if np.array_equal(still_above, above):
            break
        above = still_above
    return wish - np.clip(excess, 0, cut * weights)
