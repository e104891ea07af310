"""A chain's slowest mode, block by block, and the singular value that bounds it.

A queue's matrix is so far from normal that rounding moves its eigenvalues in the second digit.
S = diag(eᵘ) M diag(e⁻ᵘ) has the same eigenvalues, and is symmetric for a reversible chain when u = ½ log η.
"""

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from stablemix.arrays import Floats, Ints, Sparse, row_of_entries, with_data
from stablemix.chains.arnoldi import Vectors, affordable_restarts, dominant_vectors, random_vector
from stablemix.chains.long_run import LongRun
from stablemix.chains.radius import ACCURATE, Deflated, Radius, by_arnoldi, radius
from stablemix.chains.sizes import MEDIUM
from stablemix.chains.structure import Blocks, blocks, without_diagonal

CHEAP_LAW_WORK = 200  # multiplications per entry: a small part of what Arnoldi's method takes


class Mode(NamedTuple):
    """An eigenvalue of M. `share(s)` is state s's part in it, |left(s) right(s)|, and `shape` is its right vector.

    Both are 0 outside the mode's block, and None where the solver gave no vectors.
    """

    eigenvalue: complex
    error: float
    share: Vectors | None = None
    shape: Any = None

    @property
    def value(self) -> float:
        return min(abs(self.eigenvalue), 1.0)

    @property
    def rings(self) -> bool:
        """Whether it turns by more than a radian while it shrinks by a factor e. At a modulus of 1 it may."""
        return abs(cmath.phase(self.eigenvalue)) >= 1 - self.value


def slowest_mode(matrix: Sparse, found: Blocks, whole: LongRun | None) -> Mode:
    """The largest modulus but for the 1 of the only recurrent class. `whole` serves an irreducible chain.

    Each block has its own spectrum. A transient block's radius is at most its largest row sum, which spares most.
    """
    if whole is not None:
        return _block_mode(matrix, True, whole)
    entries, n = matrix.tocoo(), matrix.shape[0]
    inside = found.of_state[entries.row] == found.of_state[entries.col]
    ceiling = np.zeros(len(found.closed))
    np.maximum.at(ceiling, found.of_state, np.bincount(entries.row[inside], entries.data[inside], n))
    by_block, ends = np.argsort(found.of_state, kind="stable"), np.r_[0, np.cumsum(np.bincount(found.of_state))]
    best, best_members, highest = Mode(0j, 0.0), by_block[:0], 0.0
    for block in np.argsort(-ceiling):
        if ceiling[block] <= best.value:
            break
        members = by_block[ends[block] : ends[block + 1]]
        own = _block_mode(matrix[members][:, members], bool(found.closed[block]), None)
        highest = max(highest, min(own.value + own.error, ceiling[block]))
        if own.value >= best.value:
            best, best_members = own, members
    vectors = (_spread(vector, best_members, n) for vector in (best.share, best.shape))
    return Mode(best.eigenvalue, max(best.error, highest - best.value), *vectors)


def _spread(vector: Vectors | None, members: Ints, n: int) -> Vectors | None:
    if vector is None:
        return None
    spread = np.zeros(n, dtype=vector.dtype)
    spread[members] = vector
    return spread


def _block_mode(block: Sparse, closed: bool, long_run: LongRun | None) -> Mode:
    """A transient block is scaled by the law it would have if what leaves it stayed put."""
    if block.shape[0] == 1:
        return Mode(0j, 0.0) if closed else Mode(complex(block[0, 0]), 0.0, np.ones(1), np.ones(1))
    long_run = long_run or LongRun(block, blocks(block))
    if block.shape[0] > MEDIUM and long_run.band_work > CHEAP_LAW_WORK:
        # The law would cost as much as the eigenvalue, and only a long drift needs it.
        found = _scaled_mode(block, np.log(long_run.rough_law) / 2, closed, partial(by_arnoldi, patient=False))
        if found.error <= ACCURATE:
            return found
    u = long_run.log_masses / 2
    found = _scaled_mode(block, u, closed)
    if found.error <= ACCURATE or long_run.fills_in:
        return found
    return min(found, _scaled_mode(block, balancing(block, u), closed), key=lambda mode: mode.error)


def _scaled_mode(block: Sparse, u: Floats, closed: bool, solver: Callable[[Deflated], Radius] = radius) -> Mode:
    operator = _deflated(block, u, closed)
    eigenvalue, error, left, right = solver(operator)
    if left is None or right is None or eigenvalue == 1:
        return Mode(eigenvalue, error)
    right = right + operator.right * (operator.left @ right) / (eigenvalue - 1)  # undoes the deflation
    share, log_shape = np.abs(left * right), np.log(right + 1e-300j) - u
    return Mode(eigenvalue, error, share / max(share.sum(), 1e-300), np.exp(log_shape - log_shape.real.max()))


def _deflated(block: Sparse, u: Floats, closed: bool) -> Deflated:
    """After scaling by eᵘ, eigenvalue 1 has the right vector eᵘ. Any left vector with leftᵀright = 1 removes it."""
    right = np.zeros(len(u))
    if closed:
        right = np.exp(u - u.max())
        right *= 1 / np.linalg.norm(right)
    return Deflated(scaled(block, u), right, right)


def scaled(matrix: Sparse, u: Floats) -> Sparse:
    """diag(eᵘ) M diag(e⁻ᵘ)."""
    if np.ptp(u) < 300:  # the factors themselves are within range
        factors = np.exp(u - u.max())
        return with_data(matrix, matrix.data * (np.repeat(factors, np.diff(matrix.indptr)) / factors[matrix.indices]))
    return with_data(matrix, np.exp(np.log(matrix.data) + u[row_of_entries(matrix)] - u[matrix.indices]))


def balancing(matrix: Sparse, u: Floats, rounds: int = 40) -> Floats:
    """The u that minimises the sum of S's entries, by Newton's method from a given one.

    It suits chains that drift without being reversible, such as queues with batch arrivals.
    """
    moves = without_diagonal(matrix)
    for _ in range(rounds):
        weights = scaled(moves, u)
        leaving, entering = weights.sum(axis=1), weights.sum(axis=0)
        laplacian = sp.diags_array((leaving + entering) * (1 + 1e-13) + 1e-300) - weights - weights.T
        step = spsolve(laplacian.tocsc(), entering - leaving)
        if not step @ (entering - leaving) > 1e-9:
            break
        step /= max(1, np.abs(step[row_of_entries(moves)] - step[moves.indices])[weights.data > 1e-8].max(initial=1))
        with np.errstate(over="ignore"):
            while scaled(moves, u + step).sum() > weights.sum():
                step /= 2
        u = u + step
    return u


def spectral_norm(operator: Deflated) -> float:
    """‖S − right·leftᵀ‖₂. If ARPACK cannot separate the top singular values, the upper bound √(‖S‖₁‖S‖∞) + 1."""
    n = operator.matrix.shape[0]
    if n <= MEDIUM:
        return float(np.linalg.norm(operator.dense(), 2))
    forwards, backwards = operator.powers()

    def gram(vector: Floats, steps: int) -> Floats:
        for _ in range(steps):
            vector = backwards(forwards(vector, 1), 1)
        return vector

    one_step = np.linalg.norm(forwards(random_vector(n), 1))
    if one_step < 1e-10:  # the operator is 0 but for rounding, and its powers underflow
        return float(one_step)
    found = dominant_vectors(gram, random_vector(n), 1e-10, affordable_restarts(2 * operator.matrix.nnz))
    if found is None:
        return float(np.sqrt(sp.linalg.norm(operator.matrix, 1) * sp.linalg.norm(operator.matrix, np.inf)) + 1)
    vector = found[:, 0]
    image = operator.transposed()(operator(vector))
    value = np.vdot(vector, image)
    return float(np.sqrt(abs(value) + np.linalg.norm(image - value * vector)))


def eigenvalues(matrix: Sparse) -> Vectors:
    """The whole spectrum of a small chain, with each block scaled as for the SLEM."""
    found, values = blocks(matrix), []
    for label in range(len(found.closed)):
        block = matrix[found.members(label)][:, found.members(label)]
        u = LongRun(block, blocks(block)).log_masses / 2 if block.shape[0] > 1 else np.zeros(1)
        values.append(np.linalg.eigvals(scaled(block, u).toarray()))
    return np.concatenate(values)
