"""The baseline under a target: the most gain among the policies with a given stationary law."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, group_sums, summing
from stablemix.chains.structure import blocks
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.planning.baseline import Baseline, name_classes
from stablemix.planning.constrained import JOINING, linprog
from stablemix.planning.heuristics import uniform
from stablemix.planning.optimiser.limits import Linear
from stablemix.planning.optimiser.rows import TargetRows
from stablemix.planning.optimiser.space import policy_of
from stablemix.planning.routing import with_one_class


def with_target(mdp: MDP, target: Floats, constraints: list[Linear]) -> Baseline:
    """With η fixed, the balance equations are linear in the policy."""
    program = _TargetProgram(mdp, target, constraints)
    inner = program.widest_policy()
    if inner is None:
        nearest = _nearest_law(mdp, target)
        distance = np.abs(nearest.stationary - target).sum() / 2
        if distance <= 1e-9 and constraints:
            raise PlanningError("No policy has the target as its stationary law and meets the limits too.", nearest)
        raise PlanningError(
            f"No policy has the target as its stationary law. The nearest law found is {distance:.3g} away in total "
            "variation; it is the `best.stationary` of this error.",
            nearest,
        )
    found = blocks(mdp.chain(inner))
    if found.n_classes > 1:
        raise PlanningError(
            f"Every policy that keeps the target law leaves closed classes apart: {name_classes(mdp, found)}.",
            Evaluation(mdp, inner),
        )
    richest = program.richest_policy(inner)
    baseline = Baseline(Evaluation(mdp, richest), mdp.r, inner > 0, list(constraints), target)
    if not baseline.admits(baseline.optimum):
        joined = TargetRows(inner > 0, mdp, target).nearest((1 - JOINING) * richest + JOINING * inner)
        baseline = replace(baseline, optimum=Evaluation(mdp, np.where(np.isnan(joined), inner, joined)))
    if not baseline.admits(baseline.optimum):
        raise PlanningError("The target could not be met to 1e-7: its masses span too wide a range.", baseline.optimum)
    return baseline


class _TargetProgram:
    """The variables are π(a|s), for pairs that start and stay among the states with mass."""

    def __init__(self, mdp: MDP, target: Floats, constraints: list[Linear]) -> None:
        self.mdp, self.held = mdp, target > 0
        stays = (mdp.P @ ~self.held == 0).reshape(mdp.mask.shape)
        self.pairs = np.flatnonzero(mdp.mask & stays & self.held[:, None])
        own, self.mass = summing(self.pairs // mdp.n_actions, mdp.n_states), target[self.pairs // mdp.n_actions]
        inflow = sp.diags_array(1 / target[self.held]) @ (mdp.P[self.pairs] * self.mass[:, None]).T.tocsr()[self.held]
        self.equal_one = sp.vstack([own[self.held], inflow])
        rows = [(each.quantity.ravel()[self.pairs] - each.most) * self.mass / each.scale for each in constraints]
        self.at_most_zero = sp.csr_array(np.reshape(rows, (len(rows), len(self.pairs))))

    def widest_policy(self) -> Floats | None:
        """A feasible policy that uses every pair that any does: maximise Σ min(τπ, 1), for a scale τ up to 10⁶."""
        n = len(self.pairs)
        if n == 0:
            return None
        result = linprog(
            np.r_[-np.ones(n), np.zeros(n + 1)],  # τπ is split into its part up to 1, and the rest
            A_eq=sp.hstack([self.equal_one, self.equal_one, -np.ones((self.equal_one.shape[0], 1))]),
            b_eq=np.zeros(self.equal_one.shape[0]),
            A_ub=sp.hstack([self.at_most_zero, self.at_most_zero, sp.csr_array((self.at_most_zero.shape[0], 1))]),
            b_ub=np.zeros(self.at_most_zero.shape[0]),
            bounds=[(0, 1)] * n + [(0, None)] * n + [(1, 1e6)],
            tolerance=1e-7,
        )
        return self._policy(result.x[:n] + result.x[n:-1], 1e-6) if result.success else None

    def richest_policy(self, otherwise: Floats) -> Floats:
        reward = self.mass * self.mdp.r.ravel()[self.pairs]
        if np.ptp(self.mdp.r[self.mdp.mask]) == 0:
            return otherwise
        result = linprog(
            -reward / (np.abs(reward).max() or 1),
            A_eq=self.equal_one,
            b_eq=np.ones(self.equal_one.shape[0]),
            A_ub=self.at_most_zero,
            b_ub=np.zeros(self.at_most_zero.shape[0]),
        )
        return self._policy(result.x, 1e-12) if result.success else otherwise

    def _policy(self, weights: Floats, noise: float) -> Floats:
        table = group_sums(self.pairs, np.where(weights > noise, weights, 0), self.mdp.mask.size)
        return policy_of(table.reshape(self.mdp.mask.shape), uniform(self.mdp.mask))


def _nearest_law(mdp: MDP, target: Floats) -> Evaluation:
    """The policy whose stationary law is nearest to the target in total variation."""
    pairs, eye = np.flatnonzero(mdp.mask), sp.eye_array(mdp.n_states)
    own = summing(pairs // mdp.n_actions, mdp.n_states)
    result = linprog(
        np.r_[np.zeros(len(pairs)), np.ones(2 * mdp.n_states)],
        A_eq=sp.block_array(
            [[own - mdp.P[pairs].T, None, None], [np.ones((1, len(pairs))), None, None], [own, eye, -eye]]
        ),
        b_eq=np.r_[np.zeros(mdp.n_states), 1, target],
    )
    x = group_sums(pairs, result.x[: len(pairs)] if result.success else None, mdp.mask.size).reshape(mdp.mask.shape)
    return Evaluation(mdp, with_one_class(mdp, policy_of(x, uniform(mdp.mask), 1e-12), x.sum(axis=1)))
