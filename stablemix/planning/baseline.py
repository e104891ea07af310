"""The best gain that a request leaves possible, and the policies that it leaves open."""

from dataclasses import dataclass, field, replace

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.chains.structure import Blocks, hops_from
from stablemix.criteria import Criterion
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.mdp.labels import listing
from stablemix.optimize.constraints import Constraint, gain_floor, no_budget
from stablemix.optimize.coordinates import Coordinates, TargetCoordinates
from stablemix.optimize.search import Problem
from stablemix.optimize.space import Space
from stablemix.planning.optimal import solve_optimal
from stablemix.tuning import Tuning

TARGET_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Baseline:
    """`optimum` has the most gain within `constraints` and with the law `target`, and one recurrent class."""

    optimum: Evaluation
    advantage: Floats
    allowed: Bools
    constraints: list[Constraint] = field(default_factory=list)
    target: Floats | None = None

    def within(self, least_gain: float | None) -> "Baseline":
        """The same with a floor under the gain. With no budget at all, only actions that cost nothing stay."""
        mdp, gain = self.optimum.mdp, self.optimum.gain
        if least_gain is None or np.ptp(mdp.r[mdp.mask]) == 0:
            return self
        free = no_budget(mdp.r, least_gain, gain) and self.target is None
        allowed = self._costless() if free else self.allowed
        return replace(self, allowed=allowed, constraints=[*self.constraints, gain_floor(mdp.r, least_gain, gain)])

    def _costless(self) -> Bools:
        mdp, used = self.optimum.mdp, self.optimum.policy > 0
        return self.keeping_to((self.advantage >= -1e-10 * np.abs(mdp.r[used]).max()) | used)

    def keeping_to(self, pairs: Bools) -> Bools:
        """The allowed actions, cut down to `pairs` in the states that those lead to from the optimum's class."""
        pairs, recurrent = pairs & self.allowed, np.flatnonzero(self.optimum.chain.blocks.recurrent)
        visited = np.isfinite(hops_from(self.optimum.mdp.chain(pairs.astype(float)), recurrent))
        return np.where(visited[:, None], pairs, self.allowed)

    def problem(self, criterion: Criterion, tuning: Tuning) -> Problem:
        """The problem of improving a criterion from here."""
        mdp, allowed = self.optimum.mdp, self.allowed
        coordinates = Coordinates(allowed) if self.target is None else TargetCoordinates(allowed, mdp, self.target)
        return Problem(
            Space.of(mdp, allowed), coordinates, criterion, self.constraints, self.optimum, self.admits, tuning
        )

    def admits(self, result: Evaluation) -> bool:
        on_target = self.target is None or np.abs(result.stationary - self.target).max() <= TARGET_TOLERANCE
        return bool(on_target and result.chain.blocks.n_classes == 1)


def unconstrained(mdp: MDP) -> Baseline:
    """π*, for a model in which one steady state makes sense."""
    policy, advantage = solve_optimal(mdp)
    optimum = Evaluation(mdp, policy)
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
    return Baseline(optimum, advantage, mdp.mask)


def name_classes(mdp: MDP, found: Blocks, gains: Floats | None = None, most: int = 4) -> str:
    classes = [found.members(found.of_state[s]) for s in np.sort(found.heaviest(np.zeros(mdp.n_states)))[:most]]
    names = ["{" + listing([mdp.states[s] for s in states]) + "}" for states in classes]
    if gains is not None:
        names = [f"{name} (gain {gains[states[0]]:.6g})" for name, states in zip(names, classes, strict=True)]
    return ", ".join(names) + (f" and {found.n_classes - most:,} more" if found.n_classes > most else "")
