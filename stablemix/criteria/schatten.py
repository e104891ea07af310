"""The Schatten norm ‖N‖ₚ = (Σ σᵢᵖ)^(1/p). It is convex in N, smooth, and falls to the spectral norm as p grows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import powers
from stablemix.criteria.powers import Layout, Reals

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
        return cls(now, now[:, np.arange(1 - layout.period, 1)])

    def dense(self) -> Floats:
        return np.dot(self.now, self.later.T)


def _to_q(layout: Layout, to_now: Floats, to_later: Floats) -> Floats:
    """A gradient in q, from those in the two factors of its `SteadyPart`."""
    states = np.arange(layout.n)
    return math.sqrt(layout.period) * (to_now[states, layout.phase] + to_later[states, layout.phase - 1])


class Norm(NamedTuple):
    """A norm of N = S − q qᵀ, and on demand its gradients in S's entries and in q."""

    value: float
    gradient: Callable[[], tuple[Floats, Callable[[], Floats]]]


def probed_norm(layout: Layout, entries: Floats, q: Floats, softness: Softness) -> Norm:
    """A soft norm from the growth of random probes under N, Nᵀ, N, ...

    Momentum m = floor² / 4 makes the powers Chebyshev polynomials. A singular value σ = g + m/g then grows by g a
    step, and k steps separate the largest ones as well as about k²/30 plain steps do.
    """
    from stablemix.chains import lanes

    half = round(math.sqrt(15 * softness.p) / 2) if softness.floor else softness.p // 4
    momentum, matrices = softness.floor**2 / 4, layout.compiled(entries)
    weights = (math.sqrt(layout.period) * q).astype(np.float32)

    def grown(start: Reals, back: lanes.Back | None) -> tuple[Reals, Floats]:
        history = lanes.history_from(start, 2 * half + 2, np.float32).reshape(2, half + 1, *start.shape)
        return history, lanes.alternate(matrices, weights, layout.phase, momentum, history, (0,) * PROBES, back)

    there, logs = grown(powers.probes(layout.n, PROBES, softness.seed), None)
    growth = math.exp(logs[-1] / (2 * half))

    def gradient() -> tuple[Floats, Callable[[], Floats]]:
        """The adjoint follows the same recurrence, from the last vectors."""
        log_shares, sums = logs[-2::-1] - logs[-1], np.zeros((2, len(entries)), np.float32)
        back, back_logs = grown(there[0, -1], lanes.Back(there, log_shares, sums))
        slope = (growth - momentum / growth) / (2 * half)

        def to_q() -> Floats:
            adjoints = back[:, :-1] * np.exp(back_logs[:-1] + log_shares).reshape(half, 2).T[:, :, None, None]
            pairs = [(there[1, :-1], adjoints[0]), (adjoints[1], there[0, :-1])]
            now, later = SteadyPart.of(layout, q)
            to_now = [np.einsum("tsk,thk->sh", lefts[::-1], later.T @ rights) for lefts, rights in pairs]
            to_later = [np.einsum("tsk,thk->sh", rights[::-1], now.T @ lefts) for lefts, rights in pairs]
            return -slope * _to_q(layout, np.add(*to_now), np.add(*to_later))

        return slope * (sums[0] + layout.untransposed(sums[1])), to_q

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

    def gradient() -> tuple[Floats, Callable[[], Floats]]:
        weights = ratios ** (p / 2 - 1) * (value / (total * largest))
        kept = weights > 1e-12 * weights[-1]
        full = (matrix @ vectors[:, kept] * weights[kept]) @ vectors[:, kept].T
        return full[layout.rows, layout.columns], lambda: -_to_q(layout, full @ steady.later, full.T @ steady.now)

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
