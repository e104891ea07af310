"""The poster's method in three stages: the optimum, the convex surrogate, and descent on the true objective."""

from dataclasses import replace

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import CRITERIA
from stablemix.deadline import Deadline
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize.constraints import Ball
from stablemix.optimize.search import Problem, Search, Start
from stablemix.optimize.space import policy_of
from stablemix.planning.baseline import Baseline, unconstrained
from stablemix.planning.options import Request
from stablemix.planning.plan import Plan
from stablemix.planning.record import Trace
from stablemix.planning.routing import with_one_class
from stablemix.planning.rules import starts, tuned_softmax
from stablemix.planning.surrogate.descent import solve_by_descent
from stablemix.planning.surrogate.program import Program, Solution

DEFAULT_CAP = 0.05
SURROGATE_SHARE = 0.4  # of a time limit, so that refinement still gets its turn
LARGEST_SIDE = {"CLARABEL": 60, "SCS": 200}  # of the matrix in a spectral norm
MOST_CONE_VARIABLES = 50_000


def plan_stable_lp(mdp: MDP, **options: object) -> Plan:
    request = _checked(mdp, Request().given(mdp, **options))
    deadline, baseline = Deadline(request.work.time_limit), unconstrained(mdp.core)
    optimum = baseline.optimum
    if request.poster.weight is None:  # weigh by |g*| so that the reward's unit does not matter, and cap the loss
        share = DEFAULT_CAP if request.budget.max_gain_loss is None else request.budget.max_gain_loss
        request = request.given(mdp, weight=abs(optimum.gain) or 1.0, max_gain_loss=share)
    poster, least_gain = request.poster, request.budget.least_gain(optimum.gain)
    assert poster.delta is not None and poster.weight is not None
    program = Program(optimum, poster.delta, poster.weight, least_gain, poster.form, poster.norm)
    if poster.delta == 0 or poster.weight == 0:
        names = ["optimal", "surrogate", "refined"] if poster.refine else ["optimal", "surrogate"]
        trace = Trace((), program.value(program.optimal_occupancy), 0.0)
        return Plan(mdp, dict.fromkeys(names, optimum), "optimal", "finished", request, trace)
    with deadline.share(SURROGATE_SHARE if poster.refine else 1) as part:
        solution = _solve(program, baseline, request, part)
    search = Search(_refinement(mdp, baseline.within(least_gain), program, request), deadline)
    stages, chosen = {"optimal": optimum, "surrogate": _recovered(solution, search.problem)}, "surrogate"
    if poster.refine:
        search.offer(stages["surrogate"])
        policy, seed = stages["surrogate"].policy, request.work.seed
        stages["refined"] = search.run(lambda: _starts(search.problem, baseline, policy, seed), "Refining")
        chosen = next(name for name, stage in stages.items() if stage is stages["refined"])
    trace = Trace(tuple(search.history), solution.value, solution.gap)
    return Plan(mdp, stages, chosen, deadline.outcome, request, trace)


def _checked(mdp: MDP, request: Request) -> Request:
    """Refuse at once what cvxpy cannot do, or could not finish."""
    poster, core, criterion = request.poster, mdp.core, request.goal.on(mdp)
    if poster.delta is None:
        raise ModelError("delta must be a number: how far the occupancy may move from the optimum's, such as 0.1.")
    if criterion.timed or criterion.name not in CRITERIA:
        rates = " and ".join(repr(name) for name, kind in CRITERIA.items() if not kind.timed)
        raise ModelError(f"StableLPAgent has the criteria {rates}. For {criterion.name!r}, use FastMixingAgent.")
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


def _solve(program: Program, baseline: Baseline, request: Request, deadline: Deadline) -> Solution:
    if request.poster.solver is None:
        return solve_by_descent(program, baseline.advantage, request.work.tuning, deadline, request.poster.refine)
    from stablemix.planning.surrogate.conic import solve_conic

    with deadline.working("Surrogate"):
        deadline.tick()
        return solve_conic(program, request.poster.solver, deadline)
    return Solution(program.optimum.occupancy, program.value(program.optimal_occupancy), None)


def _refinement(mdp: MDP, baseline: Baseline, program: Program, request: Request) -> Problem:
    """Maximise gain − w·criterion in the δ-ball. A policy that takes longer to mix than π* does not count."""
    optimum = baseline.optimum

    def admits(result: Evaluation) -> bool:
        return baseline.admits(result) and not result.chain.slower_than(optimum.chain)

    return replace(
        baseline.problem(request.goal.on(mdp), request.work.tuning),
        cost=-optimum.mdp.r / program.weight,
        constraints=[Ball(optimum.occupancy, program.delta), *baseline.constraints],
        admits=admits,
    )


def _recovered(solution: Solution, problem: Problem) -> Evaluation:
    """π†(a|s) = x†(s, a) / Σₐ x†(s, a), with π*'s action where x† is noise, and with one recurrent class."""
    optimum = problem.anchor
    x = np.where(solution.x > 1e-6 / optimum.mdp.n_states, solution.x, 0)
    return problem.feasible(with_one_class(optimum.mdp, policy_of(x, optimum.policy), x.sum(axis=1)))


def _starts(problem: Problem, baseline: Baseline, surrogate: Floats, seed: int | None) -> list[Start]:
    """π† beside the usual starts. A large model can afford only one start, on the way from π† to the softmax."""
    if problem.space.n > problem.tuning.small:
        softmax = tuned_softmax(problem.space, problem.coordinates, baseline.advantage, problem.constraints)
        surrogate = (surrogate + 4 * softmax) / 5
    return starts(problem, baseline.advantage, problem.constraints, seed, [surrogate])
