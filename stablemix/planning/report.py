"""A plan as text for people, and as plain values for programs."""

import math
import textwrap
from typing import Any

import numpy as np

from stablemix.chains import AtLeast, Chain
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_slem, format_steps, format_table
from stablemix.planning.modes import is_fixed
from stablemix.planning.plan import Plan

FIGURES = ("gain", "loss", "SLEM", "bound", "mixing time")
LITTLE = 0.05  # an improvement below this share is next to nothing


def figures(plan: Plan, result: Evaluation) -> list[str]:
    """The cells under `FIGURES`. The mixing time is from the request's start, with its epsilon."""
    optimal, steps = plan.optimum.gain, _mixing_time(plan, result)
    loss = f"{max(0, optimal - result.gain) / abs(optimal):.2%}" if optimal else f"{max(0, -result.gain):.3g}"
    slem, bound = format_slem(result.slem, result.slem_error), format_slem(result.bound)
    return [f"{result.gain:.7g}", loss, slem, bound, format_steps(steps)]


def _mixing_time(plan: Plan, result: Evaluation) -> int | float:
    return result.mixing_time(plan.request.epsilon, plan.request.start)


def as_text(plan: Plan) -> str:
    mdp, weighed = plan.mdp, plan.request.weight is not None
    rows = [
        [name + " *" * (name == plan.stage), *figures(plan, result), *[f"{plan.objective(result) or 0:.5g}"] * weighed]
        for name, result in plan.stages.items()
    ]
    lines = [
        f"States: {len(mdp.analysed):,}. Actions: {mdp.n_actions:,}. A * marks the policy returned.",
        format_table(["stage", *FIGURES, *["objective"] * weighed], rows),
        *(textwrap.fill(line, 110, subsequent_indent="  ") for line in _limits(plan) + _poster(plan) + plan.notes),
    ]
    return "\n".join(lines)


def _limits(plan: Plan) -> list[str]:
    request, lines = plan.request, []
    if len(plan.stages) > 1:
        budget = "no budget was set" if plan.budget is None else f"the budget is {plan.budget:.4g}"
        moved = "" if request.delta is None else f" Distance from x*: {plan.distance:.4g} of delta {request.delta:g}."
        lines.append(
            f"Gain given up: {max(plan.gain_loss, 0):.4g} a step; {budget}.{moved} "
            f"Binding: {', '.join(plan.binding) or 'none'}."
        )
    if request.limits or request.target is not None:
        lines.append("The first row, from which losses count, is the best policy that meets the limits and the target.")
    for limit, value in zip(request.limits, plan.limit_values, strict=True):
        lines.append(f"{limit.name}: {value:.6g}, and must be {limit.bounds}.")
    if request.start is not None or request.epsilon != 0.25:
        origin = "the worst start" if request.start is None else "the given start"
        lines.append(f"Mixing times are from {origin}, to within {request.epsilon:g}.")
    return lines


def _poster(plan: Plan) -> list[str]:
    bounds, sides = plan.gain_bounds, plan.sigma_inequality
    if bounds is None or sides is None:
        return []
    request, lost = plan.request, plan.optimum.gain - plan.stages["surrogate"].gain
    gap = "" if plan.surrogate_gap is None else f", at most {plan.surrogate_gap:.2g} below its optimum"
    left, right = ("unknown" if side is None else f"{side:.4g}" for side in sides)
    verdict = {True: "holds", False: "fails", None: "is undecided"}[sides.holds]
    return [
        f"Objective: gain - {request.weight:.4g} * {'SLEM' if request.criterion == 'slem' else 'bound'}. "
        f"Surrogate ({request.form} form): {plan.surrogate_value:.5g}{gap}.",
        f"Poster's gain bound: {bounds.poster:.4g} (centred: {bounds.centred:.4g}); "
        f"the surrogate lost {max(lost, 0):.4g}.",
        f"Poster's sigma_2 inequality, surrogate <= optimal: {left} <= {right} {verdict}.",
    ]


def notes(plan: Plan) -> list[str]:
    found = []
    if plan.stopped:
        cause = "The time limit was reached" if plan.status == "time_limit" else "Planning was interrupted"
        found.append(f"{cause}: this is the best policy so far.")
    if plan.chain.blocks.n_classes > 1 and np.ptp(plan.gain_by_state) > 1e-9 * np.abs(plan.gain_by_state).max():
        least, most = plan.gain_by_state.min(), plan.gain_by_state.max()
        found.append(f"The gain depends on the start, from {least:.6g} to {most:.6g}; its mean is shown.")
    if any(isinstance(_mixing_time(plan, result), AtLeast) for result in plan.stages.values()):
        found.append("A mixing time with ≥ is a lower bound from the likely worst starts; see mixing_time(exact=True).")
    if len(plan.stages) > 1:
        found += _budget_notes(plan) + ([] if plan.stopped else _outcome_notes(plan))
    return found + [plan.caveat] * bool(plan.caveat)


def _budget_notes(plan: Plan) -> list[str]:
    rewards = plan.mdp.r[plan.mdp.mask]
    small = np.ptp(rewards) > 0 and abs(plan.optimum.gain) <= 0.01 * np.abs(rewards).mean()
    if small and plan.request.max_gain_loss and plan.request.min_gain is None:
        return ["The optimal gain is near 0, so a share of it is a negligible budget. Give FastMixingAgent a min_gain."]
    return []


def _outcome_notes(plan: Plan) -> list[str]:
    request, core, found = plan.request, plan.mdp.core, []
    if request.criterion == "bound" and not Chain(core.graph).irreducible:
        return ['Some states are transient under every policy, so the bound is always 1. Use criterion="slem".']
    if _mixing_time(plan, plan) > _mixing_time(plan, plan.optimum):
        advice = "refine=True" if request.delta is not None else 'criterion="mixing_time"'
        found.append(f"This policy takes longer to mix than the optimal one. Consider {advice}.")
    if not request.refine or request.max_slem is not None or request.max_mixing_time is not None:
        return found
    if _little_gained(plan):
        found.append("There is next to nothing to gain here: within these limits, nothing found mixes much faster.")
    elif request.criterion == "mixing_time" and plan.budget and not plan.binding:
        found.append("The rest of the budget did not buy a whole step, so it was not spent.")
    if is_fixed(plan):
        found.append("No choice of action moves the slowest mode, so more gain would not lower the SLEM.")
    return found


def _little_gained(plan: Plan) -> bool:
    before, after = plan.figure(plan.optimum), plan.figure()
    if plan.request.criterion == "mixing_time":
        return after >= (1 - LITTLE) * before
    return 1 - after <= (1 + LITTLE) * (1 - before) + plan.optimum.slem_error


def as_dict(plan: Plan) -> dict[str, Any]:
    request, bounds, sides = plan.request, plan.gain_bounds, plan.sigma_inequality

    def headline(result: Evaluation) -> dict[str, Any]:
        return result.headline(request.epsilon, request.start) | {"objective": plan.objective(result)}

    return headline(plan) | {
        "status": plan.status,
        "stage": plan.stage,
        "stages": {name: headline(result) for name, result in plan.stages.items()},
        "criterion": request.criterion,
        "optimal_gain": plan.optimum.gain,
        "gain_loss": plan.gain_loss,
        "max_gain_loss": request.max_gain_loss,
        "budget": plan.budget,
        "binding": plan.binding,
        "delta": request.delta,
        "distance": plan.distance,
        "weight": request.weight,
        "surrogate_value": plan.surrogate_value,
        "surrogate_gap": plan.surrogate_gap,
        "gain_bounds": bounds and bounds._asdict(),
        "sigma_inequality": sides and sides._asdict() | {"holds": sides.holds},
        "limits": [
            {"name": limit.name, "value": value} for limit, value in zip(request.limits, plan.limit_values, strict=True)
        ],
        "history": [step if math.isfinite(step) else None for step in plan.history],
        "notes": plan.notes,
    }
