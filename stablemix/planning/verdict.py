"""The notes on a plan: what its reader should know."""

import numpy as np

from stablemix.chains import AtLeast
from stablemix.planning.record import PlanRecord

LITTLE = 0.05  # an improvement below this share is next to nothing


def notes(plan: PlanRecord) -> list[str]:
    found, goal = [], plan.request.goal
    if plan.stopped:
        cause = "The time limit was reached" if plan.status == "time_limit" else "Planning was interrupted"
        found.append(f"{cause}: this is the best policy so far.")
    if plan.chain.blocks.n_classes > 1 and np.ptp(plan.gain_by_state) > 1e-9 * np.abs(plan.gain_by_state).max():
        least, most = plan.gain_by_state.min(), plan.gain_by_state.max()
        found.append(f"The gain depends on the start, from {least:.6g} to {most:.6g}; its mean is shown.")
    if any(isinstance(result.mixing_time(goal.epsilon, goal.start), AtLeast) for result in plan.stages.values()):
        found.append("A time with >= is a lower bound from the likely worst starts; see mixing_time(exact=True).")
    if len(plan.stages) > 1:
        found += _budget_notes(plan) + ([] if plan.stopped else _outcome_notes(plan))
    return [*found, plan.mdp.caveat] if plan.mdp.caveat else found


def _budget_notes(plan: PlanRecord) -> list[str]:
    rewards = plan.mdp.r[plan.mdp.mask]
    small = np.ptp(rewards) > 0 and abs(plan.optimum.gain) <= 0.01 * np.abs(rewards).mean()
    if small and plan.request.max_gain_loss and plan.request.min_gain is None:
        return ["The optimal gain is near 0, so a share of it is a negligible budget. Give FastMixingAgent a min_gain."]
    return []


def _outcome_notes(plan: PlanRecord) -> list[str]:
    request, goal, found = plan.request, plan.request.goal, []
    if plan.mixing_time(goal.epsilon, goal.start) > plan.optimum.mixing_time(goal.epsilon, goal.start):
        advice = "refine=True" if request.delta is not None else 'criterion="mixing_time"'
        found.append(f"This policy takes longer to mix than the optimal one. Consider {advice}.")
    if not request.refine or request.speed.ceilings or plan.criterion.name == "custom":
        return found
    before, after = plan.figure(plan.optimum), plan.figure()
    if before - after <= LITTLE * plan.criterion.scale(before) + plan.criterion.error(plan.optimum):
        found.append("There is next to nothing to gain here: within these limits, nothing found mixes much faster.")
    elif plan.criterion.whole and plan.budget and not plan.binding:
        found.append("The rest of the budget did not buy a whole step, so it was not spent.")
    obstacle = plan.criterion.obstacle(plan)
    return found if obstacle is None else [*found, obstacle]
