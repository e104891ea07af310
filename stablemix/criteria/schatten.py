"""The Schatten norm ‖N‖ₚ = (Σ σᵢᵖ)^(1/p). It is convex in N, smooth, and falls to the spectral norm as p grows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.chains.linear import Pattern
from stablemix.criteria import powers

DENSE_UP_TO = 200


class Softness(NamedTuple):
    """The order p. On a large model, `floor` is a value somewhat below the norm, and `seed` picks the probes."""

    p: int
    floor: float = 0.0
    seed: int = 0


def sharpened(softness: Softness, norm: float, p: int) -> Softness:
    """The next stage, given the norm now. Singular values under the floor have a weight below e⁻³⁰."""
    return Softness(p, norm * max(1 - 30 / p, 0), softness.seed + 1)


def probed_norm(pattern: Pattern, matrix: powers.Entries, softness: Softness) -> tuple[float, Callable[[], Floats]]:
    """A soft norm from the growth of random probes under N, Nᵀ, N, ...

    Momentum m = floor² / 4 makes the powers Chebyshev polynomials. A singular value σ = g + m/g then grows by g a
    step, and k steps separate the largest ones as well as about k²/30 plain steps do.
    """
    steps = min(round(np.sqrt(15 * softness.p)) if softness.floor else softness.p // 2, powers.longest(pattern))
    momentum, flags = softness.floor**2 / 4, [t % 2 == 1 for t in range(steps)]
    power = powers.stepped(pattern, matrix, powers.probes(pattern.n, softness.seed), flags, momentum)
    growth = float(np.exp(power.log_size / steps))
    return growth + momentum / growth, lambda: power.backward(power.unit) * ((growth - momentum / growth) / steps)


def soft_norm(pattern: Pattern, entries: Floats, q: Floats, softness: Softness) -> tuple[float, Callable[[], Floats]]:
    """‖S − q qᵀ‖ₚ and its gradient in S's entries: exact on small models, and from random probes on large ones."""
    if pattern.n > DENSE_UP_TO:
        return probed_norm(pattern, powers.Entries(entries, q, q), softness)
    matrix, p = powers.dense(pattern, powers.Entries(entries, q, q)), softness.p
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    largest = max(squares[-1], 1e-200)
    ratios = np.maximum(squares, 0) / largest
    total = max(float((ratios ** (p / 2)).sum()), 1.0)
    value = float(np.sqrt(largest) * total ** (1 / p))

    def gradient() -> Floats:
        weights = ratios ** (p / 2 - 1) * (value / (total * largest))
        kept = weights > 1e-12 * weights[-1]
        return ((matrix @ vectors[:, kept] * weights[kept]) @ vectors[:, kept].T)[pattern.rows, pattern.columns]

    return value, gradient


def dual_matrix(pattern: Pattern, entries: Floats, q: Floats, p: int) -> tuple[float, Floats]:
    """⟨Y, N⟩ and Y on the pattern, for a Y ∝ N V Vᵀ near the gradient of ‖N‖ₚ, with N = S − q qᵀ.

    Y's singular values sum to at most 1, so ⟨Y, ·⟩ is a lower bound on the spectral norm of every matrix.
    """
    matrix = powers.dense(pattern, powers.Entries(entries, q, q))
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    right = vectors * (np.maximum(squares, 0) / max(squares[-1], 1e-200)) ** (p / 4 - 0.5)
    left = matrix @ right
    nuclear = max(float(np.linalg.norm(left, axis=0) @ np.linalg.norm(right, axis=0)), 1e-200)
    return float(np.vdot(left, left)) / nuclear, (left @ right.T)[pattern.rows, pattern.columns] / nuclear
