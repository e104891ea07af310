"""Gaussian elimination without subtraction (Grassmann, Taksar and Heyman), on a moving dense front.

It factors A = diag(moves·1 + leak) − moves. Each pivot is a sum of what leaves its state, never a difference,
so every entry of the factors keeps its relative accuracy however nearly the chain decomposes.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular
from scipy.sparse.linalg import spsolve_triangular

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains.structure import band_positions, front_widths, hops_from
from stablemix.errors import PlanningError

PANEL = 48  # states eliminated together, so that most of the work is matrix products
MOST_ENTRIES = 100_000_000  # in each factor: some GB in all


class Elimination:
    """A = (I − lower)(diag(pivots) − upper) in a reordering, with nonnegative `lower` and `upper`."""

    def __init__(self, moves: Sparse, leak: Floats, extra_leak: float = 0.0) -> None:
        # Farthest from a leak first: each state then has an edge to a later one, so no pivot underflows.
        self.order = np.lexsort((band_positions(moves), -hops_from(moves.T.tocsr(), np.flatnonzero(leak))))
        self.position = np.argsort(self.order)
        if front_widths(moves, self.position).sum() > MOST_ENTRIES:
            raise PlanningError(
                f"This chain of {len(leak):,} states could not be solved: some of its states are left so rarely that "
                "iteration does not converge, and exact elimination would not fit in memory. If the rarest "
                "transitions do not matter to you, set their probabilities to 0."
            )
        self.lower, self.pivots, self.upper = _factor(moves[self.order][:, self.order], leak[self.order] + extra_leak)

    def solve(self, b: Floats, left: bool = False) -> Floats:
        """y with A y = b, or with y A = b."""
        first, second = sp.eye_array(len(b)) - self.lower, sp.diags_array(self.pivots) - self.upper
        if left:
            first, second = second.T, first.T
        with np.errstate(over="ignore", invalid="ignore"):
            halfway = spsolve_triangular(first.tocsr(), b[self.order], lower=True)
            return spsolve_triangular(second.tocsr(), halfway, lower=False)[self.position]

    def log_solve_left(self, b: Floats) -> Floats:
        """log y with y A = b ≥ 0, for a y that may span thousands of orders of magnitude."""
        halfway = spsolve_triangular((sp.diags_array(self.pivots) - self.upper).T.tocsr(), b[self.order], lower=True)
        with np.errstate(divide="ignore"):
            log_y, log_lower = np.log(halfway), np.log(self.lower.data)
        starts, sources = self.lower.indptr.tolist(), self.lower.indices
        for k in reversed(range(len(b))):
            column = slice(starts[k], starts[k + 1])
            log_y[k] = np.logaddexp.reduce(log_y[sources[column]] + log_lower[column], initial=log_y[k])
        return log_y[self.position]


def _factor(moves: Sparse, leak: Floats) -> tuple[sp.csc_array, Floats, Sparse]:
    n = len(leak)
    entries = sp.hstack([moves, sp.csr_array(leak[:, None])], format="coo")  # the leak is a last, absorbing state
    panel_of = np.minimum(entries.row, entries.col) // PANEL
    by_panel = np.split(np.argsort(panel_of), np.cumsum(np.bincount(panel_of, minlength=-(-n // PANEL)))[:-1])
    active, front = np.array([n]), np.zeros((1, 1))
    pivots, lowers, uppers = [], [], []
    for k, own in zip(range(0, n, PANEL), by_panel, strict=True):
        size, rows, columns = min(PANEL, n - k), entries.row[own], entries.col[own]
        grown = np.unique(np.concatenate([active, np.arange(k, k + size), rows, columns]))
        kept, carried, front = np.searchsorted(grown, active), front, np.zeros((len(grown), len(grown)))
        front[np.ix_(kept, kept)] = carried
        front[np.searchsorted(grown, rows), np.searchsorted(grown, columns)] += entries.data[own]
        pivots.append(_eliminate_panel(front, size))
        lowers.append(_strictly_upper(front[:-1, :size].T, grown))
        uppers.append(_strictly_upper(front[:size, :-1], grown))
        active, front = grown[size:], front[size:, size:]
    return _joined(lowers, n).T, np.concatenate(pivots), _joined(uppers, n)


def _eliminate_panel(front: Floats, size: int) -> Floats:
    """Eliminate the front's first states in place, and return their pivots."""
    panel = np.column_stack([front[:size, :size], front[:size, size:].sum(axis=1)])
    pivots = np.empty(size)
    for k in range(size):
        pivots[k] = panel[k, k + 1 :].sum()
        panel[k + 1 :, k] /= pivots[k]
        panel[k + 1 :, k + 1 :] += panel[k + 1 :, k, None] * panel[k, k + 1 :]
    front[:size, :size] = panel[:, :size]
    factors = -panel[:, :size]
    np.fill_diagonal(factors, pivots)
    front[:size, size:] = solve_triangular(factors, front[:size, size:], lower=True, unit_diagonal=True)
    front[size:, :size] = solve_triangular(factors, front[size:, :size].T, trans="T").T
    front[size:, size:] += front[size:, :size] @ front[:size, size:]
    return pivots


def _strictly_upper(strip: Floats, states: Ints) -> tuple[Floats, Ints, Ints]:
    rows, columns = np.nonzero(np.triu(strip, 1))
    return strip[rows, columns], states[rows], states[columns]


def _joined(strips: list[tuple[Floats, Ints, Ints]], n: int) -> Sparse:
    values, rows, columns = map(np.concatenate, zip(*strips, strict=True))
    return sp.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=(n, n))
