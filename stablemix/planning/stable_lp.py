"""The poster's method in three stages: the optimum, the convex surrogate, and descent on the true objective."""

from dataclasses import replace

import numpy as np

from stablemix.arrays import Floats
from stablemix.deadline import Deadline
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.parameters import checked_seed
from stablemix.planning.baseline import Baseline, unconstrained
from stablemix.planning.criteria import Bound, Slem
from stablemix.planning.optimiser.limits import Ball
from stablemix.planning.optimiser.search import Problem, Search, Start
from stablemix.planning.optimiser.space import policy_of
from stablemix.planning.optimiser.starts import starts, tuned_softmax
from stablemix.planning.plan import Plan
from stablemix.planning.request import Request
from stablemix.planning.routing import with_one_class
from stablemix.planning.surrogate.native import solve_natively
from stablemix.planning.surrogate.program import Program, Solution

DEFAULT_CAP = 0.05
LARGEST_SIDE = {"CLARABEL": 60, "SCS": 200}  # of the matrix in a spectral norm
MOST_CONE_VARIABLES = 50_000


def plan_stable_lp(mdp: MDP, request: Request, time_limit: float | None = None, seed: int | None = None) -> Plan:
    deadline, request, seed = Deadline(time_limit), _checked(mdp, request), checked_seed(seed)
    baseline = unconstrained(mdp.core)
    optimum, request = baseline.optimum, _with_defaults(request, baseline.optimum.gain)
    assert request.delta is not None and request.weight is not None
    least_gain = request.least_gain(optimum.gain)
    program = Program(optimum, request.delta, request.weight, least_gain, request.form, request.norm)
    if request.delta == 0 or request.weight == 0:
        stages = dict.fromkeys(["optimal", "surrogate", "refined"][: 2 + request.refine], optimum)
        return Plan(mdp, stages, "optimal", "finished", request, _at_optimum(program).value, 0.0)
    with deadline.share(0.4 if request.refine else 1) as part:
        solution = _solve(program, baseline, request, part)
    search = _refinement(baseline.within(least_gain), program, request.criterion, deadline)
    stages = {"optimal": optimum, "surrogate": _recovered(solution, search)}
    chosen = "surrogate"
    if request.refine:
        search.offer(stages["surrogate"])
        stages["refined"] = search.run(
            lambda: _starts(search.problem, baseline, stages["surrogate"].policy, seed), "Refining"
        )
        chosen = next(name for name, stage in stages.items() if stage is stages["refined"])
    return Plan(mdp, stages, chosen, deadline.outcome, request, solution.value, solution.gap, search.history)


def _checked(mdp: MDP, request: Request) -> Request:
    """Refuse at once what cvxpy cannot do, or could not finish."""
    request, core = request.on(mdp), mdp.core
    if request.delta is None:
        raise ModelError("delta must be a number: how far the occupancy may move from the optimum's, such as 0.1.")
    if request.criterion == "mixing_time":
        raise ModelError('StableLPAgent has the criteria "slem" and "bound". For "mixing_time", use FastMixingAgent.')
    if request.solver is None:
        return request
    if request.solver == "ECOS" and request.norm == "spectral":
        raise PlanningError('ECOS cannot express a spectral norm. Pass norm="frobenius", or solver="CLARABEL".')
    if request.norm == "spectral":
        size, unit = (core.n_states, "states") if request.form == "state" else (int(core.mask.sum()), "pairs")
        most = LARGEST_SIDE[request.solver]
    else:
        size, unit = core.P.nnz * (core.n_actions if request.form == "lifted" else 1), "flows"
        most = MOST_CONE_VARIABLES
    if size > most:
        raise PlanningError(
            f"The {request.form} form has {size:,} {unit}, and {request.solver} can take {most:,} in reasonable time. "
            "Leave out solver= to use the built-in optimiser, which solves the same program."
        )
    return request


def _with_defaults(request: Request, optimal_gain: float) -> Request:
    """With no weight given, weigh by |g*| so that the reward's unit does not matter, and cap the loss."""
    if request.weight is not None:
        return request
    share = DEFAULT_CAP if request.max_gain_loss is None else request.max_gain_loss
    return replace(request, weight=abs(optimal_gain) or 1.0, max_gain_loss=share)


def _at_optimum(program: Program) -> Solution:
    anchor = program.space.evaluate(program.per_choice(program.optimum.policy))
    return Solution(program.optimum.occupancy, program.value(anchor.occupancy), None)


def _solve(program: Program, baseline: Baseline, request: Request, deadline: Deadline) -> Solution:
    if request.solver is None:
        return solve_natively(program, baseline.advantage, deadline, rough=request.refine)
    from stablemix.planning.surrogate.conic import solve_conic

    with deadline.working("Surrogate"):
        deadline.tick()
        return solve_conic(program, request.solver, deadline)
    return _at_optimum(program)


def _refinement(baseline: Baseline, program: Program, criterion: str, deadline: Deadline) -> Search:
    """Maximise gain − w·criterion in the δ-ball. A policy that takes longer to mix than π* does not count."""
    optimum = baseline.optimum

    def admits(result: Evaluation) -> bool:
        return baseline.admits(result) and not result.chain.slower_than(optimum.chain)

    problem = baseline.problem(
        Slem() if criterion == "slem" else Bound(),
        cost=-optimum.mdp.r / program.weight,
        constraints=[Ball(optimum.occupancy, program.delta), *baseline.constraints],
        admits=admits,
    )
    return Search(problem, deadline)


def _recovered(solution: Solution, search: Search) -> Evaluation:
    """π†(a|s) = x†(s, a) / Σₐ x†(s, a), with π*'s action where x† is noise, and with one recurrent class."""
    optimum = search.problem.anchor
    x = np.where(solution.x > 1e-6 / optimum.mdp.n_states, solution.x, 0)
    return search.feasible(with_one_class(optimum.mdp, policy_of(x, optimum.policy), x.sum(axis=1)))


def _starts(problem: Problem, baseline: Baseline, surrogate: Floats, seed: int | None) -> list[Start]:
    """π† beside the usual starts. A large model can afford only one start, on the way from π† to the softmax."""
    if not problem.space.is_small:
        surrogate = (surrogate + 4 * tuned_softmax(problem, baseline.advantage, problem.constraints)) / 5
    return starts(problem, baseline.advantage, problem.constraints, seed, [surrogate])
