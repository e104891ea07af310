"""A plan as text for people, as a table for notebooks, and as plain values for programs."""

import html
import math
from typing import Any

from stablemix.criteria import CRITERIA
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_duration, format_table, html_table, per, units, wrapped
from stablemix.mdp import MDP
from stablemix.planning.record import PlanRecord

SHOWN_LIMITS = 6


def table(
    plan: PlanRecord, results: list[tuple[str, Evaluation]], first_column: str
) -> tuple[list[str], list[list[str]]]:
    """The header and a row for each result. Mixing times are from the request's start, with its epsilon."""
    own = plan.criterion
    criteria = [kind(own.epsilon, own.start) for kind in CRITERIA.values()]
    if own.name not in CRITERIA:
        criteria.append(own)

    def recovery_cost(result: Evaluation) -> str:
        cost = 0.0 if result is plan.recovery.optimum else plan.recovery.cost(result)
        return f"{cost:.4g}" if cost and abs(cost) > plan.recovery.rounding else "0"

    header = [first_column, "gain", "loss", "recovery cost", *(criterion.label for criterion in criteria)]
    rows = [
        [
            name,
            f"{result.gain:.7g}",
            loss(plan, result),
            recovery_cost(result),
            *(criterion.format(result) for criterion in criteria),
        ]
        for name, result in results
    ]
    return header, rows


def loss(plan: PlanRecord, result: Evaluation) -> str:
    """A share of the optimal gain, unless that is 0."""
    optimal = plan.optimum.gain
    return f"{max(0, optimal - result.gain) / abs(optimal):.2%}" if optimal else f"{max(0, -result.gain):.3g}"


def _stages(plan: PlanRecord) -> tuple[list[str], list[list[str]]]:
    marked = [(f"{name} *" if name == plan.stage else name, result) for name, result in plan.stages.items()]
    return table(plan, marked, "stage")


def as_text(plan: PlanRecord, notes: list[str]) -> str:
    answer, diagnostics = (
        "\n".join(wrapped(line) for line in lines) for lines in (_answer(plan) + notes, _diagnostics(plan))
    )
    return f"{answer}\n\n{format_table(*_stages(plan))}\n{diagnostics}"


def as_html(plan: PlanRecord, notes: list[str]) -> str:
    answer, diagnostics = (
        "<br>".join(map(html.escape, lines)) for lines in (_answer(plan) + notes, _diagnostics(plan))
    )
    return f"<p>{answer}</p>{html_table(*_stages(plan))}<p>{diagnostics}</p>"


def mixes(plan: PlanRecord, result: Evaluation) -> str:
    steps = result.mixing_time(plan.request.goal.epsilon, plan.request.goal.start)
    return "never mixes" if steps == math.inf else f"mixes in {format_duration(steps, plan.mdp.unit)}"


def _answer(plan: PlanRecord) -> list[str]:
    """What was gained, what it costs, and which limit binds."""
    if len(plan.stages) == 1:
        return [
            f"The {plan.stage} policy earns {plan.gain:.7g} {per(plan.mdp.unit)}, and {mixes(plan, plan)}.",
            *_limits(plan),
        ]
    budget = "no budget was set" if plan.budget is None else f"the budget is {plan.budget:.4g}"
    return [
        f"The plan {mixes(plan, plan)}; the optimum {mixes(plan, plan.optimum)}.",
        f"Gain given up: {max(plan.gain_loss, 0):.4g} {per(plan.mdp.unit)} ({loss(plan, plan)}); {budget}.",
        _recovery(plan),
        *_limits(plan),
        f"Binding: {', '.join(plan.binding) or 'none'}.",
    ]


def _recovery(plan: PlanRecord) -> str:
    cost, limit = plan.recovery_cost(), plan.recovery_limit
    allowed = "no limit was set" if limit == math.inf else f"the limit is {limit:.4g}"
    if cost <= plan.recovery.rounding:
        return f"Recovery cost: none from any state; {allowed}."
    return f"Recovery cost: up to {cost:.4g} more a unit, after a shock to state {plan.costliest_start()!r}; {allowed}."


def _limits(plan: PlanRecord) -> list[str]:
    """Of many limits, such as one for each hour, only those that are nearest to their bounds."""
    limits = list(zip(plan.request.steady.limits, plan.limit_values, strict=True))
    if len(limits) > SHOWN_LIMITS:
        limits.sort(key=lambda pair: min(pair[0].at_most - pair[1], pair[1] - pair[0].at_least))
    lines = [f"{limit.name}: {value:.6g}, and must be {limit.bounds}." for limit, value in limits[:SHOWN_LIMITS]]
    if len(limits) > SHOWN_LIMITS:
        lines.append(f"The other {len(limits) - SHOWN_LIMITS} limits have as much room or more; see limit_values.")
    return lines


def _diagnostics(plan: PlanRecord) -> list[str]:
    goal, steady = plan.request.goal, plan.request.steady
    origin = "the worst start" if goal.start is None else "the given start"
    lines = [
        f"A * marks the policy returned. States: {len(plan.mdp.analysed):,}. Actions: {plan.mdp.n_actions:,}. "
        f"Mixing is from {origin}, to within {goal.epsilon:g}.",
        *time_notes(plan.mdp),
    ]
    met = [name for name, given in (("the limits", steady.limits), ("the target", steady.target is not None)) if given]
    if met and len(plan.stages) > 1:
        lines.append(f"The optimum, from which losses count, is the best policy that meets {' and '.join(met)}.")
    return lines + _poster(plan)


def time_notes(mdp: MDP) -> list[str]:
    """How to read a table's values, if the model has a clock or a unit of time."""
    if mdp.period:
        return [f"Distances are to the steady cycle of {mdp.period} steps, at the same hour."]
    if mdp.unit:
        return [f"Times are in {units(mdp.unit)}. The gain, the SLEM and the bound are {per(mdp.unit)}."]
    return []


def _poster(plan: PlanRecord) -> list[str]:
    bounds, sides, poster = plan.gain_bounds, plan.sigma_inequality, plan.request.poster
    if bounds is None or sides is None:
        return []
    lost = plan.optimum.gain - plan.stages["surrogate"].gain
    objectives = ", ".join(f"{name} {plan.objective(result):.5g}" for name, result in plan.stages.items())
    gap = "" if plan.surrogate_gap is None else f", at most {plan.surrogate_gap:.2g} below its optimum"
    left, right = ("unknown" if side is None else f"{side:.4g}" for side in sides)
    outcome = {True: "holds", False: "fails", None: "is undecided"}[sides.holds]
    if poster.form == "lifted" and poster.norm == "spectral":
        program, claim = "The poster's program", "The poster's sigma_2 inequality"
    else:
        program, claim = f"Surrogate ({poster.form} form, {poster.norm} norm)", "Its sigma_2 against the optimum's"
    return [
        f"Objective, gain - {poster.weight:.4g} * {plan.criterion.label}: {objectives}.",
        f"Distance from x*: {plan.distance:.4g} of delta {poster.delta:g}. "
        f"The gain bound for that delta is {bounds.poster:.4g} (centred: {bounds.centred:.4g}).",
        f"{program}: value {plan.surrogate_value:.5g}{gap}; gain lost {max(lost, 0):.4g}.",
        f"{claim}: {left} <= {right} {outcome}.",
    ]


def as_dict(plan: PlanRecord, notes: list[str]) -> dict[str, Any]:
    request, bounds, sides = plan.request, plan.gain_bounds, plan.sigma_inequality

    def headline(result: Evaluation) -> dict[str, object]:
        return result.headline(request.goal.epsilon, request.goal.start) | {"objective": plan.objective(result)}

    limits = zip(request.steady.limits, plan.limit_values, strict=True)
    return headline(plan) | {
        "period": plan.mdp.period,
        "status": plan.status,
        "stage": plan.stage,
        "stages": {name: headline(result) for name, result in plan.stages.items()},
        "criterion": plan.criterion.name,
        "optimal_gain": plan.optimum.gain,
        "gain_loss": plan.gain_loss,
        "max_gain_loss": request.budget.max_gain_loss,
        "budget": plan.budget,
        "recovery_cost": plan.recovery_cost(),
        "costliest_start": str(plan.costliest_start()),
        "max_recovery_cost": plan.recovery_limit if math.isfinite(plan.recovery_limit) else None,
        "binding": plan.binding,
        "delta": request.poster.delta,
        "distance": plan.distance,
        "weight": request.poster.weight,
        "surrogate_value": plan.surrogate_value,
        "surrogate_gap": plan.surrogate_gap,
        "gain_bounds": None if bounds is None else bounds._asdict(),
        "sigma_inequality": None if sides is None else sides._asdict() | {"holds": sides.holds},
        "limits": [{"name": limit.name, "value": value} for limit, value in limits],
        "history": [step if math.isfinite(step) else None for step in plan.history],
        "notes": notes,
    }
