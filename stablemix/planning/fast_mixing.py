"""From a request in the user's units to a `Plan`, or to an error that holds the nearest one."""

import math
from collections.abc import Sequence
from dataclasses import replace

from stablemix.criteria import CRITERIA, DEFAULT_CRITERION
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.planning.options import DEFAULT_GAIN_LOSS, Request
from stablemix.planning.plan import Plan
from stablemix.planning.record import Trace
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
    try:
        return Tradeoff(mdp, request)
    except PlanningError as error:
        if not isinstance(error.best, Evaluation):
            raise
        best = Plan(mdp, {"nearest": error.best}, "nearest", "infeasible", request)
        reached = [
            f" {limit.name} must be {limit.bounds}, and the nearest policy has {value:.6g}."
            for limit, value in zip(request.steady.limits, best.limit_values, strict=True)
            if not limit.at_least <= value <= limit.at_most
        ]
        raise PlanningError(f"{error}{''.join(reached)}", best) from None


def plan_at(mdp: MDP, tradeoff: Tradeoff, request: Request, known: Sequence[Evaluation] = ()) -> Plan:
    """The plan at the request's budget or speed. `known` are good policies for nearby requests."""
    optimum, criterion, deadline = tradeoff.optimum, tradeoff.criterion, tradeoff.deadline
    least_gain = request.budget.least_gain(optimum.gain)
    if least_gain is not None and least_gain > optimum.gain + 1e-10 * abs(optimum.gain):
        raise PlanningError(
            f"min_gain={least_gain:.9g} is out of reach: the best gain is {optimum.gain:.9g}.",
            as_plan(mdp, optimum, optimum, "infeasible", request),
        )
    history: list[float] = []
    if request.speed.ceilings:
        (ceiling,) = request.speed.ceilings.values()
        best, is_met = tradeoff.under(request, ceiling)
        if not is_met:
            nearest = as_plan(mdp, optimum, best, "infeasible", request)
            when = " in time" if deadline.stopped else ""
            advice = " max_recovery_cost holds it back." if not when and "max_recovery_cost" in nearest.binding else ""
            raise PlanningError(
                f"No policy with {criterion.name} at most {ceiling:g} was found{when}. "
                f"The best reached is about {criterion.estimate(best):.6g}, with gain {best.gain:.6g}; it is this "
                f"error's `best`.{advice}",
                nearest,
            )
    else:
        best, history = tradeoff.fastest(request, known)
    plan, most = as_plan(mdp, optimum, best, deadline.outcome, request, history), request.budget.max_recovery_cost
    if most is not None and most < math.inf and plan.recovery.excess(plan) > 0:
        raise PlanningError(
            f"No policy within the limits was found whose recovery costs at most {most:.6g}. The least reached is "
            f"{plan.recovery_cost():.6g}; it is this error's `best`.",
            replace(plan, status="infeasible"),
        )
    return plan


def as_plan(
    mdp: MDP, optimum: Evaluation, best: Evaluation, status: str, request: Request, history: Sequence[float] = ()
) -> Plan:
    chosen = "optimal" if best is optimum else "refined"
    return Plan(mdp, {"optimal": optimum, "refined": best}, chosen, status, request, Trace(tuple(history)))
