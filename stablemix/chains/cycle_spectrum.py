"""The slowest mode and the bound σ₂ of a chain with a clock, whose p roots of unity do not count.

With S = D^(1/2) M D^(-1/2), let Sₖ be its block from hour k to the next, and qₖ = √η on hour k, of length 1. Then
Bₖ = Sₖ − qₖ qₖ₊₁ᵀ moves deviations from the steady cycle. So σ₂ = maxₖ ‖Bₖ‖₂, and the other eigenvalues of M are the
p-th roots of those of B₀ B₁ ⋯ Bₚ₋₁. M has p of them on each circle, which no Krylov method would tell apart.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains.arnoldi import affordable_restarts, dominant_vectors, random_vector
from stablemix.chains.long_run import LongRun
from stablemix.chains.radius import EPS, Deflated, Number, Radius, radius
from stablemix.chains.sizes import MEDIUM
from stablemix.chains.spectrum import Mode, scaled, slowest_mode, spectral_norm
from stablemix.chains.structure import Blocks, blocks


class Hour(NamedTuple):
    """The states of hour k, and Bₖ. Each hour is padded to one size, which only adds eigenvalues of 0."""

    states: Ints
    move: Deflated


def hours(balanced: Sparse, u: Floats, phase: Ints) -> list[Hour]:
    """From S and u = ½ log η."""
    counts = np.bincount(phase)
    members, width = np.split(np.argsort(phase, kind="stable"), np.cumsum(counts)[:-1]), int(counts.max())

    def root(states: Ints) -> Floats:
        q = np.exp(u[states] - u[states].max())
        return np.pad(q / np.linalg.norm(q), (0, width - len(states)))

    found = []
    for states, following in zip(members, members[1:] + members[:1], strict=True):
        block = balanced[states][:, following]
        block.resize((width, width))
        found.append(Hour(states, Deflated(block, root(states), root(following))))
    return found


def cycle_norm(balanced: Sparse, u: Floats, phase: Ints) -> float:
    """maxₖ ‖Bₖ‖₂. With one hour it is ‖S − q qᵀ‖₂."""
    return max(spectral_norm(hour.move) for hour in hours(balanced, u, phase))


def cycle_mode(matrix: Sparse, found: Blocks, phase: Ints) -> Mode:
    """The slower of the one recurrent class's mode and the transient states'."""
    inside, outside = np.flatnonzero(found.recurrent), np.flatnonzero(~found.recurrent)
    parts = [(_class_mode(matrix[inside][:, inside], phase[inside]), inside)]
    if len(outside):
        transient = matrix[outside][:, outside]
        leaking = blocks(transient)
        parts.append((slowest_mode(transient, leaking._replace(closed=np.zeros_like(leaking.closed)), None), outside))
    mode, states = max(parts, key=lambda part: part[0].value)
    error = max(each.value + each.error for each, _ in parts) - mode.value
    if mode.share is None:
        return Mode(mode.eigenvalue, error)
    share, shape = np.zeros(len(phase)), np.zeros(len(phase), dtype=complex)
    share[states], shape[states] = mode.share, mode.shape
    return Mode(mode.eigenvalue, error, share, shape)


def _class_mode(matrix: Sparse, phase: Ints) -> Mode:
    """Of the p roots it takes the one that turns least: it rings as the fleet does when seen once a cycle."""
    u = LongRun(matrix, blocks(matrix)).log_masses / 2
    cycle = hours(scaled(matrix, u), u, phase)
    moves, period = [hour.move for hour in cycle], len(cycle)
    found, rate = _by_product(moves) if len(moves[0].right) <= MEDIUM else _by_arnoldi(moves)
    modulus = abs(found.eigenvalue)
    if found.error >= modulus:
        return Mode(0j, rate * (modulus + found.error) ** (1 / period))
    eigenvalue = rate * cmath.exp(cmath.log(found.eigenvalue) / period)
    error = abs(eigenvalue) - rate * (modulus - found.error) ** (1 / period)
    if found.left is None or found.right is None:
        return Mode(eigenvalue, error)
    lefts, rights = np.zeros((2, len(phase)), dtype=complex)
    left, right = found.left, found.right
    for early, late in zip(cycle, reversed(cycle), strict=True):
        lefts[early.states] = left[: len(early.states)]
        left, right = early.move.transposed()(left) / eigenvalue, late.move(right) / eigenvalue
        rights[late.states] = right[: len(late.states)]
    share, log_shape = np.abs(lefts * rights), np.log(rights + 1e-300j) - u
    return Mode(eigenvalue, error, share / share.sum(), np.exp(log_shape - log_shape.real.max()))


def _product(moves: list[Deflated], vectors: Floats) -> tuple[Floats, Floats]:
    """B₀ ⋯ Bₚ₋₁ vectors, brought back to size 1 after each factor, and the sizes that it had."""
    sizes = []
    for move in reversed(moves):
        vectors = move(vectors)
        sizes.append(max(float(np.linalg.norm(vectors)), EPS**2))
        vectors /= sizes[-1]
    return vectors, np.array(sizes)


def _by_product(moves: list[Deflated]) -> tuple[Radius, float]:
    """The radius of the product of the Bₖ / rate, and that rate. Rounding counts more the more a factor shrinks it."""
    width = len(moves[0].right)
    product, sizes = _product(moves, np.eye(width))
    found = radius(Deflated(sp.csr_array(product), np.zeros(width), np.zeros(width)))
    rounding = EPS * math.sqrt(width) * float((1 / sizes).sum())
    return found._replace(error=found.error + rounding), float(np.exp(np.log(sizes).mean()))


def _by_arnoldi(moves: list[Deflated]) -> tuple[Radius, float]:
    """The same without forming the product. The error is the residual over the overlap of the two eigenvectors."""
    start, mirrored = random_vector(len(moves[0].right)), [move.transposed() for move in reversed(moves)]
    rate = float(np.exp(np.log(_product(moves * 8, start)[1]).mean()))

    def power(factors: list[Deflated], vector: NDArray[Number], cycles: int) -> NDArray[Number]:
        for move in reversed(factors * cycles):
            vector = move(vector)
            vector /= rate
        return vector

    restarts = affordable_restarts(sum(move.matrix.nnz for move in moves))
    rights = dominant_vectors(lambda vector, cycles: power(moves, vector, cycles), start, 1e-10, restarts)
    lefts = dominant_vectors(lambda vector, cycles: power(mirrored, vector, cycles), start, 1e-10, restarts)
    if rights is None or lefts is None:
        return Radius(1 + 0j, 1 - EPS), rate
    right = rights[:, 0]
    image, overlaps = power(moves, right, 1), np.abs(right @ lefts)
    value = complex(np.vdot(right, image))
    error = float(np.linalg.norm(image - value * right) / max(overlaps.max(), EPS))
    return Radius(value, error, lefts[:, overlaps.argmax()], right), rate
