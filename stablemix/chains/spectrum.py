"""A chain's slowest mode, block by block, and the singular value that bounds it."""

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains.long_run import LongRun
from stablemix.chains.radius import ACCURATE, ALWAYS_DENSE, EPS, Deflated, Radius, decay_rate, dominant_pair, radius
from stablemix.chains.scaling import balancing, scaled
from stablemix.chains.structure import Blocks, blocks


def slowest_mode(matrix: Sparse, found: Blocks, whole: LongRun | None) -> Radius:
    """The largest modulus but for the 1 of the only recurrent class. `whole` serves an irreducible chain.

    Each block has its own spectrum. A transient block's radius is at most its largest row sum, which spares most.
    """
    if whole is not None:
        return _block_radius(matrix, True, whole) if matrix.shape[0] > 1 else Radius(0j, 0.0, np.ones(1))
    entries = matrix.tocoo()
    inside = found.of_state[entries.row] == found.of_state[entries.col]
    ceiling = np.zeros(len(found.closed))
    np.maximum.at(ceiling, found.of_state, np.bincount(entries.row[inside], entries.data[inside], matrix.shape[0]))
    by_block, ends = np.argsort(found.of_state, kind="stable"), np.r_[0, np.cumsum(np.bincount(found.of_state))]
    best, best_members, highest = Radius(0j, 0.0), by_block[:0], 0.0
    for block in np.argsort(-ceiling):
        if ceiling[block] <= best.value:
            break
        members = by_block[ends[block] : ends[block + 1]]
        if len(members) == 1:
            own = Radius(complex(0 if found.closed[block] else ceiling[block]), EPS, np.ones(1))
        else:
            own = _block_radius(matrix[members][:, members], bool(found.closed[block]), None)
        highest = max(highest, min(own.value + own.error, ceiling[block]))
        if own.value >= best.value:
            best, best_members = own, members
    return Radius(best.eigenvalue, max(best.error, highest - best.value), _spread(best, best_members, len(by_block)))


def _spread(mode: Radius, members: Ints, n: int) -> Floats | None:
    return None if mode.share is None else np.bincount(members, mode.share, n)


def _block_radius(block: Sparse, closed: bool, long_run: LongRun | None) -> Radius:
    """A transient block is scaled by the law it would have if what leaves it stayed put."""
    long_run = long_run or LongRun(block, blocks(block))
    log_masses = long_run.log_masses
    found = radius(_deflated(block, log_masses / 2, closed))
    if found.error <= ACCURATE or long_run.pattern.method == "krylov":
        return found
    again = radius(_deflated(block, balancing(block, log_masses / 2), closed))
    return min(found, again, key=lambda candidate: candidate.error)


def _deflated(block: Sparse, u: Floats, closed: bool) -> Deflated:
    """After scaling by eᵘ, eigenvalue 1 has the right vector eᵘ. Any left vector with leftᵀright = 1 removes it."""
    right = np.exp(u - u.max())
    right *= closed / np.linalg.norm(right)
    return Deflated(scaled(block, u), right, right)


def second_singular_value(matrix: Sparse, log_masses: Floats) -> float:
    """σ₂ = ‖D^(1/2) M D^(-1/2) − √η √ηᵀ‖₂ with D = diag(η), for an irreducible chain."""
    return min(spectral_norm(_deflated(matrix, log_masses / 2, True)), 1.0)


def spectral_norm(operator: Deflated) -> float:
    """‖S − right·leftᵀ‖₂. If ARPACK cannot separate the top singular values, √(‖S‖₁‖S‖∞) bounds it from above."""
    n, mirrored = operator.matrix.shape[0], operator.transposed()
    if n <= 2 * ALWAYS_DENSE:
        return float(np.linalg.norm(operator.dense(), 2))

    def gram(vectors: Floats) -> Floats:
        return mirrored(operator(vectors))

    rate, start = decay_rate(gram, n)
    found = dominant_pair(gram, start, rate, 2 * operator.matrix.nnz) if rate else (0j, start, 0.0)
    if found is None:
        return float(np.sqrt(sp.linalg.norm(operator.matrix, 1) * sp.linalg.norm(operator.matrix, np.inf)) + 1)
    return float(np.sqrt(abs(found[0]) + found[2]))
