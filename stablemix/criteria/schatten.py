"""The Schatten norm ‖N‖ₚ = (Σ σᵢᵖ)^(1/p). It is convex in N, smooth, and falls to the spectral norm as p grows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import powers
from stablemix.criteria.powers import Layout

DENSE_UP_TO = 200  # states: an eigendecomposition then takes a few milliseconds
PROBES = 4


class Softness(NamedTuple):
    """The order p. On a large model, `floor` is a value somewhat below the norm, and `seed` picks the probes."""

    p: int
    floor: float = 0.0
    seed: int = 0


def sharpened(softness: Softness, norm: float, p: int) -> Softness:
    """The next stage, given the norm now. Singular values under the floor have a weight below e⁻³⁰."""
    return Softness(p, norm * max(1 - 30 / p, 0), softness.seed + 1)


class SteadyPart(NamedTuple):
    """What q qᵀ stands for. With a clock it is period · Σₖ qₖ qₖ₊₁ᵀ, where qₖ is q on hour k: `now` · `later`ᵀ."""

    now: Floats
    later: Floats

    @classmethod
    def of(cls, layout: Layout, q: Floats) -> "SteadyPart":
        now = np.where(layout.phase[:, None] == np.arange(layout.period), math.sqrt(layout.period) * q[:, None], 0)
        return cls(now, np.roll(now, -1, axis=1))

    def dense(self) -> Floats:
        return self.now @ self.later.T


def _to_q(layout: Layout, to_now: Floats, to_later: Floats) -> Floats:
    """A gradient in q, from those in the two factors of its `SteadyPart`."""
    to_columns = to_now + np.roll(to_later, 1, axis=1)
    return math.sqrt(layout.period) * to_columns[np.arange(layout.n), layout.phase]


class Norm(NamedTuple):
    """A norm of N = S − q qᵀ, and on demand its gradients in S's entries and in q."""

    value: float
    gradient: Callable[[], tuple[Floats, Floats]]


def probed_norm(layout: Layout, entries: Floats, q: Floats, softness: Softness) -> Norm:
    """A soft norm from the growth of random probes under N, Nᵀ, N, ...

    Momentum m = floor² / 4 makes the powers Chebyshev polynomials. A singular value σ = g + m/g then grows by g a
    step, and k steps separate the largest ones as well as about k²/30 plain steps do.
    """
    steps = round(np.sqrt(15 * softness.p)) if softness.floor else softness.p // 2
    momentum, factors = softness.floor**2 / 4, [each.astype(np.float32) for each in SteadyPart.of(layout, q)]
    walks = [powers.SteppedWalk(layout, entries, 1, of_laws) for of_laws in (False, True)]
    history, sizes = [powers.probes(layout.n, PROBES, softness.seed)], [math.inf]
    for t in range(steps):
        outer, inner = factors[t % 2], factors[1 - t % 2]
        later = walks[t % 2].advance(history[t]) - np.dot(outer, inner.T @ history[t])
        later, size = powers.rescaled(later - momentum / sizes[t] * history[t - 1])
        history.append(later)
        sizes.append(size)
    growth = float(np.exp(np.mean(np.log(sizes[1:]))))

    def gradient() -> tuple[Floats, Floats]:
        adjoint, carried, to_factors = history[-1], np.zeros_like(history[-1]), np.zeros((2, *factors[0].shape))
        for t in reversed(range(steps)):
            adjoint = adjoint / sizes[t + 1]
            outer, inner = factors[t % 2], factors[1 - t % 2]
            along = outer.T @ adjoint
            to_factors[t % 2] -= adjoint @ (history[t].T @ inner)
            to_factors[1 - t % 2] -= history[t] @ along.T
            earlier = walks[t % 2].retreat(adjoint) - np.dot(inner, along) - carried
            adjoint, carried = earlier, momentum / sizes[t] * adjoint
        factor = (growth - momentum / growth) / steps
        return factor * (walks[0].gradient() + walks[1].gradient()), factor * _to_q(layout, *to_factors)

    return Norm(growth + momentum / growth, gradient)


def soft_norm(layout: Layout, entries: Floats, q: Floats, softness: Softness) -> Norm:
    """‖S − q qᵀ‖ₚ: exact on small models, and from random probes on large ones."""
    if layout.n > DENSE_UP_TO:
        return probed_norm(layout, entries, q, softness)
    steady = SteadyPart.of(layout, q)
    matrix, p = layout.dense(entries) - steady.dense(), softness.p
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    largest = max(squares[-1], 1e-200)
    ratios = np.maximum(squares, 0) / largest
    total = max(float((ratios ** (p / 2)).sum()), 1.0)
    value = float(np.sqrt(largest) * total ** (1 / p))

    def gradient() -> tuple[Floats, Floats]:
        weights = ratios ** (p / 2 - 1) * (value / (total * largest))
        kept = weights > 1e-12 * weights[-1]
        full = (matrix @ vectors[:, kept] * weights[kept]) @ vectors[:, kept].T
        return full[layout.rows, layout.columns], -_to_q(layout, full @ steady.later, full.T @ steady.now)

    return Norm(value, gradient)


def dual_matrix(layout: Layout, entries: Floats, q: Floats, p: int) -> tuple[float, Floats]:
    """⟨Y, N⟩ and Y on the pattern, for a Y ∝ N V Vᵀ near the gradient of ‖N‖ₚ, with N = S − q qᵀ.

    Y's singular values sum to at most 1, so ⟨Y, ·⟩ is a lower bound on the spectral norm of every matrix.
    """
    matrix = layout.dense(entries) - SteadyPart.of(layout, q).dense()
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    right = vectors * (np.maximum(squares, 0) / max(squares[-1], 1e-200)) ** (p / 4 - 0.5)
    left = matrix @ right
    nuclear = max(float(np.linalg.norm(left, axis=0) @ np.linalg.norm(right, axis=0)), 1e-200)
    return float(np.vdot(left, left)) / nuclear, (left @ right.T)[layout.rows, layout.columns] / nuclear
