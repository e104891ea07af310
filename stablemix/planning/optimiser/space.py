"""Policies as the optimiser sees them: tables whose chain is linear in them, with cheap gradients."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse, peak, row_of_entries, with_data
from stablemix.chains.iteration import settled_bias, settled_law
from stablemix.chains.linear import Pattern, Pinned
from stablemix.chains.structure import blocks
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP

SMALL = 250  # states


class Space:
    """Row j of a table chooses among `allowed[j]`, and choice (j, a) leads to the law `successors[j*A + a]`.

    In an MDP each state has one row. In general row j is used with probability `share[j]` in state `owner[j]`.
    `to_flow` maps an occupancy to the flows η(s) M(s, t) on `pattern`.
    `evaluate` gives a table's true figures, by other means than the fast ones here.
    """

    def __init__(
        self, successors: Sparse, allowed: Bools, owner: Ints, share: Floats, evaluate: Callable[[Floats], Any]
    ) -> None:
        self.successors, self.allowed, self.owner, self.share = successors, allowed, owner, share
        self.evaluate, self.n = evaluate, successors.shape[1]
        choices = row_of_entries(successors)
        used = allowed.ravel()[choices]
        choices, rows = choices[used], choices[used] // allowed.shape[1]
        edges, entry = np.unique(owner[rows] * self.n + successors.indices[used], return_inverse=True)
        ends = (edges // self.n).astype(np.int32), (edges % self.n).astype(np.int32)
        self.pattern = Pattern(sp.csr_array((np.ones(len(edges)), ends), shape=(self.n, self.n)))
        self.to_flow = sp.csr_array((successors.data[used], (entry, choices)), shape=(len(edges), allowed.size))
        self.from_flow = self.to_flow.T.tocsr()
        self.last_law = blocks(self.pattern.graph).recurrent / self.n  # a guess for the next point

    @classmethod
    def of(cls, mdp: MDP, allowed: Bools | None = None) -> "Space":
        rows = np.arange(mdp.n_states), np.ones(mdp.n_states)
        return cls(mdp.P, mdp.mask if allowed is None else allowed, *rows, lambda policy: Evaluation(mdp, policy))

    @property
    def is_small(self) -> bool:
        """Small enough for several starts and long descents."""
        return self.n <= SMALL

    @property
    def has_choice(self) -> bool:
        return bool(self.allowed.sum() > len(self.allowed))


class Point:
    """A table that uses every allowed choice, with its chain's entries and its long-run law.

    Where elimination would fill in, the chain usually mixes fast, so plain iteration is tried first.
    """

    def __init__(self, space: Space, policy: Floats) -> None:
        self.space, self.policy = space, policy
        self.entries = space.to_flow @ (space.share[:, None] * policy).ravel()
        self.matrix = with_data(space.pattern.graph, self.entries) if space.pattern.method == "krylov" else None
        law = None if self.matrix is None else settled_law(self.matrix.T, space.last_law + 1e-9 / space.n, 1e-12)
        self.law = self._solved_law() if law is None else law
        if np.isfinite(self.law).all():
            space.last_law = self.law
        self.mass = (self.law[space.owner] * space.share)[:, None]

    @cached_property
    def system(self) -> Pinned:
        return Pinned(self.space.pattern, self.entries, peak(self.space.last_law))

    def _solved_law(self) -> Floats:
        """A light pin spoils the conditioning, but even a poor solution points to a heavier one."""
        visits = self.system.visits()
        for _ in range(3):
            if np.abs(visits).max() < 100 or np.isnan(visits).all():
                break
            self.system = Pinned(self.space.pattern, self.entries, peak(np.nan_to_num(np.abs(visits))))
            visits = self.system.visits()
        return np.maximum(visits, 0) / visits.sum()

    @cached_property
    def occupancy(self) -> Floats:
        return self.mass * self.policy

    def slope(self, to_entries: Floats, to_law: Floats | None = None) -> "Slope":
        """The slope of a function of M and η, from ∂f/∂M on the pattern and ∂f/∂η."""
        space, shape = self.space, self.policy.shape
        direct = space.share[:, None] * (space.from_flow @ to_entries).reshape(shape)
        return Slope(direct, None if to_law is None else np.broadcast_to(to_law[space.owner, None], shape))

    def from_occupancy(self, cost: Floats) -> Floats:
        """∂f/∂π = η(s) Q(s, a), where Q are the bias values of the cost ∂f/∂x."""
        return self.mass * self.values(cost)

    def values(self, cost: Floats) -> Floats:
        space = self.space
        per_state = np.bincount(space.owner, space.share * np.einsum("ja,ja->j", self.policy, cost), space.n)
        surplus = per_state - self.law @ per_state
        bias = None if self.matrix is None else settled_bias(self.matrix, surplus, surplus, 1e-7 * np.ptp(surplus))
        if bias is None:
            surplus[self.system.pins] = 0
            bias = self.system.solve(surplus, False)
        return cost + (space.successors @ bias).reshape(cost.shape)


class Slope(NamedTuple):
    """A gradient in two parts: ∂f/∂π at a fixed occupancy, and ∂f/∂x."""

    policy: Floats | float = 0.0
    occupancy: Floats | None = None

    def total(self, point: Point) -> Floats:
        through_law = np.zeros(point.policy.shape) if self.occupancy is None else point.from_occupancy(self.occupancy)
        return self.policy + through_law


Smooth: TypeAlias = Callable[[Point], tuple[float, Callable[[], Slope]]]  # a value now, and its slope on demand


def policy_of(occupancy: Floats, otherwise: Floats, least: float = 1e-290) -> Floats:
    """π(a|s) = x(s, a) / Σₐ x(s, a), and the rows of `otherwise` where x has no mass to speak of."""
    occupancy = np.maximum(occupancy, 0)
    mass = occupancy.sum(axis=1, keepdims=True)
    return np.where(mass > least, occupancy / np.maximum(mass, least), otherwise)
