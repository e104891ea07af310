"""The baseline for a request: which actions are worth considering, and the best policy within its limits."""

import numpy as np

from stablemix.arrays import Bools
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize.constraints import Linear
from stablemix.planning.baseline import Baseline, unconstrained
from stablemix.planning.constrained import permitted, reaching, side_constraints, within_limits
from stablemix.planning.optimal import Optimum, solve_optimal
from stablemix.planning.options import Request
from stablemix.planning.targeted import with_target

# An action is ruinous if it costs this many times all else that is at stake. Within any budget it could be taken about
# one time in a thousand at most, and its price would swamp the optimiser's scales.
RUINOUS = 1000


def baseline_for(mdp: MDP, request: Request) -> Baseline:
    """Ruinous actions are left out, unless the limits or the target cannot be met without them."""
    core, steady = mdp.core, request.steady
    solved = solve_optimal(core)
    optimum, constraints = Evaluation(core, solved.policy), side_constraints(steady.limits, mdp)

    def on(mask: Bools) -> Baseline:
        model = core if (mask == core.mask).all() else core.replace(mask=mask, reachable_only=False)
        if steady.target is not None:
            return with_target(model, steady.target[mdp.analysed], constraints, optimum)
        if model is core:
            return within_limits(unconstrained(optimum, solved.advantage), constraints)
        own = solve_optimal(model) if solved.policy[~mask].any() else solved
        free = unconstrained(Evaluation(model, own.policy), np.where(mask, own.advantage, -np.inf), optimum)
        return within_limits(free, constraints)

    affordable = _affordable(optimum, solved, request)
    try:
        baseline = on(affordable)
    except PlanningError:
        if (affordable == core.mask).all():
            raise
        baseline = on(core.mask)
    mask = _without_forbidden(baseline.optimum, constraints)
    return baseline if (mask == baseline.optimum.mdp.mask).all() else on(mask)


def _affordable(optimum: Evaluation, solved: Optimum, request: Request) -> Bools:
    mask, regret = optimum.mdp.mask, np.where(np.isfinite(solved.advantage), -solved.advantage, 0)
    least = request.budget.least_gain(optimum.gain)
    spendable = regret[regret > 0].min(initial=np.inf) if least is None else optimum.gain - least
    if regret.max() <= RUINOUS * max(abs(optimum.gain), spendable):  # spares most models the bias
        return mask
    at_stake = float(np.ptp(optimum.bias)) / optimum.mdp.step_time  # as the regrets are, which count each step as 1
    return mask & (regret <= RUINOUS * max(at_stake, abs(optimum.gain), spendable))


def _without_forbidden(anchor: Evaluation, constraints: list[Linear]) -> Bools:
    """The permitted pairs, in every state that has one. A state that would be stuck with those keeps the anchor's."""
    mdp = anchor.mdp
    mask = permitted(mdp, constraints)
    if (mask == mdp.mask).all():
        return mask
    mask = np.where(mask.any(axis=1, keepdims=True), mask, mdp.mask)
    free = reaching(mdp, mask, np.flatnonzero(anchor.chain.blocks.recurrent))
    return np.where(free[:, None], mask, mask | (anchor.policy > 0))
