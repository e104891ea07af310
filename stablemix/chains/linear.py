"""Solve with I − M, made regular by pinning one state of each recurrent class.

A chain is stopped when it enters a pin. With `moves` the steps between other states, and `leak` the steps into
pins, A = diag(moves·1 + leak) − moves is I − M on those states, and is set to the identity on the pins.
Solving from the left counts visits, which gives stationary laws; from the right it sums rewards, which gives biases.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, bicgstab, spilu, splu

from stablemix.arrays import Floats, Ints, Sparse, group_sums, peak, row_of_entries, with_data
from stablemix.chains.sizes import MEDIUM, SMALL
from stablemix.chains.structure import band_positions, front_widths

Solve: TypeAlias = Callable[[Floats, bool], Floats]  # (b, left) -> y with A y = b, or with y A = b

WIDEST_BAND = 250  # past this, SuperLU's fill-reducing order beats the banded LU
CHEAP_BAND_WORK = 200  # multiplications per entry: such an LU costs less than the search for a better order
MOST_BAND_ENTRIES = 1e8  # 800 MB
MOST_LU_WORK = 2e9  # multiplications: about a second
ITERATION_WORK = 3000  # a dense LU's n³ that takes as long as an entry's part in a few hundred steps
STEP_OVERHEAD = 5000  # entries that take as long as calling a sparse product
KRYLOV_STEPS = 500  # a run that needs more is better served by a stronger preconditioner
KRYLOV_RUNS = 3  # BiCGSTAB's own residual drifts from the true one, and a restart resets it
MOST_VISITS = 100  # to any state between two visits to its pin: each factor of 10 can cost a digit
MOST_PINS = 4  # tried in turn. The second is nearly always heavy enough.
NO_EXCHANGES = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


class Pattern:
    """The sparsity of a family of chains, and the solver that suits it."""

    def __init__(self, graph: Sparse) -> None:
        self.graph, self.n = graph, graph.shape[0]
        self.rows, self.columns = row_of_entries(graph).astype(np.intp), graph.indices.astype(np.intp)
        self.self_loops = np.flatnonzero(self.rows == self.columns)

    @cached_property
    def position(self) -> Ints:
        return band_positions(self.graph)

    @cached_property
    def band(self) -> tuple[Ints, Ints, int, int]:
        """(position, each entry's offset from the diagonal, width below, width above) for the banded LU."""
        _, _, below, above = self.given_band
        if self.n * max(below, above) * (below + above) <= CHEAP_BAND_WORK * self.graph.nnz:
            return self.given_band
        return self.narrowest_band

    @cached_property
    def narrowest_band(self) -> tuple[Ints, Ints, int, int]:
        """The same in the narrower of the states' own order and a new one."""
        if max(self.given_band[2:]) <= 1:
            return self.given_band
        reordered = _band(self.position, self.position[self.columns] - self.position[self.rows])
        return min(self.given_band, reordered, key=lambda band: band[2] * (band[2] + band[3]))

    @cached_property
    def given_band(self) -> tuple[Ints, Ints, int, int]:
        """The same in the states' own order, which costs next to nothing to find."""
        return _band(np.arange(self.n), self.columns - self.rows)

    @cached_property
    def front_width(self) -> float:
        """The root mean square of the states in play during an elimination, which takes n times its square."""
        return float(np.sqrt(np.mean(front_widths(self.graph, self.position) ** 2)))

    @cached_property
    def method(self) -> str:
        """Elimination fills in on graphs with no small separators, and there Krylov methods are quick."""
        if self.n <= SMALL or self.graph.nnz > self.n**2 / 3:
            return "dense"
        below, above = self.band[2:]
        if max(below, above) <= min(WIDEST_BAND, self.n // 4) and self.n * (2 * below + above) < MOST_BAND_ENTRIES:
            return "banded"
        width = self.front_width
        if width <= min(3 * np.sqrt(self.n), self.n / 10):
            return "sparse" if self.n * width**2 <= MOST_LU_WORK else "incomplete"
        return "dense" if self.n <= MEDIUM or self.graph.nnz > self.n**2 / 20 else "krylov"

    @property
    def is_worth_iterating(self) -> bool:
        """Whether the solver costs more than the few hundred steps in which a chain on such a graph usually mixes."""
        is_dear = self.method == "dense" and self.n**3 > ITERATION_WORK * (self.graph.nnz + STEP_OVERHEAD)
        return is_dear or self.method == "krylov"

    @property
    def iterative(self) -> bool:
        return self.method in ("krylov", "incomplete")


def _band(position: Ints, offset: Ints) -> tuple[Ints, Ints, int, int]:
    return position, offset, int(offset.max(initial=0)), int(-offset.min(initial=0))


class Pinned:
    """The matrix A of one chain, given by its entries on a `Pattern`."""

    def __init__(self, pattern: Pattern, entries: Floats, pins: Ints) -> None:
        self.pattern, self.pins = pattern, pins
        pinned = np.zeros(pattern.n, dtype=bool)
        pinned[pins] = True
        self.moves = entries.astype(float)
        self.moves[pattern.self_loops] = 0
        self.diagonal = np.where(pinned, 1, group_sums(pattern.rows, self.moves, pattern.n))
        from_pin, to_pin = np.flatnonzero(pinned[pattern.rows]), np.flatnonzero(pinned[pattern.columns])
        unit = np.where(pinned, 1.0, 0.0)
        self.leak = unit + group_sums(pattern.rows[to_pin], self.moves[to_pin], pattern.n)
        self.release = unit + group_sums(pattern.columns[from_pin], self.moves[from_pin], pattern.n)
        self.moves[from_pin] = self.moves[to_pin] = 0

    @cached_property
    def solve(self) -> Solve:
        """The answers are NaN if the method breaks down."""
        return {"dense": _dense, "banded": _banded, "sparse": _sparse}.get(self.pattern.method, _iterative)(self)

    @cached_property
    def matrix(self) -> Sparse:
        return sp.diags_array(self.diagonal, format="csr") - self.sparse_moves()

    @cached_property
    def roughly_solve(self) -> Solve:
        """A preconditioner: the diagonal alone, or an LU factorisation without its small entries."""
        return _incomplete(self) if self.pattern.method == "incomplete" else lambda b, left: b / self.diagonal

    def visits(self) -> Floats:
        """Visits to each state between two visits to its class's pin. They are proportional to η."""
        return self.solve(self.release, True)

    def solver_error(self) -> float:
        """How far the solver is from y = 1 in A y = leak. Cancellation and false convergence both show here."""
        return float(np.nan_to_num(np.abs(self.solve(self.leak, False) - 1).max(), nan=np.inf))

    def sparse_moves(self) -> Sparse:
        moves = with_data(self.pattern.graph, self.moves).copy()
        moves.eliminate_zeros()
        return moves


def heavily_pinned(
    pattern: Pattern, entries: Floats, guess: Floats, heaviest: Callable[[Floats], Ints] = peak
) -> tuple[Pinned, Floats]:
    """A chain's system, pinned at a state with much of the stationary mass, and its `visits()`.

    A light pin spoils the conditioning, but even a poor solution points to a heavier one.

    Args:
        pattern: The chain's sparsity.
        entries: Its transition probabilities, in the pattern's order.
        guess: Roughly its stationary law, up to a factor. Its peak must be a recurrent state.
        heaviest: Picks the pins from a weight per state. The default suits a chain with one recurrent class.

    Returns:
        The system, and the visits, which are proportional to the law. They are NaN if the solver broke down.
    """
    for _ in range(MOST_PINS):
        system = Pinned(pattern, entries, heaviest(guess))
        visits = system.visits()
        sizes = np.abs(visits)
        if sizes.max() < MOST_VISITS or np.isnan(sizes).all():
            break
        guess = np.nan_to_num(sizes)
    return system, visits


# The direct methods factor Aᵀ. Its columns are diagonally dominant, so no rows are exchanged and signs are kept.


def _dense(system: Pinned) -> Solve:
    pattern = system.pattern
    matrix = np.zeros((pattern.n, pattern.n))
    matrix[pattern.rows, pattern.columns] = -system.moves
    np.fill_diagonal(matrix, system.diagonal)
    factors, exchanges, _ = lapack.dgetrf(matrix.T, overwrite_a=True)
    return lambda b, left: lapack.dgetrs(factors, exchanges, b, trans=0 if left else 1)[0]


def _banded(system: Pinned) -> Solve:
    pattern = system.pattern
    position, offset, below, above = pattern.band
    bands = np.zeros((pattern.n, 2 * below + above + 1))
    bands[position[pattern.rows], below + above + offset] = -system.moves
    bands[position, below + above] = system.diagonal
    factors, exchanges, _ = lapack.dgbtrf(bands.T, below, above, overwrite_ab=True)

    def solve(b: Floats, left: bool) -> Floats:
        ordered = np.empty_like(b)
        ordered[position] = b
        return lapack.dgbtrs(factors, below, above, ordered, exchanges, trans=0 if left else 1)[0][position]

    return solve


def _sparse(system: Pinned) -> Solve:
    try:
        factors = splu(system.matrix.T, permc_spec="MMD_AT_PLUS_A", **NO_EXCHANGES)
    except RuntimeError:  # a pivot cancelled to exactly 0
        return _broken
    return lambda b, left: factors.solve(b, "N" if left else "T")


def _incomplete(system: Pinned) -> Solve:
    position = system.pattern.band[0]
    order = np.argsort(position)
    try:
        factors = spilu(system.matrix[order][:, order].T, 1e-2, 3, permc_spec="NATURAL", **NO_EXCHANGES)
    except RuntimeError:
        return _broken
    return lambda b, left: factors.solve(b[order], "N" if left else "T")[position]


def _broken(b: Floats, left: bool) -> Floats:
    return np.full_like(b, np.nan)


def _iterative(system: Pinned) -> Solve:
    """BiCGSTAB, judged by its true residual. The start is dense, as it breaks down on a sparse residual."""

    def solve(b: Floats, left: bool) -> Floats:
        size, matrix = np.linalg.norm(b), system.matrix.T if left else system.matrix
        if size == 0:
            return np.zeros_like(b)
        rough = LinearOperator(matrix.shape, lambda v: system.roughly_solve(v, left), dtype=float)
        y = np.random.default_rng(0).random(len(b)) / np.sqrt(len(b))
        with np.errstate(all="ignore"):
            if not np.isfinite(rough @ b).all():
                return _broken(b, left)
            for _ in range(KRYLOV_RUNS):
                y, unfinished = bicgstab(matrix, b / size, x0=y, rtol=1e-13, maxiter=KRYLOV_STEPS, M=rough)
                if np.linalg.norm(b / size - matrix @ y) <= 1e-12 + 1e-14 * np.linalg.norm(y):
                    return y * size
                if unfinished > 0:
                    break
        return _broken(b, left)

    return solve
