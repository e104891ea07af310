"""The baseline under side limits: the constrained LP's optimum."""

from dataclasses import replace

import numpy as np

from stablemix.arrays import Bools, Floats, Ints
from stablemix.chains.structure import blocks, hops_from
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize.constraints import Linear, holds
from stablemix.optimize.space import policy_of
from stablemix.planning.baseline import Baseline
from stablemix.planning.limit import Limit
from stablemix.planning.linear_programs import linprog
from stablemix.planning.optimal import solve_optimal
from stablemix.planning.routing import with_one_class
from stablemix.planning.rules import uniform

JOINING = 1e-5  # the share of a connected policy that joins the classes of an LP solution


def side_constraints(limits: tuple[Limit, ...], mdp: MDP) -> list[Linear]:
    """Each finite bound on the analysed states, in units of its room above the quantity's least value."""
    constraints = []
    for limit in limits:
        quantity = limit.table[mdp.analysed]
        span = float(np.ptp(quantity[mdp.core.mask])) or 1.0
        for sign, bound in ((1, limit.at_most), (-1, limit.at_least)):
            if np.isfinite(bound):
                room = float((sign * (bound - quantity[mdp.core.mask])).max())
                scale = min(room, span) if room > 1e-9 * span else 1e-2 * span
                constraints.append(Linear(sign * quantity, sign * bound, scale, 1e-9))
    return constraints


def within_limits(free: Baseline, constraints: list[Linear]) -> Baseline:
    """Column generation: mix a few policies' occupancies, and add the optimum for the mix's prices until none helps.

    Each round is one unconstrained solve, so this scales as far as those do.
    """
    mdp = free.optimum.mdp
    if holds(constraints, free.optimum.occupancy):
        return _ruling_out(replace(free, constraints=list(constraints)), constraints)
    spread = Evaluation(mdp, uniform(mdp.mask))
    unit = abs(free.optimum.gain - spread.gain) or 1.0
    reward, columns = mdp.r / unit, [spread.occupancy, free.optimum.occupancy]
    for _ in range(500):
        _, prices, level = _best_mix(columns, reward, constraints, 0.0)
        priced = reward - sum(p * each.quantity / each.scale for p, each in zip(prices, constraints, strict=True))
        policy, advantage = solve_optimal(mdp, priced)
        column = _best_class(Evaluation(mdp, policy), priced)
        worth = np.vdot(column, reward) - prices @ [each.excess(column) for each in constraints]
        if worth <= level + 1e-10 * (1 + abs(level) + prices.sum()):
            break
        columns.append(column)
    else:
        raise PlanningError("The best gain within the limits was not found in 500 rounds. Try fewer limits.")
    for joining in (0.0, JOINING):
        occupancy = np.tensordot(_best_mix(columns, reward, constraints, joining)[0], columns, 1)
        optimum = Evaluation(mdp, with_one_class(mdp, policy_of(occupancy, policy), occupancy.sum(axis=1)))
        if holds(constraints, optimum.occupancy) and np.abs(optimum.occupancy - occupancy).sum() < 1e-6:
            return _ruling_out(
                Baseline(optimum, free.free_optimum, advantage * unit, mdp.mask, list(constraints)), constraints
            )
    raise PlanningError("No policy with one steady state meets the limits.", optimum)


def permitted(mdp: MDP, constraints: list[Linear]) -> Bools:
    """The pairs that no limit forbids. One with no room, such as a share of at most 0, forbids all that it counts."""
    mask = mdp.mask.copy()
    for each in constraints:
        if each.most <= each.quantity[mdp.mask].min():
            mask &= each.quantity <= each.most
    return mask


def reaching(mdp: MDP, pairs: Bools, states: Ints) -> Bools:
    """Where these pairs alone can lead to those states."""
    return np.isfinite(hops_from(mdp.chain(pairs.astype(float)).T.tocsr(), states))


def _ruling_out(baseline: Baseline, constraints: list[Linear]) -> Baseline:
    """In the steady state, rule out the forbidden pairs and those that can lead to where one would be needed."""
    mdp, optimum = baseline.optimum.mdp, baseline.optimum
    safe, recurrent = permitted(mdp, constraints), np.flatnonzero(optimum.chain.blocks.recurrent)
    if (safe == mdp.mask).all():
        return baseline
    while True:
        stuck = ~(reaching(mdp, safe, recurrent) & safe.any(axis=1))
        risky = safe & (mdp.P @ stuck > 0).reshape(safe.shape)
        if not risky.any():
            break
        safe &= ~risky
    if (optimum.policy * ~safe)[optimum.chain.blocks.recurrent].any():
        return baseline
    return replace(baseline, allowed=baseline.keeping_to(safe))


def _best_class(result: Evaluation, reward: Floats) -> Floats:
    """The occupancy of the recurrent class that earns the most, of those that every state can reach."""
    chain = result.chain
    gains = chain.long_run.averages((result.policy * reward).sum(axis=1))
    best = chain.blocks.of_state[
        np.where(chain.blocks.recurrent & blocks(result.mdp.graph).recurrent, gains, -np.inf).argmax()
    ]
    return (chain.long_run.class_laws * (chain.blocks.of_state == best))[:, None] * result.policy


def _best_mix(
    columns: list[Floats], reward: Floats, constraints: list[Linear], first_at_least: float
) -> tuple[Floats, Floats, float]:
    """(weights, prices, value). A limit may be broken at a very high price, so there is always a solution."""
    excess, count = np.array([[each.excess(x) for x in columns] for each in constraints]), len(constraints)
    result = linprog(
        np.r_[-np.tensordot(columns, reward, 2), np.full(count, 1e6)],
        A_ub=np.hstack([excess, -np.eye(count)]),
        b_ub=np.zeros(count),
        A_eq=[[1] * len(columns) + [0] * count],
        b_eq=[1],
        bounds=[(first_at_least, None)] + [(0, None)] * (len(columns) + count - 1),
    )
    assert result is not None
    return result.x[: len(columns)], -result.ineqlin.marginals, -result.fun
