"""The eigenvectors of largest modulus, by Arnoldi's method on a power of the operator.

A power spreads out the moduli. On the operator itself the method settles for whichever eigenvalues stand apart,
largest or not. The powers are prime, so that the eigenvalues of a periodic block seldom fall together.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from stablemix.arrays import Floats

Vectors: TypeAlias = NDArray[np.inexact]  # real or complex: one vector, or one in each column
Power: TypeAlias = Callable[[Floats, int], Floats]  # (v, k) -> Bᵏ v

POWERS = 11, 47  # for an eigenvalue that stands apart, and for one at the edge of a crowd
OTHER_POWERS = 13, 43
LOW_STEPS, HIGH_STEPS = 50, 120  # past these, orthogonalising costs more than the power does
ARPACK_BASIS = 28
ARPACK_WORK = 3e10  # multiplications that one run may take: about half a minute
SMALLEST_RATE = 1e-5  # its high power must not underflow


def random_vector(n: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal(n)


def decay_rate(power: Power, vector: Floats, rounds: int = 6, steps: int = POWERS[0]) -> tuple[float, Floats]:
    """The factor by which a vector shrinks per step in the later rounds, and where it has got to."""
    logs = []
    for _ in range(rounds):
        vector = power(vector, steps)
        size = scipy.linalg.norm(vector, check_finite=False)
        if size == 0:
            return 0.0, vector
        vector /= size
        logs.append(np.log(size) / steps)
    return float(np.exp(np.mean(logs[rounds // 2 :]))), vector


def affordable_restarts(entries: int, work: float = np.inf) -> int:
    """Of ARPACK on a matrix with so many entries. A step's overhead is worth about 20,000 of them."""
    return int(np.clip(min(work, ARPACK_WORK) / (POWERS[1] * ARPACK_BASIS * (entries + 20_000)), 10, 300))


def dominant_vectors(
    power: Power, start: Floats, tolerance: float, restarts: int, powers: tuple[int, int] = POWERS
) -> Vectors | None:
    """Unit eigenvectors for the largest modulus, in columns. None if they are not found.

    Args:
        power: The operator.
        start: A random vector, or a result to sharpen.
        tolerance: On the residual of the power, relative to the power's eigenvalue.
        restarts: The most that ARPACK may take, if plain Arnoldi does not converge. With 0 it is not run.
        powers: The low one, which is tried first, and the high one.
    """
    low, high = powers
    rate, start = decay_rate(power, start, rounds=1, steps=low)
    if rate == 0:
        return None

    def scaled(steps: int) -> Callable[[Floats], Floats]:
        return lambda vector: power(vector, steps) / max(rate, SMALLEST_RATE) ** steps

    vectors, start = _arnoldi(scaled(low), start, LOW_STEPS, tolerance, hasty=True)
    if vectors is None:
        vectors, start = _arnoldi(scaled(high), start, HIGH_STEPS, tolerance, hasty=False)
    if vectors is not None or restarts == 0:
        return vectors
    try:
        operator = LinearOperator((len(start), len(start)), matvec=scaled(high), dtype=float)
        values, vectors = eigs(operator, k=2, ncv=ARPACK_BASIS, v0=start, tol=tolerance, maxiter=restarts)
    except ArpackError:
        return None
    return vectors[:, _largest(values)]


def _largest(values: Vectors) -> NDArray[np.intp]:
    return np.flatnonzero(np.abs(values) >= np.abs(values).max() * (1 - 1e-7))


def _outlasts_the_rest(hessenberg: Floats, modes: Vectors) -> bool:
    """Whether the rest of the start shrinks faster than these modes, whose modulus is 1, under plain applications.

    Ritz values lie well inside a ring of eigenvalues, so one that stands apart can pass for the largest.
    """
    span, stepped, rests = np.linalg.qr(modes)[0], np.eye(len(hessenberg))[0], []
    for _ in range(len(hessenberg)):
        rests.append(np.linalg.norm(stepped - span @ (stepped @ span.conj())))
        stepped = hessenberg @ stepped
    return bool(rests[-1] <= max(rests[(len(rests) - 1) // 2], 1e-6 * np.linalg.norm(stepped)))


def _arnoldi(
    apply: Callable[[Floats], Floats], start: Floats, most_steps: int, tolerance: float, hasty: bool
) -> tuple[Vectors | None, Floats]:
    """(the dominant Ritz vectors if they converge, the start after as many plain applications).

    Unlike ARPACK, it can stop after any step, and most chains need far fewer than one restart's worth.
    If `hasty`, it gives up at half time unless the residual has fallen a third of the way.
    """
    basis, hessenberg = np.empty((most_steps + 1, len(start))), np.zeros((most_steps + 1, most_steps))
    basis[0], next_test = start, 2
    stepped = np.ones(1)  # the start after m applications, in the basis
    for m in range(1, most_steps + 1):
        vector = apply(basis[m - 1])
        for _ in range(2):  # a second pass restores orthogonality after cancellation
            along = basis[:m] @ vector
            vector -= along @ basis[:m]
            hessenberg[:m, m - 1] += along
            size = float(np.sqrt(vector @ vector))
            if size**2 > along @ along / 4:
                break
        hessenberg[m, m - 1], basis[m] = size, vector / max(size, 1e-300)
        stepped = hessenberg[: m + 1, :m] @ stepped
        stepped /= max(np.abs(stepped).max(), 1e-300)
        if m in (next_test, most_steps) or size <= tolerance * np.abs(hessenberg[:m, m - 1]).max():
            values, mixtures = np.linalg.eig(hessenberg[:m, :m])
            top, modulus = _largest(values), float(np.abs(values).max())
            residual = size * np.abs(mixtures[-1, top]).max() / modulus if modulus > 0 else np.inf
            if residual <= tolerance and _outlasts_the_rest(hessenberg[:m, :m] / modulus, mixtures[:, top]):
                once_more = hessenberg[: m + 1, :m] @ mixtures[:, top]  # free, and it clears out the fast modes
                once_more /= np.linalg.norm(once_more, axis=0)
                vectors = once_more.real.T @ basis[: m + 1] + 1j * (once_more.imag.T @ basis[: m + 1])
                return vectors.T, start
            if size == 0 or (hasty and m >= most_steps / 2 and residual > tolerance ** (1 / 3)):
                break
            next_test = m + 2 + m // 8
    return None, stepped @ basis[: len(stepped)] / max(float(np.linalg.norm(stepped)), 1e-300)
