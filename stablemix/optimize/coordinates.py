"""Unconstrained coordinates for policies.

π(a|s) ∝ |θ(s, a)|³ needs no bounds. Unlike a softmax it reaches 0, and unlike π itself it resolves the small
probabilities that decide how rare states are entered.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from stablemix.arrays import Bools, Floats
from stablemix.mdp import MDP

FLOOR = 1e-12  # keeps every allowed move possible, so that there is always one recurrent class

PullBack: TypeAlias = Callable[[Floats], Floats]


class Coordinates:
    def __init__(self, allowed: Bools) -> None:
        self.allowed = allowed.astype(float)
        self.free = np.flatnonzero(allowed & (allowed.sum(axis=1, keepdims=True) > 1))

    def of(self, policy: Floats) -> Floats:
        return np.cbrt(policy.ravel()[self.free])

    def policy(self, theta: Floats) -> tuple[Floats, PullBack]:
        """The table, and the map from ∂f/∂π to ∂f/∂θ."""
        weights, signed_squares = self.allowed.copy(), theta * np.abs(theta)
        weights.ravel()[self.free] = cubes = theta * signed_squares + FLOOR
        policy, to_logits = self._normalised(weights)
        return policy, lambda gradient: to_logits(gradient).ravel()[self.free] * (3 * signed_squares / cubes)

    def on(self, support: Bools) -> "Coordinates":
        """The same kind of coordinates, for policies that use only these pairs."""
        return Coordinates(support)

    def balanced(self, policy: Floats) -> Floats:
        """The table, changed only if it must be to have a given stationary law."""
        return policy

    def nearest(self, policy: Floats) -> Floats:
        """The table as these coordinates can express it."""
        return self.policy(self.of(policy))[0]

    def _normalised(self, weights: Floats) -> tuple[Floats, PullBack]:
        policy = weights / (weights @ np.ones(weights.shape[1]))[:, None]
        return policy, lambda gradient: _centred(gradient, policy)


def _centred(values: Floats, policy: Floats) -> Floats:
    return policy * (values - np.einsum("sa,sa->s", policy, values)[:, None])


class TargetCoordinates(Coordinates):
    """Policies whose stationary law is a given η: π(a|s) ∝ |θ(s, a)|³ exp((P h)(s, a)), with h chosen to balance.

    That h minimises Σₛ η(s) log Σₐ |θ|³ exp(P h) − ηᵀh, which is convex, so Newton's method finds it.
    """

    def __init__(self, allowed: Bools, mdp: MDP, target: Floats) -> None:
        super().__init__(allowed)
        self.mdp, self.target, self.held = mdp, target, np.flatnonzero(target)
        self.P = sp.diags_array(np.repeat(target > 0, mdp.n_actions).astype(float)) @ mdp.P[:, self.held]
        self.P = self.P.toarray() if self.P.shape[0] * len(self.held) ** 2 < 3e7 else self.P.tocsr()
        self.potential = np.zeros(len(self.held))

    def on(self, support: Bools) -> "Coordinates":
        return TargetCoordinates(support, self.mdp, self.target)

    def balanced(self, policy: Floats) -> Floats:
        return self.nearest(policy)

    def _normalised(self, weights: Floats) -> tuple[Floats, PullBack]:
        potential = self.potential
        dual, policy, imbalance = self._tilted(weights, potential)
        for _ in range(60):
            if (np.abs(imbalance) <= 1e-13 * self.target[self.held] + 1e-16).all():
                break
            step = self._curvature(policy)(imbalance)
            tilts = (self.P @ step).reshape(policy.shape)
            rises = (policy * tilts).sum(axis=1, keepdims=True) - tilts
            step /= max(1, (rises / (5 - np.log(policy + 1e-300)))[weights > 0].max())  # no weight grows past e⁵
            while (trial := self._tilted(weights, potential - step))[0] > dual + 1e-13:
                step /= 2
            potential, (dual, policy, imbalance) = potential - step, trial
        if np.abs(imbalance).max() < 1e-10:
            self.potential = potential
        else:
            policy = np.full_like(policy, np.nan)

        def to_logits(gradient: Floats) -> Floats:
            free = _centred(gradient, policy)
            correction = self.P @ self._curvature(policy)(self.P.T @ free.ravel())
            return free - self.target[:, None] * _centred(correction.reshape(policy.shape), policy)

        return policy, to_logits

    def _tilted(self, weights: Floats, potential: Floats) -> tuple[float, Floats, Floats]:
        """The convex function, the policy, and the gradient: what flows into each state, less its target mass."""
        tilt = np.where(weights > 0, (self.P @ potential).reshape(weights.shape), -np.inf)
        peak = tilt.max(axis=1, keepdims=True)
        tilted = weights * np.exp(tilt - peak)
        totals = tilted.sum(axis=1, keepdims=True)
        policy, masses = tilted / totals, self.target[self.held]
        dual = self.target @ (np.log(totals) + peak).ravel() - masses @ potential
        return dual, policy, self.P.T @ (self.target[:, None] * policy).ravel() - masses

    def _curvature(self, policy: Floats) -> PullBack:
        """Solves with the Hessian Σₛ η(s) Cov(P(·|s, a)), where a ~ π(·|s)."""
        n_states, n_actions = policy.shape
        starts = np.arange(n_states + 1) * n_actions
        chain = sp.csr_array((policy.ravel(), np.arange(policy.size), starts)) @ self.P
        hessian = self.P.T @ (self.P * (self.target[:, None] * policy).reshape(-1, 1))
        hessian = hessian - chain.T @ (chain * self.target[:, None]) + sp.diags_array(1e-12 * self.target[self.held])
        if sp.issparse(hessian):
            return splu(sp.csc_array(hessian)).solve
        factors = lu_factor(hessian, check_finite=False)
        return lambda b: lu_solve(factors, b, check_finite=False)
