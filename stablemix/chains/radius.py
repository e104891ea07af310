"""The largest eigenvalue modulus of one irreducible block, with an estimate of its error."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError, eigs

from stablemix.arrays import Floats, Sparse
from stablemix.chains.arnoldi import (
    OTHER_POWERS,
    POWERS,
    Power,
    Vectors,
    affordable_restarts,
    decay_rate,
    dominant_vectors,
    random_vector,
)
from stablemix.chains.iteration import after
from stablemix.chains.linear import Pattern
from stablemix.chains.sizes import LARGE, SMALL
from stablemix.chains.structure import unsigned

Number = TypeVar("Number", bound=np.inexact)

EPS = float(np.finfo(float).eps)
ACCURATE = 1e-7  # an error that no printed digit shows
THREADED_ENTRIES = 20_000  # from here on a power outlasts the Python around it, so two can run side by side
ROUGHEST_LEFT = 1e-3  # an error of the left run past which the overlap itself is in doubt
# Residuals of the right and the left run. The error follows the smaller, if the vectors' overlap is known.
# Where that is small, or a power has merged two eigenvalues, the second attempt sharpens the vectors.
ATTEMPTS = ((1e-9, 1e-6, POWERS), (1e-13, 1e-13, OTHER_POWERS))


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

    def powers(self) -> tuple[Power, Power]:
        """Functions that apply a power of the operator, and of its transpose."""
        if self.matrix.nnz > len(self.right) ** 2 / 4:  # BLAS takes a fifth of the time for each entry
            dense = self.dense()
            return partial(after, dense), partial(after, dense.T)
        from stablemix.chains.deflated_power import deflated_power

        mirrored = self.transposed()
        return (
            partial(deflated_power, *unsigned(self.matrix), self.right, self.left),
            partial(deflated_power, *unsigned(mirrored.matrix), mirrored.right, mirrored.left),
        )


def radius(block: Deflated) -> Radius:
    """By the quickest method that is accurate. An error of 1 means that none converged."""
    n = block.matrix.shape[0]
    if block.matrix.nnz <= 3 * n and (found := _tridiagonal(block)):
        return found
    if n <= SMALL:
        return _dense(block.dense())
    found = by_arnoldi(block)
    if found.error <= ACCURATE:
        return found
    if n <= LARGE:
        return _dense(block.dense())
    return found if found.error < 1 else _near_one(block)


def _tridiagonal(block: Deflated) -> Radius | None:
    """A birth-death chain in any order of states. Bisection needs no gap between its eigenvalues."""
    matrix = block.matrix
    if np.diff(matrix.indptr).max() > 3 or abs(matrix - matrix.T).max() > 1e-9:
        return None
    position, _, below, above = Pattern(matrix).narrowest_band
    if max(below, above) > 1:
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


def by_arnoldi(block: Deflated, patient: bool = True) -> Radius:
    """Find the dominant pair from both sides, from unrelated starts. Two runs that disagree void it.

    Unless `patient`, it gives up as soon as the problem proves hard or badly conditioned.
    """
    n, cost, (forwards, backwards) = block.matrix.shape[0], block.matrix.nnz, block.powers()
    found, right_start, left_start = None, random_vector(n, 0), random_vector(n, 1)
    whole_spectrum = 10 * n**3  # multiplications
    restarts = affordable_restarts(cost, whole_spectrum) if patient else 0
    for right_tolerance, left_tolerance, powers in ATTEMPTS:
        right_run = partial(dominant_vectors, forwards, right_start, right_tolerance, restarts, powers)
        left_run = partial(dominant_vectors, backwards, left_start, left_tolerance, restarts, powers)
        if cost < THREADED_ENTRIES:
            rights, lefts = right_run(), left_run()
        else:
            with ThreadPoolExecutor(1) as pool:
                running = pool.submit(left_run)
                rights, lefts = right_run(), running.result()
        if rights is None or lefts is None:
            break
        found = _checked_pair(block, lefts, rights)
        if found.error <= ACCURATE or (found.error == 1 and not patient):
            break
        if found.error < 1:
            right_start, left_start = ((vectors.real + vectors.imag / 2).sum(axis=1) for vectors in (rights, lefts))
    return found or Radius(complex(decay_rate(forwards, random_vector(n))[0]), 1.0)


def _checked_pair(block: Deflated, lefts: Vectors, rights: Vectors) -> Radius:
    """The eigenvalue that a left and a right vector share. A residual moves it by residual / |leftᵀ right|."""
    lefts = np.hstack([lefts, lefts.conj()])  # the runs may have found different halves of a complex pair
    right = rights[:, 0]
    left = lefts[:, np.abs(right @ lefts).argmax()]
    image, left_image = block(right), Deflated(block.matrix.T, block.left, block.right)(left)
    value, left_value = complex(np.vdot(right, image)), complex(np.vdot(left, left_image))
    residuals = np.linalg.norm(image - value * right), np.linalg.norm(left_image - left_value * left)
    overlap = complex(left @ right)
    error, left_error = (4 * (float(residual) + 100 * EPS) / max(abs(overlap), 1e-200) for residual in residuals)
    disagreement = abs(abs(value) - abs(left_value))
    if left_error > ROUGHEST_LEFT or disagreement > error + left_error:
        return Radius(value, min(error + left_error + disagreement, 1.0), left, right)
    return Radius(complex(left @ image) / overlap, min(error, 1.0), left, right)


def _near_one(block: Deflated) -> Radius:
    """For a chain too slow for ARPACK: the radius lies between the eigenvalue nearest to 1, and 1."""
    power, start = block.powers()[0], random_vector(len(block.right))
    if Pattern(block.matrix).iterative or decay_rate(power, start)[0] < 0.97:
        return Radius(complex(decay_rate(power, start, rounds=100)[0]), 1.0)
    try:
        start = np.random.default_rng(0).random(len(block.right))
        values = eigs(sp.csc_array(block.matrix), k=3, sigma=1 + 1e-9, v0=start, maxiter=50)[0]
    except (ArpackError, RuntimeError):
        return Radius(1 + 0j, 1.0)
    others = np.delete(values, np.abs(values - 1).argmin()) if block.right.any() else values
    value = complex(others[np.abs(others).argmax()])
    return Radius(value, max(1 - abs(value), 1e-12))
