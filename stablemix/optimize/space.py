"""Policies as the optimiser sees them: tables whose chain is linear in them, with cheap gradients."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse, peak, row_of_entries, with_data
from stablemix.chains import Chain
from stablemix.chains.iteration import ROUND, settled, settled_bias, settled_law
from stablemix.chains.linear import Pinned, heavily_pinned
from stablemix.chains.structure import blocks
from stablemix.criteria.base import Approximation, Iterate
from stablemix.criteria.powers import Layout
from stablemix.mdp import MDP

LAW_TOLERANCE = 1e-10  # well inside the margin that the SQP leaves in a constraint
ROUGH_LAW_TOLERANCE = 1e-6  # enough on the way downhill
BIAS_TOLERANCE = 1e-4  # gradients need no more


class Space:
    """Row j of a table chooses among `allowed[j]`, and choice (j, a) leads to the law `successors[j*A + a]`.

    In an MDP each state has one row. In general row j is used with probability `share[j]` in state `owner[j]`.
    `to_flow` maps an occupancy to the flows η(s) M(s, t) on `pattern`.
    """

    def __init__(
        self, successors: Sparse, allowed: Bools, owner: Ints, share: Floats, phase: Ints, slowest: Chain | None = None
    ) -> None:
        self.successors, self.allowed, self.owner, self.share = successors, allowed, owner, share
        self.n = successors.shape[1]
        choices = row_of_entries(successors)
        used = allowed.ravel()[choices]
        choices, rows = choices[used], choices[used] // allowed.shape[1]
        edges, entry = np.unique(owner[rows] * self.n + successors.indices[used], return_inverse=True)
        ends = (edges // self.n).astype(np.int32), (edges % self.n).astype(np.int32)
        self.pattern = Layout(sp.csr_array((np.ones(len(edges)), ends), shape=(self.n, self.n)), phase, slowest)
        self.to_flow = sp.csr_array((successors.data[used], (entry, choices)), shape=(len(edges), allowed.size))
        self.from_flow = self.to_flow.T.tocsr()
        self.recurrent = blocks(self.pattern.graph).recurrent

    @classmethod
    def of(cls, mdp: MDP, allowed: Bools, slowest: Chain | None = None) -> "Space":
        return cls(mdp.P, allowed, np.arange(mdp.n_states), np.ones(mdp.n_states), mdp.phase, slowest)

    @property
    def has_choice(self) -> bool:
        return bool(self.allowed.sum() > len(self.allowed))


class Slope(NamedTuple):
    """A gradient in two parts: ∂f/∂π at a fixed occupancy, and ∂f/∂x."""

    policy: Floats | float = 0.0
    occupancy: Floats | None = None


class Point:
    """A table with one recurrent class, its chain and its long-run law. `near` is the law of a similar table.

    Where elimination would fill in, the chain usually mixes fast, so plain iteration is tried first. That stops
    sooner unless the law must be `exact`.
    """

    def __init__(self, space: Space, policy: Floats, near: Floats | None = None, exact: bool = False) -> None:
        self.space, self.policy = space, policy
        self._biases: list[tuple[Floats, Floats]] = []
        guess = space.recurrent / space.n if near is None else near
        entries = space.to_flow @ (space.share[:, None] * policy).ravel()
        self.matrix = with_data(space.pattern.graph, entries) if space.pattern.is_worth_iterating else None
        tolerance = LAW_TOLERANCE if exact else ROUGH_LAW_TOLERANCE
        law = None if self.matrix is None else settled_law(self.matrix.T, guess + 1e-9 / space.n, tolerance)
        if law is None:
            self.matrix = None
            self.system, visits = heavily_pinned(space.pattern, entries, guess)
            law = np.maximum(visits, 0) / visits.sum()
        self.law, self.chain = law, Iterate(space.pattern, entries, law)
        self.mass = (law[space.owner] * space.share)[:, None]

    @property
    def is_sound(self) -> bool:
        """A target can defeat the tilt that holds it, and a solver can fail."""
        return bool(np.isfinite(self.law).all())

    @cached_property
    def system(self) -> Pinned:
        return Pinned(self.space.pattern, self.chain.entries, peak(self.law))

    @cached_property
    def occupancy(self) -> Floats:
        return self.mass * self.policy

    def gradient(self, slope: Slope) -> Floats:
        """∂f/∂π in all. What acts through x is η(s) Q(s, a), where Q are the action values of the reward ∂f/∂x."""
        if slope.occupancy is None:
            return np.broadcast_to(slope.policy, self.policy.shape)
        return slope.policy + self.mass * self.action_values(slope.occupancy)

    def action_values(self, reward: Floats) -> Floats:
        """Q = reward + P h, up to a constant."""
        return reward + (self.space.successors @ self.bias(reward)).reshape(reward.shape)

    def bias(self, reward: Floats) -> Floats:
        """h with h − M h = the mean reward in each state less its long-run average, up to a constant."""
        for earlier, known in self._biases:  # the gain's floor and the recovery's limit both need the reward's
            if np.array_equal(earlier, reward):
                return known
        space = self.space
        per_state = np.bincount(space.owner, space.share * np.einsum("ja,ja->j", self.policy, reward), space.n)
        surplus = per_state - self.law @ per_state
        bias = (
            None
            if self.matrix is None
            else settled_bias(self.matrix, surplus, surplus, BIAS_TOLERANCE * np.ptp(surplus))
        )
        if bias is None:
            surplus[self.system.pins] = 0
            bias = self.system.solve(surplus, False)
        self._biases.append((reward, bias))
        return bias

    def extra_visits(self, start: Floats) -> Floats:
        """Σₜ (start Mᵗ − η): the visits to each state from a law, beyond the steady ones."""
        surplus = start - self.law
        if self.matrix is not None:
            forward = self.matrix.T

            def advance(visits: Floats) -> tuple[Floats, float]:
                for _ in range(ROUND):
                    visits, before = forward @ visits + surplus, visits
                return visits, float(np.abs(visits - before).sum())

            if (visits := settled(advance, surplus, BIAS_TOLERANCE)) is not None:
                return visits
        surplus[self.system.pins] = 0
        visits = self.system.solve(surplus, True)
        return visits - visits.sum() * self.law


Smooth: TypeAlias = Callable[[Point], tuple[float, Callable[[], Slope]]]  # a value now, and its slope on demand


def smooth(approximation: Approximation, unit: float, level: float = 0.0, cost: Floats | None = None) -> Smooth:
    """(approximation + xᵀcost − level) / unit, as a function of the policy."""

    def at(point: Point) -> tuple[float, Callable[[], Slope]]:
        value, gradient = approximation(point.chain)

        def slope() -> Slope:
            space, shape = point.space, point.policy.shape
            to_entries, to_law = gradient()
            to_occupancy = cost
            if to_law is not None:
                to_occupancy = to_law[space.owner, None] + (np.zeros(shape) if cost is None else cost)
            direct = space.share[:, None] / unit * (space.from_flow @ to_entries).reshape(shape)
            return Slope(direct, None if to_occupancy is None else to_occupancy / unit)

        spent = 0.0 if cost is None else float(np.vdot(point.occupancy, cost))
        return (value + spent - level) / unit, slope

    return at


def policy_of(occupancy: Floats, otherwise: Floats, least: float = 1e-290) -> Floats:
    """π(a|s) = x(s, a) / Σₐ x(s, a), and the rows of `otherwise` where x has no mass to speak of."""
    occupancy = np.maximum(occupancy, 0)
    mass = occupancy.sum(axis=1, keepdims=True)
    return np.where(mass > least, occupancy / np.maximum(mass, least), otherwise)
