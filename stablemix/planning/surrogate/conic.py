"""The surrogate and the average-reward LP as cvxpy programs: the exact reference for small models.

This is the one place that imports cvxpy, and it is itself imported on first use.
"""

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from stablemix.arrays import Floats, Sparse, summing
from stablemix.criteria.schatten import SteadyPart
from stablemix.deadline import Deadline, OutOfTime
from stablemix.errors import PlanningError
from stablemix.mdp import MDP
from stablemix.planning.surrogate.program import Program, Solution

LARGEST_RESIDUAL = 1e-4
# These solvers catch Ctrl-C themselves, and report it by a code that cvxpy takes for a breakdown.
INTERRUPTED = {"SCS": ("status_val", -5), "ECOS": ("exitFlag", -4)}


def occupancy_constraints(x: Any, mdp: MDP) -> list[Any]:
    """x ≥ 0, Σ x = 1, Σₐ x(t, a) = Σₛₐ x(s, a) P(t|s, a), over the available pairs."""
    states, P = _pair_matrices(mdp)
    return [x >= 0, cp.sum(x) == 1, states.T @ x == P.T @ x]


def solve_lp(mdp: MDP, solver: str) -> Floats:
    """x* = argmax xᵀr."""
    x, r = cp.Variable(int(mdp.mask.sum())), mdp.r[mdp.mask]
    objective = cp.Maximize(x @ r / (np.abs(r).max() or 1))
    _solve(cp.Problem(objective, occupancy_constraints(x, mdp)), solver, Deadline())
    return _as_table(x.value, mdp)


def state_form(program: Program) -> tuple[Any, Any, list[Any]]:
    """F[s, t] = Σₐ x(s, a) P(t|s, a) is linear in the occupancy x. Returns (x, F on its pattern, constraints)."""
    x = cp.multiply(program.q[program.pairs // program.mdp.n_actions] ** 2, cp.Variable(len(program.pairs)))
    return x, program.space.to_flow[:, program.pairs] @ x, occupancy_constraints(x, program.mdp)


def lifted_form(program: Program) -> tuple[Any, Any, list[Any]]:
    """X ≥ 0, 1ᵀX1 = 1, X1 = Xᵀ1, Σₐ' X[(s, a), (s', a')] = P(s'|s, a) x(s, a), with x = X1.

    The last constraint makes X zero wherever P is, so only its other entries are variables.
    """
    space, n = program.space, program.space.n
    X = cp.multiply(1 / program.weighting, cp.Variable(len(program.weighting)))
    x, inflow = summing(space.pattern.rows, n) @ X, summing(space.pattern.columns, n) @ X
    transition = space.to_flow.indices // program.mdp.n_actions
    by_transition = summing(transition, len(space.share)) @ X
    unexplained = by_transition - cp.multiply(space.share, x[space.owner])
    weight = program.q**2  # each equation is scaled to its own pair, or a first-order solver neglects the light ones
    return (
        x,
        X,
        [
            cp.multiply(program.weighting, X) >= 0,
            cp.sum(X) == 1,
            (x - inflow) / weight == 0,
            unexplained / weight[space.owner] == 0,
        ],
    )


def penalty(flow: Any, program: Program) -> Any:
    """‖D^(-1/2) F D^(-1/2) − q qᵀ‖."""
    pattern, q, weighted = program.space.pattern, program.q, cp.multiply(program.weighting, flow)
    if program.norm == "frobenius":  # off the pattern, the entries are constant
        steady = pattern.period * q[pattern.rows] * q[pattern.columns]
        return cp.norm(cp.hstack([weighted - steady, math.sqrt(max(pattern.period - steady @ steady, 0))]))
    spread = summing(pattern.rows * pattern.n + pattern.columns, pattern.n**2)
    return cp.sigma_max(
        cp.reshape(spread @ weighted, (pattern.n, pattern.n), order="C") - SteadyPart.of(pattern, q).dense()
    )


def solve_conic(program: Program, solver: str, deadline: Deadline) -> Solution:
    """maximise xᵀr − w·penalty subject to ‖x − x*‖₂ ≤ δ and the form's constraints."""
    mdp = program.mdp
    x, flow, constraints = (state_form if program.form == "state" else lifted_form)(program)
    gain, norm = x @ mdp.r[mdp.mask] / program.weight, penalty(flow, program)
    constraints.append(cp.norm(x - program.optimum.occupancy[mdp.mask]) <= program.delta)
    if program.least_gain is not None:
        constraints.append(gain >= program.least_gain / program.weight)
    _solve(cp.Problem(cp.Maximize(gain - norm), constraints), solver, deadline)
    return Solution(_as_table(x.value, mdp), program.weight * float(gain.value - norm.value), None)


def _solve(problem: Any, solver: str, deadline: Deadline) -> None:
    """A status is no proof, so the constraints are checked at the returned point."""
    if solver not in cp.installed_solvers():
        raise PlanningError(f'{solver} is not installed. For ECOS, run `pip install ".[ecos]"` in the clone.')
    options: dict[str, float] = {"eps_abs": 1e-5, "eps_rel": 1e-5} if solver == "SCS" else {}
    if math.isfinite(deadline.seconds_left) and solver != "ECOS":
        options["time_limit_secs" if solver == "SCS" else "time_limit"] = max(deadline.seconds_left, 1e-3)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            data, reductions, inverse = problem.get_problem_data(solver, solver_opts=options)
            raw = reductions.solve_via_data(problem, data, solver_opts=options)
            if solver in INTERRUPTED and raw["info"][INTERRUPTED[solver][0]] == INTERRUPTED[solver][1]:
                raise KeyboardInterrupt
            problem.unpack_results(raw, reductions, inverse)
    except cp.SolverError as error:
        raise PlanningError(f"{solver} broke down. Leave out solver= to use the built-in optimiser.") from error
    if problem.status != cp.OPTIMAL and deadline.seconds_left <= 0:
        raise OutOfTime
    solved = problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    if not solved or max(np.max(each.violation()) for each in problem.constraints) > LARGEST_RESIDUAL:
        raise PlanningError(
            f"{solver} ended as {problem.status!r} without a feasible point. "
            "Leave out solver= to use the built-in optimiser."
        )


def _pair_matrices(mdp: MDP) -> tuple[Sparse, Sparse]:
    """Each available pair's own state, and its next state's law."""
    pairs = np.flatnonzero(mdp.mask)
    return summing(pairs // mdp.n_actions, mdp.n_states).T, mdp.P[pairs]


def _as_table(x: Any, mdp: MDP) -> Floats:
    table = np.zeros(mdp.mask.shape)
    table[mdp.mask] = np.maximum(x, 0)
    return table
