"""Diagonal similarities that make a block's eigenvalues computable.

A queue's matrix is so far from normal that rounding moves its eigenvalues in the second digit.
S = diag(eᵘ) M diag(e⁻ᵘ) has the same eigenvalues, and is symmetric for a reversible chain when u = ½ log η.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from stablemix.arrays import Floats, Sparse, row_of_entries, with_data
from stablemix.chains.structure import without_diagonal


def scaled(matrix: Sparse, u: Floats) -> Sparse:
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
