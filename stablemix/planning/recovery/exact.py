"""A schedule's program written out in full, for HiGHS. It settles the small programs on which the passes stall."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, summing
from stablemix.planning.recovery.program import Prices, Program

INFEASIBLE = 2  # linprog's status
TOLERANCE = 1e-9  # HiGHS's own default, 1e-7, is more than the smallest epsilon


class Answer(NamedTuple):
    """The solver's word, which the caller checks. It is empty if HiGHS gave up, or found the program infeasible."""

    policies: Floats | None = None
    prices: Prices | None = None
    infeasible: bool = False


def solve_exactly(program: Program, margin: float, unit: float, seconds: float) -> Answer:
    """The optimum with every condition tightened by `margin`. `unit` is a typical cost, by which HiGHS's are scaled.

    The variables are y₀, ..., y_{T−1}, μ, and the excess e ≥ μ − target, whose sum is the total variation.
    """
    from scipy.optimize import linprog

    steps, (n_states, n_actions) = program.steps, program.costs.shape
    states, barred = sp.eye_array(n_states), np.isinf(program.costs).ravel()
    leaving = summing(np.arange(n_states).repeat(n_actions), n_states)
    flow = sp.kron(sp.eye_array(steps + 1, steps), leaving)
    flow -= sp.kron(sp.eye_array(steps + 1, steps, k=-1), program.problem.then.mdp.P.T)
    arriving = sp.kron(sp.eye_array(steps + 1, 1, k=-steps), states)
    conditions = [
        [sp.kron(sp.eye_array(steps), sp.csr_array(program.loads)), None, None],
        [None, sp.csr_array(program.forecasts), None],
        [None, states, -states],
        [None, None, sp.csr_array(np.ones((1, n_states)))],
    ]
    absent = np.concatenate([np.tile(barred, steps), program.barred_ends, np.zeros(n_states, dtype=bool)])
    result = linprog(
        np.pad(np.tile(np.where(barred, 0.0, program.costs.ravel() / unit), steps), (0, 2 * n_states)),
        A_ub=sp.block_array(conditions),
        b_ub=np.concatenate([np.full(program.n_levels, 1 - margin), program.target, [max(program.radius - margin, 0)]]),
        A_eq=sp.hstack([flow, arriving, sp.csr_array(arriving.shape)]),
        b_eq=np.pad(program.problem.start, (0, steps * n_states)),
        bounds=np.column_stack([np.zeros(len(absent)), np.where(absent, 0, np.inf)]),
        method="highs-ipm",
        options={"primal_feasibility_tolerance": TOLERANCE, "dual_feasibility_tolerance": TOLERANCE}
        | ({"time_limit": seconds} if seconds < math.inf else {}),
    )
    if not result.success:
        return Answer(infeasible=result.status == INFEASIBLE)
    occupancies = np.maximum(result.x[: -2 * n_states], 0).reshape(steps, n_states, n_actions)
    masses = occupancies.sum(axis=2, keepdims=True)
    policies = np.divide(occupancies, masses, out=program.usual_policies(), where=masses > 0)
    prices = np.maximum(-unit * result.ineqlin.marginals[:-1], 0)
    return Answer(policies, Prices(prices[: program.n_levels], prices[program.n_levels :]))
