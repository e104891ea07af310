"""The poster's method in three stages: the optimum, the convex surrogate, and descent on the true objective."""

import math
from collections.abc import Sequence

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import CRITERIA
from stablemix.deadline import Deadline
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize.problem import Problem
from stablemix.optimize.space import policy_of
from stablemix.planning.options import Request
from stablemix.planning.plan import Plan
from stablemix.planning.record import Trace
from stablemix.planning.routing import with_one_class
from stablemix.planning.rules import Rules
from stablemix.planning.surrogate.descent import solve_by_descent
from stablemix.planning.surrogate.program import Program, Solution
from stablemix.planning.tradeoff import Tradeoff

DEFAULT_CAP = 0.05
SURROGATE_SHARE = 0.4  # of a time limit, so that refinement still gets its turn
LARGEST_SIDE = {"CLARABEL": 60, "SCS": 200}  # of the matrix in a spectral norm
MOST_CONE_VARIABLES = 50_000


def plan_stable_lp(mdp: MDP, **options: object) -> Plan:
    request = checked_poster(mdp, Request().given(mdp, **options))
    return plan_in_ball(mdp, Tradeoff(mdp, request), request)


def plan_in_ball(mdp: MDP, tradeoff: Tradeoff, request: Request, known: Sequence[Evaluation] = ()) -> Plan:
    """The plan at the request's delta. `known` are the plans of smaller balls, which it is no worse than."""
    optimum, deadline = tradeoff.optimum, tradeoff.deadline
    request = _with_defaults(mdp, request, optimum.gain)
    poster, least_gain = request.poster, request.budget.least_gain(optimum.gain)
    assert poster.delta is not None and poster.weight is not None
    weight = poster.weight / mdp.step_time  # the norm is per step, and its gap adds up over a unit of time
    program = Program(optimum, poster.delta, weight, least_gain, poster.form, poster.norm)
    is_off = poster.delta == 0 or poster.weight == 0
    if is_off or tradeoff.problem(request).is_hopeless:
        names = ["optimal", "surrogate", "refined"] if poster.refine else ["optimal", "surrogate"]
        trace = Trace((), program.value(program.optimal_occupancy), 0.0 if is_off else None)
        return Plan(mdp, dict.fromkeys(names, optimum), "optimal", "finished", request, trace)
    with deadline.share(SURROGATE_SHARE if poster.refine else 1) as part:
        solution = _solve(program, tradeoff.baseline.advantage, request, part)
    problem = tradeoff.problem(request)
    surrogate = _recovered(solution, problem)
    stages, chosen, history = {"optimal": optimum, "surrogate": surrogate}, "surrogate", list[float]()
    if poster.refine:

        def warm(rules: Rules) -> list[Floats]:
            """π† often mixes too slowly to be a good start by itself, so it is blended with a simple rule."""
            return [known[-1].policy if known else (surrogate.policy + 4 * rules.first_start()) / 5]

        search = tradeoff.search(problem, [surrogate, *known], warm)
        stages["refined"], history = search.tidy(), search.history
        chosen = next(name for name, stage in stages.items() if stage is stages["refined"])
    return Plan(mdp, stages, chosen, deadline.outcome, request, Trace(tuple(history), solution.value, solution.gap))


def _with_defaults(mdp: MDP, request: Request, optimal_gain: float) -> Request:
    """With no weight, weigh by |g*| so that the reward's unit does not matter, and limit the loss and the recovery."""
    budget = request.budget
    if budget.max_recovery_cost is None and (request.poster.weight is not None or not request.poster.refine):
        request = request.given(mdp, max_recovery_cost=math.inf)
    if request.poster.weight is not None:
        return request
    share = DEFAULT_CAP if budget.max_gain_loss is None else budget.max_gain_loss
    return request.given(mdp, weight=abs(optimal_gain) or 1.0, max_gain_loss=share)


def checked_poster(mdp: MDP, request: Request) -> Request:
    """Refuse at once what cvxpy cannot do, or could not finish."""
    poster, core, criterion = request.poster, mdp.core, request.goal.on(mdp)
    if poster.delta is None:
        raise ModelError("delta must be a number: how far the occupancy may move from the optimum's, such as 0.1.")
    if criterion.timed or criterion.name not in CRITERIA:
        rates = " and ".join(repr(name) for name, kind in CRITERIA.items() if not kind.timed)
        raise ModelError(f"StableLPAgent has the criteria {rates}. For {criterion.name!r}, use FastMixingAgent.")
    if not poster.refine and request.budget.max_recovery_cost not in (None, math.inf):
        raise ModelError("refine=False returns the convex program's policy as it is, so it takes no max_recovery_cost.")
    if poster.solver is None:
        return request
    if poster.solver == "ECOS" and poster.norm == "spectral":
        raise PlanningError('ECOS cannot express a spectral norm. Pass norm="frobenius", or solver="CLARABEL".')
    if poster.norm == "spectral":
        size, unit = (core.n_states, "states") if poster.form == "state" else (int(core.mask.sum()), "pairs")
        most = LARGEST_SIDE[poster.solver]
    else:
        size, unit = core.P.nnz * (core.n_actions if poster.form == "lifted" else 1), "flows"
        most = MOST_CONE_VARIABLES
    if size > most:
        raise PlanningError(
            f"The {poster.form} form has {size:,} {unit}, and {poster.solver} can take {most:,} in reasonable time. "
            "Leave out solver= to use the built-in optimiser, which solves the same program."
        )
    return request


def _solve(program: Program, advantage: Floats, request: Request, deadline: Deadline) -> Solution:
    if request.poster.solver is None:
        return solve_by_descent(program, advantage, request.work.tuning, deadline, request.poster.refine)
    from stablemix.planning.surrogate.conic import solve_conic

    with deadline.working("Surrogate"):
        deadline.tick()
        return solve_conic(program, request.poster.solver, deadline)
    return Solution(program.optimum.occupancy, program.value(program.optimal_occupancy), None)


def _recovered(solution: Solution, problem: Problem) -> Evaluation:
    """π†(a|s) = x†(s, a) / Σₐ x†(s, a), with π*'s action where x† is noise, and with one recurrent class."""
    optimum = problem.anchor
    x = np.where(solution.x > 1e-6 / optimum.mdp.n_states, solution.x, 0)
    return problem.feasible(with_one_class(optimum.mdp, policy_of(x, optimum.policy), x.sum(axis=1)))
