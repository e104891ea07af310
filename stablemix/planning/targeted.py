"""The baseline under a target: the most gain among the policies with a given stationary law."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse, group_sums, row_of_entries, summing
from stablemix.chains.linear import Pattern
from stablemix.chains.structure import blocks
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize.constraints import Linear, holds
from stablemix.optimize.coordinates import TargetCoordinates
from stablemix.optimize.space import policy_of
from stablemix.planning.baseline import TARGET_TOLERANCE, Baseline, name_classes
from stablemix.planning.constrained import JOINING
from stablemix.planning.linear_programs import linprog
from stablemix.planning.routing import with_one_class
from stablemix.planning.rules import uniform

SMALLEST_COEFFICIENT = 1e-4
MOST_STATES = 20_000
MOST_STATES_WITH_FILL = 1500


def with_target(mdp: MDP, target: Floats, constraints: list[Linear], free_optimum: Evaluation) -> Baseline:
    _check_size(mdp)
    best = _best_near(mdp, target, constraints)
    allowed = _usable_pairs(mdp, target)
    coordinates = TargetCoordinates(allowed, mdp, target)
    with np.errstate(all="ignore"):
        inner = coordinates.nearest(uniform(allowed))
    policy = policy_of(best, uniform(allowed) if np.isnan(inner).any() else inner, 1e-8)
    baseline = Baseline(
        Evaluation(mdp, policy), free_optimum, mdp.r - mdp.r[mdp.mask].max(), allowed, list(constraints), target
    )
    if not np.isnan(inner).any():
        found = blocks(mdp.chain(inner))
        if found.n_classes > 1:
            message = f"Every policy that keeps the target law leaves closed classes apart: {name_classes(mdp, found)}."
            raise PlanningError(message, Evaluation(mdp, inner))
        if not baseline.admits(baseline.optimum):  # the LP's solution falls apart, or is too rough
            joined = _best_near(mdp, target, constraints, JOINING * target[:, None] * inner)
            with np.errstate(all="ignore"):
                policy = coordinates.nearest(policy_of(joined, inner, 1e-8) * allowed)
            baseline = replace(baseline, optimum=Evaluation(mdp, inner if np.isnan(policy).any() else policy))
    if not (baseline.admits(baseline.optimum) and holds(constraints, baseline.optimum.occupancy)):
        raise PlanningError("No policy with one recurrent class was found that holds the target.", baseline.optimum)
    return baseline


def _check_size(mdp: MDP) -> None:
    fills_in = Pattern(mdp.chain(uniform(mdp.mask))).iterative
    most = MOST_STATES_WITH_FILL if fills_in else MOST_STATES
    if mdp.n_states > most:
        raise PlanningError(
            f"A target needs linear programs, which can take {most:,} states of a model with a graph like this one's; "
            f"it has {mdp.n_states:,}. Limits on the shares of groups of states have no such bound."
        )


def _balance(mdp: MDP, pairs: Ints) -> Sparse:
    """Each state's outflow less its inflow, as a matrix on the pairs' occupancies.

    HiGHS takes a coefficient under 1e-9 for 0, so a row that holds a rare move is scaled up.
    """
    moves, states = mdp.P[pairs].tocoo(), pairs // mdp.n_actions
    moves.data[moves.col == states[moves.row]] = 0
    rows = sp.csr_array(summing(states, mdp.n_states) * moves.sum(axis=1) - moves.T)
    rows.eliminate_zeros()
    smallest = np.ones(mdp.n_states)
    np.minimum.at(smallest, row_of_entries(rows), np.abs(rows.data))
    return sp.diags_array(np.clip(SMALLEST_COEFFICIENT / smallest, 1, 1e8)) @ rows


def _best_near(mdp: MDP, target: Floats, constraints: list[Linear], least: Floats | None = None) -> Floats:
    """The occupancy x ≥ least with the most gain, among those whose law is nearest to the target."""
    pairs, n = np.flatnonzero(mdp.mask), mdp.n_states
    own, eye = summing(pairs // mdp.n_actions, n), sp.eye_array(n)
    # The variables are x, and what each state's mass lacks and has to spare.
    blocks_of_rows = [[_balance(mdp, pairs), None, None], [np.ones((1, len(pairs))), None, None], [own, eye, -eye]]
    distance = np.r_[np.zeros(len(pairs)), np.ones(2 * n)]
    limits = [np.r_[(each.quantity.ravel()[pairs] - each.most) / each.scale, np.zeros(2 * n)] for each in constraints]
    floor = np.r_[np.zeros(len(pairs)) if least is None else least.ravel()[pairs], np.zeros(2 * n)]

    def solved(cost: Floats, rows: list[Floats], most: list[float]) -> Floats | None:
        result = linprog(
            cost,
            A_eq=sp.block_array(blocks_of_rows),
            b_eq=np.r_[np.zeros(n), 1, target],
            A_ub=np.reshape(rows, (len(rows), len(cost))),
            b_ub=most,
            bounds=np.column_stack([floor, np.full(len(floor), np.inf)]),
        )
        return None if result is None else np.maximum(result.x, 0)

    def occupancy(solution: Floats) -> Floats:
        return group_sums(pairs, solution[: len(pairs)], mdp.mask.size).reshape(mdp.mask.shape)

    nearest = solved(distance, limits, [0.0] * len(limits))
    if nearest is None:
        raise PlanningError("No policy meets the limits, whatever its stationary law.")
    if distance @ nearest > 2 * TARGET_TOLERANCE:
        x = occupancy(nearest)
        which = "No policy within the limits" if limits else "No policy"
        raise PlanningError(
            f"{which} has the target as its stationary law. The nearest law is "
            f"{distance @ nearest / 2:.3g} away in total variation; it is the `best.stationary` of this error.",
            Evaluation(mdp, with_one_class(mdp, policy_of(x, uniform(mdp.mask), 1e-12), x.sum(axis=1))),
        )
    reward = np.r_[mdp.r.ravel()[pairs] / (np.abs(mdp.r).max() or 1), np.zeros(2 * n)]
    for slack in (1e-12, 1e-9):
        best = solved(-reward, [*limits, distance], [0.0] * len(limits) + [distance @ nearest + slack])
        if best is not None:
            return occupancy(best)
    raise PlanningError("The most gain at the target could not be found: its masses span too wide a range.")


def _usable_pairs(mdp: MDP, target: Floats) -> Bools:
    """The pairs that some policy with the target law uses, and every pair of the states without mass.

    With η fixed, balance is linear in π. Maximising Σ min(τπ, 1) over a scale τ ≤ 10⁶ uses every pair that can be.
    Where tiny masses defeat that LP, only the pairs that lead to a state without mass are ruled out.
    """
    held = target > 0
    usable = mdp.mask & ((mdp.P @ ~held == 0).reshape(mdp.mask.shape) | ~held[:, None])
    pairs = np.flatnonzero(usable & held[:, None])
    states, n = pairs // mdp.n_actions, len(pairs)
    inflow = sp.diags_array(1 / target[held]) @ (mdp.P[pairs] * target[states, None]).T.tocsr()[held]
    ones = sp.vstack([summing(states, mdp.n_states)[held], inflow])
    with suppress(PlanningError):
        result = (
            None
            if target[held].min() < 1e-8
            else linprog(
                np.r_[-np.ones(n), np.zeros(n + 1)],  # τπ is split into its part up to 1, and the rest
                A_eq=sp.hstack([ones, ones, -np.ones((ones.shape[0], 1))]),
                b_eq=np.zeros(ones.shape[0]),
                bounds=[(0, 1)] * n + [(0, None)] * n + [(1, 1e6)],
            )
        )
        if result is not None:
            usable.ravel()[pairs[result.x[:n] < 1e-6]] = False
    return np.where(usable.any(axis=1, keepdims=True), usable, mdp.mask)
