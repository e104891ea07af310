"""From a request in the user's units to a `Plan`, or to an error that holds the nearest one."""

from collections.abc import Sequence

from stablemix.criteria import CRITERIA, DEFAULT_CRITERION
from stablemix.deadline import Deadline
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.planning.baseline import Baseline, unconstrained
from stablemix.planning.constrained import side_constraints, within_limits
from stablemix.planning.options import DEFAULT_GAIN_LOSS, Request
from stablemix.planning.plan import Plan
from stablemix.planning.record import Trace
from stablemix.planning.targeted import with_target
from stablemix.planning.tradeoff import Tradeoff


def plan_fast_mixing(mdp: MDP, **options: object) -> Plan:
    request = checked_request(mdp, **options)
    return plan_at(mdp, tradeoff_for(mdp, request), request)


def checked_request(mdp: MDP, **options: object) -> Request:
    """A limit on the speed implies its criterion, and with no limit of any kind there is a default budget."""
    request = Request().given(mdp, **options)
    if len(request.speed.ceilings) > 1:
        raise ModelError("max_mixing_time cannot be combined with max_slem.")
    for option in request.speed.ceilings:
        names = [name for name, kind in CRITERIA.items() if kind.ceiling_option == option]
        own = request.goal.on(mdp)
        if own.name == DEFAULT_CRITERION and own.name not in names:
            request = request.given(mdp, criterion=names[0])
        elif own.name not in names:
            instead = "" if own.ceiling_option is None else f" For {own.name!r}, pass {own.ceiling_option}."
            raise ModelError(f"{option} limits the criterion {' or '.join(map(repr, names))}.{instead}")
    if request.goal.start is not None and not request.goal.on(mdp).timed:
        timed = " or ".join(repr(name) for name, kind in CRITERIA.items() if kind.timed)
        raise ModelError(f"start names the shock to recover from, which matters only for the criterion {timed}.")
    if request.budget.least_gain(0) is None and not request.speed.ceilings and request.steady.target is None:
        return request.given(mdp, max_gain_loss=DEFAULT_GAIN_LOSS)
    return request


def tradeoff_for(mdp: MDP, request: Request) -> Tradeoff:
    deadline = Deadline(request.work.time_limit)
    return Tradeoff(_baseline(mdp, request), request.goal.on(mdp), request.work, deadline)


def plan_at(mdp: MDP, tradeoff: Tradeoff, request: Request, known: Sequence[Evaluation] = ()) -> Plan:
    """The plan at the request's budget or speed. `known` are good policies for nearby requests."""
    optimum, criterion = tradeoff.optimum, tradeoff.criterion
    least_gain = request.budget.least_gain(optimum.gain)
    if least_gain is not None and least_gain > optimum.gain + 1e-10 * abs(optimum.gain):
        raise PlanningError(
            f"min_gain={least_gain:.9g} is out of reach: the best gain is {optimum.gain:.9g}.",
            as_plan(mdp, optimum, optimum, "infeasible", request),
        )
    least_gain = None if least_gain is None else min(least_gain, optimum.gain)
    if not request.speed.ceilings:
        best, history = tradeoff.fastest(least_gain, known)
        return as_plan(mdp, optimum, best, tradeoff.deadline.outcome, request, history)
    (ceiling,) = request.speed.ceilings.values()
    best = tradeoff.under(least_gain, ceiling)
    if not tradeoff.meets(best, ceiling):
        when = " in time" if tradeoff.deadline.stopped else ""
        raise PlanningError(
            f"No policy with {criterion.name} at most {ceiling:g} was found{when}. The best reached is "
            f"{criterion.format(best)}, with gain {best.gain:.6g}; it is this error's `best`.",
            as_plan(mdp, optimum, best, "infeasible", request),
        )
    return as_plan(mdp, optimum, best, tradeoff.deadline.outcome, request)


def as_plan(
    mdp: MDP, optimum: Evaluation, best: Evaluation, status: str, request: Request, history: Sequence[float] = ()
) -> Plan:
    chosen = "optimal" if best is optimum else "refined"
    return Plan(mdp, {"optimal": optimum, "refined": best}, chosen, status, request, Trace(tuple(history)))


def _baseline(mdp: MDP, request: Request) -> Baseline:
    steady = request.steady
    constraints = side_constraints(steady.limits, mdp)
    try:
        if steady.target is not None:
            return with_target(mdp.core, steady.target[mdp.analysed], constraints)
        return within_limits(unconstrained(mdp.core), constraints)
    except PlanningError as error:
        if not isinstance(error.best, Evaluation):
            raise
        best = Plan(mdp, {"nearest": error.best}, "nearest", "infeasible", request)
        reached = [
            f" {limit.name} must be {limit.bounds}, and the nearest policy has {value:.6g}."
            for limit, value in zip(steady.limits, best.limit_values, strict=True)
            if not limit.at_least <= value <= limit.at_most
        ]
        raise PlanningError(f"{error}{''.join(reached)}", best) from None
