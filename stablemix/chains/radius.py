"""The largest eigenvalue modulus of one irreducible block, with an estimate of its error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from stablemix.arrays import Floats, Sparse, row_of_entries
from stablemix.chains.linear import Pattern
from stablemix.chains.structure import band_positions

Vectors: TypeAlias = NDArray[np.inexact]  # real or complex: one vector, or one in each column
Number = TypeVar("Number", bound=np.inexact)

EPS = float(np.finfo(float).eps)
ACCURATE = 1e-7  # an error that no printed digit shows
DENSE_EIG_STATES = 250  # up to here the whole spectrum costs no more than two Arnoldi runs
RESCUE_EIG_STATES = 2500  # up to here the whole spectrum takes seconds, which is worth it if Arnoldi fails
ARNOLDI_WORK = 3e10  # multiplications that one run may take


class Radius(NamedTuple):
    """An eigenvalue of largest modulus, with its eigenvectors where they were found."""

    eigenvalue: complex
    error: float
    left: Vectors | None = None
    right: Vectors | None = None


@dataclass(frozen=True, eq=False)
class Deflated:
    """The operator S − right·leftᵀ: a block without its eigenvalue 1. A transient block has zeros here."""

    matrix: Sparse
    right: Floats
    left: Floats

    def __call__(self, vectors: NDArray[Number]) -> NDArray[Number]:
        product, along = self.matrix @ vectors, self.left @ vectors
        product -= self.right * along if vectors.ndim == 1 else np.dot(self.right[:, None], along[None])
        return product

    def transposed(self) -> "Deflated":
        return Deflated(self.matrix.T.tocsr(), self.left, self.right)

    def dense(self) -> Floats:
        return self.matrix.toarray() - np.outer(self.right, self.left)


def radius(block: Deflated) -> Radius:
    n = block.matrix.shape[0]
    if block.matrix.nnz <= 3 * n and (found := _tridiagonal(block)):
        return found
    if n <= DENSE_EIG_STATES:
        return _dense(block.dense())
    found = _arnoldi(block)
    if found.error <= ACCURATE:
        return found
    if n <= RESCUE_EIG_STATES:
        return _dense(block.dense())
    return found if found.error < 1 else _near_one(block)


def _tridiagonal(block: Deflated) -> Radius | None:
    """A birth-death chain in any order of states. Bisection needs no gap between its eigenvalues."""
    matrix, position = block.matrix, band_positions(block.matrix)
    if (
        np.abs(position[row_of_entries(matrix)] - position[matrix.indices]).max() > 1
        or abs(matrix - matrix.T).max() > 1e-9
    ):
        return None
    order = np.argsort(position)
    ordered = matrix[order][:, order]
    diagonals = ordered.diagonal(), np.sqrt(ordered.diagonal(1) * ordered.diagonal(-1))
    top = len(order) - 2 if block.right.any() else len(order) - 1  # a closed block's largest is the 1
    ends = [scipy.linalg.eigh_tridiagonal(*diagonals, select="i", select_range=(k, k)) for k in (top, 0)]
    value, vector = max(ends, key=lambda end: abs(end[0][0]))
    return Radius(complex(value[0]), 20 * EPS, vector[position, 0], vector[position, 0])


def _dense(matrix: Floats) -> Radius:
    found = _dense_first_order(matrix, EPS)
    if found.error <= ACCURATE:
        return found
    # At a defective eigenvalue the first-order estimate can be infinite. A nudge splits it, and shows its spread.
    nudge = np.random.default_rng(0).standard_normal(matrix.shape) * 10 * EPS
    nudged = _dense_first_order(matrix + nudge, 10 * EPS)
    spread = min(
        abs(abs(nudged.eigenvalue) - abs(found.eigenvalue)) + nudged.error,
        max(abs(found.eigenvalue), abs(nudged.eigenvalue)),
    )
    return found._replace(error=min(found.error, spread))


def _dense_first_order(matrix: Floats, noise: float) -> Radius:
    """Noise moves an eigenvalue by noise / |leftᴴ right|. The factor n covers Jordan blocks of any size."""
    values, lefts, rights = scipy.linalg.eig(matrix, left=True)
    moduli, top = np.abs(values), int(np.abs(values).argmax())
    overlaps = np.abs((lefts.conj() * rights).sum(axis=0))[moduli >= moduli[top] - 1e-9]
    error = 2 * len(values) * noise * max(1, np.abs(matrix).max()) / max(overlaps.min(), 1e-200)
    return Radius(complex(values[top]), float(min(error, 1)), lefts[:, top].conj(), rights[:, top])


def _arnoldi(block: Deflated) -> Radius:
    """Find the dominant pair from both sides. Two runs that disagree, or a mode that outgrows them, void it."""
    n, cost, mirrored = block.matrix.shape[0], block.matrix.nnz, block.transposed()
    rate, settled = decay_rate(block, n)
    if rate == 0:
        return Radius(0j, 1.0)
    right, left = dominant_pair(block, settled, rate, cost), None
    if right is not None:
        left = dominant_pair(mirrored, decay_rate(mirrored, n, seed=1)[1], rate, cost, near=right[0])
    if right is None or left is None:
        return Radius(complex(rate), 1.0)
    (value, vector, residual), (mirror_value, covector, mirror_residual) = right, left
    first_order = (max(residual, mirror_residual) + 100 * EPS) / max(float(np.abs(covector @ vector)), 1e-200)
    error = 4 * first_order + abs(abs(value) - abs(mirror_value))
    return Radius(value, float(min(error, 1)), covector, vector)


def decay_rate(apply: Callable[[Vectors], Vectors], n: int, steps: int = 60, seed: int = 0) -> tuple[float, Vectors]:
    """The factor by which a random vector shrinks per step in the later steps, and where it has got to."""
    vector: Vectors = np.random.default_rng(seed).standard_normal(n)
    logs = []
    for _ in range(steps):
        vector = apply(vector)
        size = np.linalg.norm(vector)
        if size == 0:
            return 0.0, vector
        vector /= size
        logs.append(np.log(size))
    return float(np.exp(np.mean(logs[steps // 2 :]))), vector


def dominant_pair(
    apply: Callable[[Vectors], Vectors], start: Vectors, rate: float, cost: int, near: complex | None = None
) -> tuple[complex, Vectors, float] | None:
    """(eigenvalue, unit vector, residual) of largest modulus, or None if ARPACK does not converge.

    ARPACK runs on a power of the operator. That spreads out the moduli, where on the operator itself it settles
    for whichever eigenvalues stand apart, largest or not. A low power is trusted only if it converges at once,
    to a mode that accounts for `rate`, the observed decay of a random vector.
    """
    found = _ritz_pair(apply, start, rate, near, power=11, basis=20, restarts=2)
    if found is not None and abs(found[0]) >= rate * (1 - 1e-3):
        return found
    restarts = int(np.clip(ARNOLDI_WORK / (51 * 28 * (cost + 20_000)), 10, 300))
    return _ritz_pair(apply, start, rate, near, power=51, basis=28, restarts=restarts)


def _ritz_pair(
    apply: Callable[[Vectors], Vectors],
    start: Vectors,
    rate: float,
    near: complex | None,
    power: int,
    basis: int,
    restarts: int,
) -> tuple[complex, Vectors, float] | None:
    def powered(vector: Vectors) -> Vectors:
        for _ in range(power):
            vector = apply(vector)
        return vector / max(rate, 1e-5) ** power

    try:
        operator = LinearOperator((len(start), len(start)), matvec=powered, dtype=float)
        vectors = eigs(operator, k=2, ncv=basis, v0=start, tol=1e-10, maxiter=restarts)[1]
    except ArpackError:
        return None
    span = scipy.linalg.orth(np.hstack([vectors.real, vectors.imag]), rcond=1e-9)
    values, mixtures = np.linalg.eig(span.T @ apply(span))
    rivals = np.flatnonzero(np.abs(values) >= np.abs(values).max() - 1e-9)
    top = rivals[0 if near is None else np.abs(values[rivals] - near).argmin()]
    vector = span @ mixtures[:, top]
    return complex(values[top]), vector, float(np.linalg.norm(apply(vector) - values[top] * vector))


def _near_one(block: Deflated) -> Radius:
    """For a chain too slow for ARPACK: the radius lies between the eigenvalue nearest to 1, and 1."""
    if Pattern(block.matrix).iterative or decay_rate(block, len(block.right))[0] < 0.97:
        return Radius(complex(decay_rate(block, len(block.right), steps=1000)[0]), 1.0)
    try:
        start = np.random.default_rng(0).random(len(block.right))
        values = eigs(sp.csc_array(block.matrix), k=3, sigma=1 + 1e-9, v0=start, maxiter=50)[0]
    except (ArpackError, RuntimeError):
        return Radius(1 + 0j, 1.0)
    others = np.delete(values, np.abs(values - 1).argmin()) if block.right.any() else values
    value = complex(others[np.abs(others).argmax()])
    return Radius(value, max(1 - abs(value), 1e-12))
