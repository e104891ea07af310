"""The two guarantees that the poster states, computed so that they can be set beside the truth."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import ArpackError, svds

from stablemix.arrays import Floats
from stablemix.evaluation import Evaluation
from stablemix.mdp import MDP
from stablemix.planning.surrogate.program import smoothed

DENSE_GRAM_STATES = 1000  # up to here the S × S Gram matrix is decomposed in a fraction of a second


class GainBounds(NamedTuple):
    poster: float  # δ R_max √(SA)
    centred: float  # δ ‖r − mean(r)‖₂, which holds as x − x* sums to 0


class Inequality(NamedTuple):
    """σ₂(D^(1/2) PΠ D^(-1/2)) in x*'s weights. The poster has surrogate ≤ optimal. None: too hard to compute."""

    surrogate: float | None
    optimal: float | None

    @property
    def holds(self) -> bool | None:
        return None if self.surrogate is None or self.optimal is None else self.surrogate <= self.optimal + 1e-9


def gain_bounds(mdp: MDP, delta: float) -> GainBounds:
    r = mdp.r[mdp.mask]
    return GainBounds(float(delta * np.abs(r).max() * np.sqrt(r.size)), float(delta * np.linalg.norm(r - r.mean())))


def sigma_inequality(surrogate: Evaluation, optimum: Evaluation) -> Inequality:
    mask = optimum.mdp.mask
    weights = smoothed(optimum.occupancy[mask], optimum.mdp.phase[np.nonzero(mask)[0]])
    return Inequality(*(_second_singular_value(each.mdp, each.policy, weights) for each in (surrogate, optimum)))


def _second_singular_value(mdp: MDP, policy: Floats, weights: Floats) -> float | None:
    """The rows of Π D^(-1/2) are orthogonal, so their lengths can replace them: an (SA, S) matrix is enough.

    With a clock, the largest singular value of each hour is left out.
    """
    pairs, rank = np.flatnonzero(mdp.mask), (mdp.period or 1) + 1
    lengths = np.sqrt(np.bincount(pairs // mdp.n_actions, policy.ravel()[pairs] ** 2 / weights))
    matrix = sp.diags_array(np.sqrt(weights)) @ mdp.P[pairs] @ sp.diags_array(lengths)
    if mdp.n_states <= DENSE_GRAM_STATES:
        return float(np.sqrt(max(np.r_[0, np.linalg.eigvalsh((matrix.T @ matrix).toarray())][-rank], 0)))
    try:
        start = np.random.default_rng(0).random(mdp.n_states)
        return float(
            svds(
                matrix, k=rank, ncv=36 + 2 * rank, tol=1e-3, v0=start, maxiter=100, return_singular_vectors=False
            ).min()
        )
    except ArpackError:
        return None
