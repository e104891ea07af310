"""The best gain that a request leaves possible, and the policies that it leaves open."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.chains.sizes import SMALL
from stablemix.chains.structure import Blocks, hops_from
from stablemix.criteria import Criterion
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.mdp.labels import listing
from stablemix.optimize.constraints import Constraint, gain_floor, no_budget
from stablemix.optimize.coordinates import Coordinates, TargetCoordinates
from stablemix.optimize.problem import Problem
from stablemix.optimize.recovery import RecoveryLimit
from stablemix.optimize.space import Space
from stablemix.planning.options import Budget
from stablemix.tuning import Tuning

TARGET_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Baseline:
    """`optimum` has the most gain within `constraints` and with the law `target`, and one recurrent class.

    `free_optimum` is π* itself, against which recoveries are costed.
    """

    optimum: Evaluation
    free_optimum: Evaluation
    advantage: Floats
    allowed: Bools
    constraints: list[Constraint] = field(default_factory=list)
    target: Floats | None = None

    def problem(self, criterion: Criterion, budget: Budget, tuning: Tuning) -> Problem:
        """The problem of improving a criterion from here. With no gain to give up, only free actions stay."""
        optimum, allowed, constraints, recovery = self.optimum, self.allowed, self.constraints, None
        mdp, least = optimum.mdp, budget.least_gain(optimum.gain)
        if np.ptp(mdp.r[mdp.mask]) > 0:
            if budget.max_recovery_cost != math.inf:
                spendable = None if least is None else max(optimum.gain - least, 0)
                recovery = RecoveryLimit(
                    self.free_optimum, optimum, spendable, budget.max_recovery_cost, self.far_start
                )
            if least is not None:
                constraints = [*constraints, gain_floor(mdp.r, min(least, optimum.gain), optimum.gain)]
                if no_budget(mdp.r, least, optimum.gain) and self.target is None:
                    used = optimum.policy > 0
                    free = (self.advantage >= -1e-10 * np.abs(mdp.r[used]).max()) | used
                    allowed = self.keeping_to(free) if budget.max_recovery_cost else allowed & free
        coordinates = Coordinates(allowed) if self.target is None else TargetCoordinates(allowed, mdp, self.target)
        return Problem(
            self._space(allowed), coordinates, criterion, constraints, recovery, optimum, self.admits, tuning
        )

    @cached_property
    def steps_home(self) -> Floats:
        """The expected number of steps from each state to the optimum's heaviest one."""
        law = self.optimum.stationary
        heaviest, ticks = law.argmax(), np.ones(len(law))
        ticks[heaviest] -= 1 / law[heaviest]  # the mean time between visits, so that the ticks average 0
        steps = self.optimum.chain.long_run.bias(ticks)
        return np.nan_to_num(steps - steps[heaviest]).clip(0, 1e100)

    @cached_property
    def far_start(self) -> Floats | None:
        """The state farthest from there, as a law, if the model is too large for every start to be cheap."""
        n = self.optimum.mdp.n_states
        return None if n <= SMALL else np.eye(1, n, int(self.steps_home.argmax()))[0]

    def _space(self, allowed: Bools) -> Space:
        return self._whole_space if allowed is self.allowed else Space.of(self.optimum.mdp, allowed, self.optimum.chain)

    @cached_property
    def _whole_space(self) -> Space:
        return Space.of(self.optimum.mdp, self.allowed, self.optimum.chain)

    def keeping_to(self, pairs: Bools) -> Bools:
        """The allowed actions, cut down to `pairs` in the states that those lead to from the optimum's class."""
        pairs, recurrent = pairs & self.allowed, np.flatnonzero(self.optimum.chain.blocks.recurrent)
        visited = np.isfinite(hops_from(self.optimum.mdp.chain(pairs.astype(float)), recurrent))
        return np.where(visited[:, None], pairs, self.allowed)

    def admits(self, result: Evaluation) -> bool:
        on_target = self.target is None or np.abs(result.stationary - self.target).max() <= TARGET_TOLERANCE
        return bool(on_target and result.chain.blocks.n_classes == 1)


def unconstrained(optimum: Evaluation, advantage: Floats, free_optimum: Evaluation | None = None) -> Baseline:
    """The optimum as a baseline, for a model in which one steady state makes sense."""
    mdp = optimum.mdp
    found = optimum.chain.blocks
    if found.n_classes > 1:
        gains = optimum.gain_by_state
        tied = np.ptp(gains) <= 1e-9 * np.abs(gains).max()
        reason = "no policy has a single recurrent class" if tied else "the optimal gain depends on the start"
        raise ModelError(
            f"No single steady state makes sense here: {reason}. The closed classes are "
            f"{name_classes(mdp, found, gains)}. If those states end an episode, restart from them with "
            "mdp.continuing(end_states). optimal_plan and evaluate take the model as it is."
        )
    return Baseline(optimum, free_optimum or optimum, advantage, mdp.mask)


def name_classes(mdp: MDP, found: Blocks, gains: Floats | None = None, most: int = 4) -> str:
    classes = [found.members(found.of_state[s]) for s in np.sort(found.heaviest(np.zeros(mdp.n_states)))[:most]]
    names = ["{" + listing([mdp.states[s] for s in states]) + "}" for states in classes]
    if gains is not None:
        names = [f"{name} (gain {gains[states[0]]:.6g})" for name, states in zip(names, classes, strict=True)]
    return ", ".join(names) + (f" and {found.n_classes - most:,} more" if found.n_classes > most else "")
