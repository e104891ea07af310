"""The notes on a plan. Where little was gained, they find out why, by trying simple rules with each limit loosened."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stablemix.chains.mixing import LowerBound
from stablemix.chains.periods import cycles
from stablemix.chains.structure import blocks
from stablemix.criteria import CRITERIA
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation
from stablemix.formatting import per
from stablemix.planning.options import DEFAULT_GAIN_LOSS, Poster, Request, SteadyState
from stablemix.planning.record import PlanRecord
from stablemix.planning.report import mixes
from stablemix.planning.tradeoff import Tradeoff

LITTLE = 0.1  # of the criterion's scale: a smaller improvement needs explaining, and does not count as a way out
LOOSER = 5  # the factor by which a limit is loosened, to see whether it is what stands in the way


def notes(plan: PlanRecord) -> list[str]:
    found, goal = [], plan.request.goal
    if plan.stopped:
        cause = "The time limit was reached" if plan.status == "time_limit" else "Planning was interrupted"
        found.append(f"{cause}: this is the best policy so far.")
    if plan.why_never:
        found.append(f"This policy never mixes from its worst start: {plan.why_never}.")
    if plan.chain.blocks.n_classes > 1 and np.ptp(plan.gain_by_state) > 1e-9 * np.abs(plan.gain_by_state).max():
        least, most = plan.gain_by_state.min(), plan.gain_by_state.max()
        found.append(f"The gain depends on the start, from {least:.6g} to {most:.6g}; its mean is shown.")
    if any(isinstance(result.mixing_time(goal.epsilon, goal.start), LowerBound) for result in plan.stages.values()):
        found.append("A time with >= is a lower bound from the likely worst starts; see mixing_time(exact=True).")
    if clock := clock_note(plan):
        found.append(clock)
    elif len(plan.stages) > 1 and not plan.stopped:
        found += _outcome_notes(plan)
    return [*found, plan.mdp.caveat] if plan.mdp.caveat else found


def clock_note(plan: PlanRecord) -> str | None:
    graph = plan.mdp.core.graph
    if plan.chain.converges or (period := cycles(graph, blocks(graph)).period) == plan.chain.period:
        return None
    return (
        f"Every policy has period {period}, as if the state held a clock, so none can mix. To measure against the "
        f"steady cycle, give the model period={period}: mdp.with_period({period}), or --period {period}."
    )


def _outcome_notes(plan: PlanRecord) -> Iterator[str]:
    request, goal, criterion = plan.request, plan.request.goal, plan.criterion
    typical = float(np.vdot(plan.optimum.occupancy, np.abs(plan.mdp.r)))
    cancels = abs(plan.optimum.gain) <= 0.01 * typical and np.ptp(plan.mdp.r[plan.mdp.mask]) > 0
    if cancels and request.budget.max_gain_loss and request.budget.min_gain is None:
        yield "The optimal gain is near 0, so a share of it is a negligible budget. Give FastMixingAgent a min_gain."
    if plan.mixing_time(goal.epsilon, goal.start) > plan.optimum.mixing_time(goal.epsilon, goal.start):
        advice = "refine=True" if request.poster.delta is not None else "FastMixingAgent's default criterion"
        yield f"This policy takes longer to mix than the optimal one. Consider {advice}."
    if (
        "refined" not in plan.stages
        or plan.stage == "rounded"
        or request.speed.ceilings
        or criterion.name not in CRITERIA
    ):
        return
    if obstacle := criterion.obstacle(plan):
        yield obstacle
    elif not _is_clearly_faster(plan, plan, plan.optimum):
        yield _why_little(plan)
    elif criterion.whole and plan.budget and not plan.binding:
        yield "The rest of the budget did not buy a whole step, so it was not spent."


def _is_clearly_faster(plan: PlanRecord, result: Evaluation, other: Evaluation) -> bool:
    criterion = plan.criterion
    value, before = criterion.estimate(result) + criterion.error(result), criterion.estimate(other)
    return value < before - LITTLE * criterion.scale(min(value, before))


def _why_little(plan: PlanRecord) -> str:
    if plan.criterion.estimate(plan.optimum) <= 1 and plan.criterion.timed and plan.mdp.unit is None:
        return "The optimum forgets its start in a step, so there is nothing to gain."
    for cause, request in _loosened(plan):
        try:
            tradeoff = Tradeoff(plan.mdp, request)
        except (ModelError, PlanningError):  # without its target, the model may have no single steady state
            continue
        problem = replace(tradeoff.problem(request), cost=None)  # rank by speed alone, whatever the weight
        rule = min(tradeoff.rules(problem).candidates(), key=problem.score).on(plan.mdp)
        if _is_clearly_faster(plan, rule, plan) and rule.chain.quick_time() <= plan.chain.quick_time():
            lost = plan.optimum.gain - rule.gain
            price = f"{lost:.3g} {per(plan.mdp.unit)}"
            if plan.optimum.gain:
                price = f"{lost / abs(plan.optimum.gain):.2%} of the gain"
            cause = cause.format(weight=lost / (plan.criterion.estimate(plan) - plan.criterion.estimate(rule)))
            value = "" if plan.criterion.whole else f" ({plan.criterion.label} {plan.criterion.format(rule)})"
            return (
                f"{cause}, a simple rule {mixes(plan, rule)}{value}, and gives up {price if lost > 0 else 'no gain'}."
            )
    if plan.budget is None and plan.request.poster.delta is None:
        return "Little was gained, and no simple rule does much better: the model's own pace sets the speed."
    return (
        f"Little was gained, and no simple rule does much better even with {LOOSER} times the budget: "
        "the model's own pace sets the speed."
    )


def _loosened(plan: PlanRecord) -> Iterator[tuple[str, Request]]:
    """Ever looser requests, each with the cause that it would show and the way on."""
    mdp, request, size = plan.mdp, plan.request, abs(plan.optimum.gain)
    share = max(plan.budget / size if plan.budget and size else 0, 0)
    if request.poster.delta is not None:
        delta = request.poster.delta
        yield (
            "The weight makes speed not worth its price: it starts to pay at about weight={weight:.2g}. "
            "FastMixingAgent spends a budget whatever the price. Within the same limits",
            request,
        )
        request = replace(request, poster=Poster())
        if plan.budget is None:
            request = request.given(mdp, max_gain_loss=DEFAULT_GAIN_LOSS)
        yield f"delta={delta:g} leaves too little room. Without it, as in FastMixingAgent", request
    if request.budget.max_recovery_cost != math.inf and "max_recovery_cost" in plan.binding:
        request = request.given(mdp, max_recovery_cost=math.inf)
        yield "The limit on the recovery's cost holds the plan back. With max_recovery_cost=inf", request
    if request.budget.least_gain(plan.optimum.gain) is not None:
        typical = float(np.vdot(plan.optimum.occupancy, np.abs(mdp.r)))
        if request.budget.min_gain is None and size > 0.01 * typical:
            option, value = "max_gain_loss", LOOSER * share or DEFAULT_GAIN_LOSS
        else:
            option, value = (
                "min_gain",
                plan.optimum.gain - max(LOOSER * (plan.budget or 0), DEFAULT_GAIN_LOSS * typical),
            )
        budget = replace(request.budget, max_gain_loss=None, min_gain=None)
        request = replace(request, budget=budget).given(mdp, **{option: value})
        yield f"The budget is too small to buy much. With {option}={value:.3g}", request
    if not request.steady.is_free:
        which = "The side limits leave" if request.steady.target is None else "The target leaves"
        request = replace(request, steady=SteadyState())
        yield (
            f"{which} little room. With no such limits",
            request if plan.budget is not None else request.given(mdp, max_gain_loss=DEFAULT_GAIN_LOSS),
        )
