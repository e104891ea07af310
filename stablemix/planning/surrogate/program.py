"""The data of the convex program. Both forms read

    maximise  xᵀr − w ‖D^(-1/2) F D^(-1/2) − q qᵀ‖   over stationary flows F with ‖x − x*‖₂ ≤ δ,

where D = diag(q²) holds fixed weights. F runs between states in the state form, and between pairs (it is the
poster's X) in the lifted form. With a clock, q qᵀ has one rank for each hour: see `schatten.SteadyPart`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Ints, group_sums, row_of_entries, with_data
from stablemix.chains.cycle_spectrum import cycle_norm
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.optimize.space import Space

SMOOTHING = 1e-3  # ε
MOST_LIFTED_ENTRIES = 5_000_000


def smoothed(law: Floats, phase: Ints) -> Floats:
    """(1 − ε) law + ε uniform within each hour. The optimum's own law has zeros, so it cannot serve as weights."""
    counts = np.bincount(phase)
    return (1 - SMOOTHING) * law + SMOOTHING / (len(counts) * counts[phase])


@dataclass(frozen=True, eq=False)
class Program:
    """`least_gain` is the optional cap on the loss, and `norm` is "spectral" or "frobenius"."""

    optimum: Evaluation
    delta: float
    weight: float
    least_gain: float | None
    form: str
    norm: str

    @property
    def mdp(self) -> MDP:
        return self.optimum.mdp

    @cached_property
    def pairs(self) -> Ints:
        return np.flatnonzero(self.mdp.mask)

    @cached_property
    def optimal_law(self) -> Floats:
        return self.optimum.stationary if self.form == "state" else self.optimum.occupancy.ravel()[self.pairs]

    @cached_property
    def q(self) -> Floats:
        return np.sqrt(smoothed(self.optimal_law, self.space.pattern.phase))

    @cached_property
    def space(self) -> Space:
        return Space.of(self.mdp, self.mdp.mask) if self.form == "state" else lifted_space(self.mdp)

    @cached_property
    def pair_of_choice(self) -> Ints:
        """For each entry of the space's occupancy, the pair (s, a) whose x it adds to."""
        if self.form == "state":
            return np.arange(self.mdp.mask.size)
        return np.repeat(row_of_entries(self.mdp.P), self.mdp.n_actions)

    @cached_property
    def reward(self) -> Floats:
        return self.mdp.r.ravel()[self.pair_of_choice].reshape(self.space.allowed.shape)

    @cached_property
    def weighting(self) -> Floats:
        """D^(-1/2) F D^(-1/2) is F times these, entry by entry."""
        return 1 / (self.q[self.space.pattern.rows] * self.q[self.space.pattern.columns])

    @cached_property
    def optimal_occupancy(self) -> Floats:
        """x*, laid out as the space's rows."""
        return (self.optimal_law[self.space.owner] * self.space.share)[:, None] * self.per_choice(self.optimum.policy)

    def per_choice(self, table: Floats) -> Floats:
        """An (S, A) table laid out as the space's rows: in the lifted form, each row takes its next state's."""
        return table if self.form == "state" else table[self.mdp.P.indices]

    def x(self, occupancy: Floats) -> Floats:
        return group_sums(self.pair_of_choice, occupancy.ravel(), self.mdp.mask.size).reshape(self.mdp.mask.shape)

    def weighted_flow(self, occupancy: Floats) -> Floats:
        return self.weighting * (self.space.to_flow @ occupancy.ravel())

    def penalty(self, occupancy: Floats) -> float:
        """The norm. As qᵀ S q = ΣF = 1, the Frobenius norm of S − q qᵀ is √(‖S‖² − period)."""
        entries, pattern = self.weighted_flow(occupancy), self.space.pattern
        if self.norm == "frobenius":
            return float(np.sqrt(max(float(entries @ entries) - pattern.period, 0)))
        return cycle_norm(with_data(pattern.graph, entries), np.log(self.q), pattern.phase)

    def value(self, occupancy: Floats) -> float:
        return float(np.vdot(occupancy, self.reward)) - self.weight * self.penalty(occupancy)


class Solution(NamedTuple):
    """x†, the program's value there, and a proven bound on how far that is below the optimum, if there is one."""

    x: Floats
    value: float
    gap: float | None


def lifted_space(mdp: MDP) -> Space:
    """The lifted program's feasible set: chains over pairs, in which a' may depend on all of (s, a, s')."""
    if mdp.P.nnz * mdp.n_actions > MOST_LIFTED_ENTRIES:
        raise PlanningError(
            f"The lifted form of this model has {mdp.P.nnz * mdp.n_actions:,} variables; the limit is "
            f'{MOST_LIFTED_ENTRIES:,}. Use form="state", which is smaller and stands for a tighter bound.'
        )
    number = (np.cumsum(mdp.mask) - 1).reshape(mdp.mask.shape)  # of each available pair
    allowed, owner = mdp.mask[mdp.P.indices], number.ravel()[row_of_entries(mdp.P)]
    ends = np.flatnonzero(allowed), number[mdp.P.indices][allowed]
    successors = sp.csr_array((np.ones(allowed.sum()), ends), shape=(allowed.size, int(mdp.mask.sum())))
    return Space(successors, allowed, owner, mdp.P.data, mdp.phase[np.nonzero(mdp.mask)[0]])
