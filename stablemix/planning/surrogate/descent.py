"""Solve the surrogate by descent on ever sharper Schatten norms, and prove how near the result is to the optimum."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import schatten
from stablemix.criteria.schatten import Softness, dual_matrix, sharpened, soft_norm
from stablemix.deadline import Deadline
from stablemix.optimize.constraints import Ball, Constraint, blended, gain_floor
from stablemix.optimize.coordinates import Coordinates
from stablemix.optimize.descent import Descent, Inequality
from stablemix.optimize.space import Point, Slope, policy_of
from stablemix.planning.rules import softened, softmax_family, tuned
from stablemix.planning.surrogate.program import Program, Solution
from stablemix.tuning import Tuning

CLOSE_ENOUGH = 5e-4  # of the weight
BARRIER = 4.0  # divided by p, it is what the barrier can cost
UNIT = 0.2  # a large change in the norm
SHARP = 256  # the order from which the Schatten norm is near enough to the spectral norm to prove anything


def solve_by_descent(program: Program, advantage: Floats, tuning: Tuning, deadline: Deadline, rough: bool) -> Solution:
    """With `rough`, a large model gets a fraction of the work: enough for a start that will be refined."""
    constraints: list[Constraint] = [Ball(program.optimum.occupancy, program.delta, program.pair_of_choice)]
    if program.least_gain is not None:
        constraints.append(gain_floor(program.reward, program.least_gain, program.optimum.gain))
    best = program.optimal_occupancy
    value = program.value(best)
    if not program.space.has_choice:
        return Solution(program.x(best), value, 0.0)
    exact = program.space.n <= schatten.DENSE_UP_TO or program.norm == "frobenius"
    schedule = tuning.exact_surrogate if exact else tuning.probed_surrogate
    if rough:
        schedule = schedule[: tuning.rough_stages(program.space.n)]
    upper, descent, softness = program.optimum.gain, None, Softness(0)

    def keep_if_better(point: Point) -> None:
        nonlocal best, value
        occupancy = blended(constraints, program.optimal_occupancy, point.occupancy)
        if np.isfinite(occupancy).all() and (found := program.value(occupancy)) > value:
            best, value = occupancy, found

    with np.errstate(all="ignore"), deadline.working("Surrogate"):
        deadline.tick()
        descent = _started(program, advantage, constraints)
        for number, (p, evaluations) in enumerate(schedule):
            norm = 0 if exact or p <= 32 else _soft_penalty(program, descent.point.occupancy, softness)[0]
            softness = sharpened(softness, norm, p)
            if number in (1, 3):  # the curvature of the far softer stages misleads
                descent.sqp.forget()
            objective, inequalities = partial(soft_objective, program, softness), list(map(Inequality.of, constraints))
            descent.run(
                objective, inequalities, tuning.evaluations(evaluations, program.space.n if rough else 1), deadline
            )
            if exact and p >= SHARP:  # probes are too noisy to give a useful dual point
                keep_if_better(descent.point)
                upper = min(upper, _upper_bound(program, descent, constraints, p, value))
                if upper - value < CLOSE_ENOUGH * program.weight:
                    break
    if descent is not None and (deadline.stopped or not exact):
        keep_if_better(descent.point)
    return Solution(program.x(best), value, max(upper - value, 0))


def _started(program: Program, advantage: Floats, constraints: list[Constraint]) -> Descent:
    """At the tuned softmax, held back from states of little weight: mass there makes the norm explode."""
    space, weights, coordinates = program.space, program.q**2, Coordinates(program.space.allowed)
    lighter = (space.successors @ (1 / weights)).reshape(space.allowed.shape) * weights[space.owner, None]
    advantage = program.per_choice(advantage)
    family = softmax_family(advantage, space.allowed)._replace(precision=0.05)
    policy = softened(family.policy(tuned(space, coordinates, family, constraints)), space.allowed, advantage)
    policy = np.where(program.per_choice(program.optimum.policy) > 0, policy, policy / np.maximum(lighter, 1) / 5)
    return Descent(space, coordinates, policy_of(policy, policy))


def soft_objective(program: Program, softness: Softness, point: Point) -> tuple[float, Callable[[], Slope]]:
    """norm − gain / w, with a logarithmic barrier. Without it a state's mass can vanish, and its gradient too."""
    x = np.where(point.space.allowed, point.occupancy + 1e-12, 1)
    barrier, cost = BARRIER / softness.p / point.space.allowed.sum(), -program.reward / program.weight
    norm, gradient = _soft_penalty(program, point.occupancy, softness)
    value = norm + float(np.vdot(point.occupancy, cost)) - barrier * np.log(x).sum()
    return value / UNIT, lambda: Slope(0.0, (_to_occupancy(program, gradient()) + cost - barrier / x) / UNIT)


def _soft_penalty(program: Program, occupancy: Floats, softness: Softness) -> tuple[float, Callable[[], Floats]]:
    entries = program.weighted_flow(occupancy)
    if program.norm == "spectral":
        value, gradient = soft_norm(program.space.pattern, entries, program.q, softness)
        return value, lambda: gradient()[0]
    value = float(np.hypot(program.penalty(occupancy), 1 / softness.p))
    return value, lambda: entries / value


def _to_occupancy(program: Program, gradient: Floats) -> Floats:
    return (program.space.from_flow @ (program.weighting * gradient)).reshape(program.space.allowed.shape)


def _upper_bound(program: Program, descent: Descent, constraints: list[Constraint], p: int, reached: float) -> float:
    """Weak duality: replace the norm and the constraints by tangents, and optimise the linear rest.

    With A(s) the most that a change of action in s improves that rest, no occupancy improves it by more than
    Σ η(s) A(s). The optimum has Σ η² / q² ≤ 1 + norm², so Cauchy-Schwarz bounds that sum.
    """
    point, space, cost = descent.point, program.space, -program.reward / program.weight
    x = point.occupancy
    entries = program.weighted_flow(x)
    if program.norm == "frobenius":
        size = max(program.penalty(x), 1e-9)
        touch, dual = program.penalty(x) ** 2 / size, entries / size
    else:
        touch, dual = dual_matrix(space.pattern, entries, program.q, p)
    level, slope = touch + float(np.vdot(x, cost)), cost + _to_occupancy(program, dual)
    for multiplier, constraint in zip(UNIT * descent.sqp.multipliers, constraints, strict=False):
        level, slope = level + multiplier * constraint.excess(x), slope + multiplier * constraint.slope(x)
    values = point.action_values(slope)
    regret = (point.policy * values).sum(axis=1) - np.where(space.allowed, values, np.inf).min(axis=1)
    regret = np.bincount(space.owner, space.share * regret, space.n)
    largest_norm = (program.optimum.gain - reached) / program.weight
    most = min(regret.max(), np.hypot(1, largest_norm) * np.linalg.norm(program.q * regret))
    return program.weight * float(np.nan_to_num(most - level, nan=np.inf))
