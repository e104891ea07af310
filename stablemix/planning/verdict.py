"""The notes on a plan. Where little was gained, they find out why, by planning briefly with each limit loosened."""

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
from stablemix.planning.options import DEFAULT_GAIN_LOSS, Poster, Request, SteadyState, Work
from stablemix.planning.record import PlanRecord
from stablemix.planning.report import mixes
from stablemix.planning.tradeoff import Tradeoff

LITTLE = 0.1  # of the criterion's scale: a smaller improvement needs explaining, and does not count as a way out
QUICK_EFFORT = 0.3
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
    if _gain_is_near_0(plan) and request.budget.max_gain_loss and request.budget.min_gain is None:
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
        yield "No faster policy was found with the rest of the budget, so it was not spent."


def _is_clearly_faster(plan: PlanRecord, result: Evaluation, other: Evaluation) -> bool:
    criterion = plan.criterion
    value, before = criterion.estimate(result) + criterion.error(result), criterion.estimate(other)
    return value < before - LITTLE * criterion.scale(min(value, before))


def _why_little(plan: PlanRecord) -> str:
    criterion = plan.criterion
    if criterion.estimate(plan.optimum) <= 1 and criterion.timed and plan.mdp.unit is None:
        return "The optimum forgets its start in a step, so there is nothing to gain."
    loosest: Evaluation = plan
    for cause, request in _loosened(plan):
        try:
            loosest = _quick_plan(plan, request)
        except (ModelError, PlanningError):  # without its target, the model may have no single steady state
            continue
        if _is_clearly_faster(plan, loosest, plan) and loosest.chain.quick_time() <= plan.chain.quick_time():
            speed = criterion.estimate(plan) - criterion.estimate(loosest)
            return f"{cause.format(weight=(plan.gain - loosest.gain) / speed)}, {_outcome(plan, loosest)}."
    return f"Little was gained, and little more was found with looser limits: then {_outcome(plan, loosest)}."


def _quick_plan(plan: PlanRecord, request: Request) -> Evaluation:
    """The fastest policy that a short search finds, whatever the weight. A large model gets the simple rules alone."""
    tradeoff = Tradeoff(plan.mdp, replace(request, work=Work(QUICK_EFFORT)))
    problem = replace(tradeoff.problem(request), cost=None)
    if problem.is_small:
        return tradeoff.search(problem, [], lambda _: []).best.on(plan.mdp)
    return min(tradeoff.rules(problem).candidates(), key=problem.score).on(plan.mdp)


def _outcome(plan: PlanRecord, result: Evaluation) -> str:
    lost, criterion = plan.optimum.gain - result.gain, plan.criterion
    price = (
        f"{lost / abs(plan.optimum.gain):.2%} of the gain" if plan.optimum.gain else f"{lost:.3g} {per(plan.mdp.unit)}"
    )
    value = "" if criterion.whole else f" ({criterion.label} {criterion.format(result)})"
    return f"a policy {mixes(plan, result)}{value}, and gives up {price if lost > 0 else 'none of the gain'}"


def _loosened(plan: PlanRecord) -> Iterator[tuple[str, Request]]:
    """Ever looser requests, each with the cause that it would show and the way on."""
    mdp, request, poster = plan.mdp, plan.request, plan.request.poster
    if poster.delta is not None:
        if poster.delta > 0:
            advice = "weight={weight:.2g} would pay for it, and FastMixingAgent spends a budget whatever the price"
            weighed = request if poster.weight else request.given(mdp, weight=1.0)
            yield f"The weight makes speed not worth its price: {advice}. Within the same limits", weighed
        request = _with_a_budget(plan, replace(request, poster=Poster()))
        yield f"delta={poster.delta:g} leaves too little room. Without it, as in FastMixingAgent", request
    most = request.budget.max_recovery_cost
    if most != math.inf and (most is not None or "max_recovery_cost" in plan.binding):
        request = request.given(mdp, max_recovery_cost=math.inf)
        yield "The limit on the recovery's cost holds the plan back. With max_recovery_cost=inf", request
    if request.budget.least_gain(plan.optimum.gain) is not None:
        larger = _larger_budget(plan, request)
        request = replace(request, budget=replace(request.budget, max_gain_loss=None, min_gain=None)).given(
            mdp, **larger
        )
        ((option, value),) = larger.items()
        yield f"The budget is too small to buy much. With {option}={value:.3g}", request
    if not request.steady.is_free:
        which = "The side limits leave" if request.steady.target is None else "The target leaves"
        yield f"{which} little room. With no such limits", _with_a_budget(plan, replace(request, steady=SteadyState()))


def _with_a_budget(plan: PlanRecord, request: Request) -> Request:
    return request if plan.budget is not None else request.given(plan.mdp, max_gain_loss=DEFAULT_GAIN_LOSS)


def _larger_budget(plan: PlanRecord, request: Request) -> dict[str, float]:
    """As a share if the gain is of the rewards' size, and otherwise in their units."""
    budget, gain = request.budget, plan.optimum.gain
    if budget.min_gain is None and not _gain_is_near_0(plan):
        return {"max_gain_loss": max(LOOSER * (budget.max_gain_loss or 0), DEFAULT_GAIN_LOSS)}
    return {"min_gain": gain - max(LOOSER * (plan.budget or 0), DEFAULT_GAIN_LOSS * _reward_size(plan))}


def _gain_is_near_0(plan: PlanRecord) -> bool:
    return abs(plan.optimum.gain) <= 0.01 * _reward_size(plan) and bool(np.ptp(plan.mdp.r[plan.mdp.mask]) > 0)


def _reward_size(plan: PlanRecord) -> float:
    """The mean size of the rewards that the optimum meets. If it meets none, the smallest that there is."""
    sizes = np.abs(plan.mdp.r)
    return float(np.vdot(plan.optimum.occupancy, sizes)) or float(sizes[sizes > 0].min(initial=sizes.max()))
