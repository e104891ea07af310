"""The SLEM and mixing time of many chains that are alike, as a policy's chains on drawn models are.

The exact figures of a large, slow chain take seconds each. But at the times that matter all modes of such a chain
have died out but for the few eigenvalues nearest to 1, which one sparse factorisation finds. That need not hold,
so it is relied on only where it reproduces the exact figures of the estimate's own chain.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import ArpackError, eigs

from stablemix.arrays import Floats, Sparse, row_of_entries, with_data
from stablemix.chains import AtLeast, Chain
from stablemix.chains.linear import Pattern

ALWAYS_EXACT = 300  # states, up to which the exact figures take hundredths of a second
QUICK = 1e8  # multiplications to follow every start until it has mixed: about a tenth of a second
MODES = 16
AGREEMENT = 0.01  # relative, in the gap and in the steps: far below the width of any interval
ROWS_AT_ONCE = 256


class SlowModes(NamedTuple):
    """Mᵗ − 1η ≈ right diag(eigenvaluesᵗ) left, for large t."""

    eigenvalues: np.ndarray
    right: np.ndarray
    left: np.ndarray

    def distances(self, right_rows: np.ndarray, t: int) -> Floats:
        """TV from η at step t, for starts with these rows of `right`."""
        return np.abs(((right_rows * self.eigenvalues**t) @ self.left).real).sum(axis=1) / 2

    def mixing_time(self, epsilon: float, start: Floats | None) -> int:
        """TV never rises, so bisect for one start, and go on with any that has not mixed by then."""
        starts = self.right if start is None else (start @ self.right)[None]
        steps, slowest = 0, int(np.abs(starts).sum(axis=1).argmax())
        while (later := self._time_from(starts[[slowest]], epsilon)) > steps:
            steps, batches = later, np.array_split(starts, math.ceil(len(starts) / ROWS_AT_ONCE))
            slowest = int(np.concatenate([self.distances(batch, steps) for batch in batches]).argmax())
        return steps

    def _time_from(self, row: np.ndarray, epsilon: float) -> int:
        def has_mixed(t: int) -> bool:
            return not self.distances(row, t)[0] > epsilon

        enough = 1
        while not has_mixed(enough):
            enough *= 2
        return bisect_left(range(enough), True, lo=enough // 2 + 1, key=has_mixed)


def _nearest_to_one(matrix: Sparse) -> tuple[np.ndarray, np.ndarray] | None:
    """The eigenpairs nearest to 1, in that order, by shift and invert."""
    start = np.random.default_rng(0).random(matrix.shape[0])
    try:
        values, vectors = eigs(sp.csc_array(matrix), k=MODES, sigma=1 + 1e-9, v0=start, tol=1e-9, maxiter=20)
    except (ArpackError, RuntimeError):
        return None
    order = np.argsort(np.abs(values - 1))
    return values[order], vectors[:, order]


def slow_slem(chain: Chain) -> float | None:
    """The largest modulus among the eigenvalues nearest to 1. Scaling by √η keeps those of a queue accurate."""
    matrix = chain.matrix
    if chain.irreducible:
        u = chain.long_run.log_masses / 2
        matrix = with_data(matrix, np.exp(np.log(matrix.data) + u[row_of_entries(matrix)] - u[matrix.indices]))
    found = _nearest_to_one(matrix)
    return None if found is None or np.abs(found[0][1:]).max() >= 1 else float(np.abs(found[0][1:]).max())


def slow_modes(chain: Chain) -> SlowModes | None:
    """None if the left and right modes do not match, as where a drift makes the eigenvectors nearly parallel."""
    rights = _nearest_to_one(chain.matrix)
    lefts = None if rights is None else _nearest_to_one(chain.forward)
    if rights is None or lefts is None:
        return None
    distance = np.abs(rights[0] - 1)
    count = int((distance < (1 - AGREEMENT) * distance[-1]).sum())  # so that no conjugate pair is split
    values, right, left = rights[0][1:count], rights[1][:, 1:count], lefts[1][:, 1:count].T
    if count < 2 or np.abs(values).max() >= 1 or not np.allclose(np.abs(lefts[0] - 1)[1:], distance[1:], AGREEMENT, 0):
        return None
    overlaps = left @ right
    return SlowModes(values, right, np.linalg.solve(overlaps, left)) if np.linalg.cond(overlaps) < 1e8 else None


class MixingOfDraws:
    """Measures chains by the quickest method that is right for the `reference` chain.

    Attributes:
        fixed_start: The state from which mixing times are taken, if trying every state of every chain is too slow.
        too_slow: Whether some chain mixed too slowly to be followed, which leaves the mixing time open.
    """

    def __init__(self, reference: Chain, epsilon: float, start: Floats | None) -> None:
        self._epsilon, self._start = epsilon, start
        self._slem_by_modes = self._steps_by_modes = False
        self.fixed_start: int | None = None
        # The draws around a chain that never converges are the slowest of all, and cannot lower either upper end.
        self._never_mixes = self.too_slow = reference.n > ALWAYS_EXACT and not reference.converges
        if reference.n > ALWAYS_EXACT and reference.converges:
            self._choose_methods(reference)

    def _choose_methods(self, chain: Chain) -> None:
        steps = chain.mixing_time(self._epsilon, self._start)
        if steps * chain.n * chain.matrix.nnz <= QUICK and not isinstance(steps, AtLeast):
            return
        if chain.period == 1 and not Pattern(chain.matrix).iterative:  # its slow modes are near 1, and can be found
            slem, modes = slow_slem(chain), slow_modes(chain)
            self._slem_by_modes = slem is not None and math.isclose(1 - slem, 1 - chain.mode.value, rel_tol=AGREEMENT)
            by_modes = math.inf if modes is None else modes.mixing_time(self._epsilon, self._start)
            self._steps_by_modes = math.isclose(by_modes, steps, rel_tol=AGREEMENT)
        if not self._steps_by_modes and self._start is None:
            self.fixed_start = int(chain.slowest(self._epsilon).starts[0])
            self._start = np.eye(1, chain.n, self.fixed_start)[0]

    def __call__(self, chain: Chain) -> tuple[float, float]:
        """The SLEM, and the mixing time."""
        if self._never_mixes:
            return 1.0, math.inf
        slem = slow_slem(chain) if self._slem_by_modes and chain.converges else None
        return chain.mode.value if slem is None else slem, self._steps(chain)

    def _steps(self, chain: Chain) -> float:
        if self.too_slow:
            return math.inf
        if self._steps_by_modes and chain.converges and (modes := slow_modes(chain)):
            return modes.mixing_time(self._epsilon, self._start)
        steps = chain.mixing_time(self._epsilon, self._start)
        self.too_slow = isinstance(steps, AtLeast)
        return steps
