"""Stationary laws, gains and biases of any finite chain, from the quickest solver that passes its check."""

from enum import Enum, auto
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, dijkstra

from stablemix.arrays import Floats, Sparse, group_sums, row_of_entries, with_data
from stablemix.chains.elimination import Elimination
from stablemix.chains.iteration import common_offset
from stablemix.chains.linear import MOST_PINS, MOST_VISITS, WIDEST_BAND, Pattern, Pinned, Solve, heavily_pinned
from stablemix.chains.sizes import MEDIUM
from stablemix.chains.structure import Blocks

SOLVER_TOLERANCE = 1e-9  # on a system whose solution is known to be 1
UNDERFLOW = 1e-280  # masses below this may have passed through subnormal numbers
OVERFLOW = 1e250  # totals from here on count as infinite
# What the solvers cost, in multiplications of an LU for each entry of the chain.
FEW_SWEEPS_WORK = 1000
MULTILEVEL_WORK = 4000
FEW_SWEEPS = 200  # about the cost of a banded LU
MANY_SWEEPS = 2000  # about the cost of the multilevel solver


class Method(Enum):
    """The solvers, in the modules `sweeps`, `multilevel`, `linear` and `elimination`."""

    FEW_SWEEPS = auto()
    MANY_SWEEPS = auto()
    MULTILEVEL = auto()
    LU = auto()
    ELIMINATION = auto()


class LongRun:
    """The long-run figures of a chain. A solver that fails hands over to the next, and the last one is exact.

    Args:
        matrix: The chain.
        found: Its blocks.
        like: The method that a similar chain needed. Those that failed on that one are not tried.

    Attributes:
        method: The solver that is in use.
        band_work: The multiplications per entry of a banded LU in the states' own order.
        error: The relative error of that solver, as far as it was measured.
    """

    def __init__(self, matrix: Sparse, found: Blocks, like: Method | None = None) -> None:
        self.matrix, self.blocks, self.pattern = matrix, found, Pattern(matrix)
        self.error = 0.0
        self._log_visits: Floats | None = None
        _, _, below, above = self.pattern.given_band
        n = self.pattern.n
        self.band_work = n * below * above / matrix.nnz if max(below, above) <= WIDEST_BAND else np.inf
        self._narrow = n <= MEDIUM or self.band_work <= FEW_SWEEPS_WORK
        if (self._narrow or like is Method.LU) and not self.fills_in:
            self.method = Method.LU
        else:
            self.method = like if like in (Method.MANY_SWEEPS, Method.MULTILEVEL) else Method.FEW_SWEEPS
        self._solve: Solve | None = None
        # A class of one state needs no solving, and is its own pin.
        self._absorbing = np.count_nonzero(found.recurrent) == found.n_classes
        self._guess: Floats | None = None

    @cached_property
    def rough_law(self) -> Floats:
        """The law of the lazy chain a few steps after a uniform start, up to a factor."""
        law, forward = np.ones(self.pattern.n), self.matrix.T
        for _ in range(0 if self._absorbing else 12):
            law += forward @ law
        return law

    @cached_property
    def fills_in(self) -> bool:
        """Whether elimination would cost more than the iterative solvers."""
        pattern = self.pattern
        if pattern.method == "sparse" and pattern.n > MEDIUM:
            return pattern.n * pattern.front_width**2 > MULTILEVEL_WORK * self.matrix.nnz
        return pattern.iterative

    def _next_method(self) -> None:
        following = {
            Method.FEW_SWEEPS: Method.MANY_SWEEPS if self.fills_in else Method.LU,
            Method.MANY_SWEEPS: Method.MULTILEVEL,
            Method.LU: Method.ELIMINATION if self._narrow else Method.MULTILEVEL,
        }
        self.method, self._solve, self.error = following.get(self.method, Method.ELIMINATION), None, 0.0

    def _solver(self, system: Pinned) -> Solve:
        if self.method is Method.LU:
            return system.solve
        if self.method is Method.ELIMINATION:
            return Elimination(system.sparse_moves(), system.leak).solve
        if self.method is Method.MULTILEVEL:
            from stablemix.chains.multilevel import Multilevel

            return Multilevel(system).solve
        from stablemix.chains.sweeps import Sweeps

        if self.method is Method.FEW_SWEEPS:
            return Sweeps(system, self.blocks, FEW_SWEEPS).solve
        return Sweeps(system, self.blocks, MANY_SWEEPS, by_hops=True).solve

    @property
    def is_easy(self) -> bool:
        """Whether the first method that is tried finds the stationary laws. Asking tries no other."""
        return self._first_try is not None

    @cached_property
    def _first_try(self) -> tuple[Pinned, Floats] | None:
        return self._try_pinning()

    @cached_property
    def _pinned(self) -> tuple[Pinned, Floats]:
        """The system, pinned at a heavy state of each class, and the visits to each state between visits to those."""
        found = self._first_try
        while found is None:
            self._next_method()
            found = self._try_pinning()
        system, visits = found
        if visits.max() > MOST_VISITS:  # these visits are accurate, but a bias needs heavier pins
            pins = self.blocks.heaviest(visits)
            system, self._solve = Pinned(self.pattern, self.matrix.data, pins), None
            visits = visits * self._per_class(1 / visits[pins])
        return system, visits

    def _try_pinning(self) -> tuple[Pinned, Floats] | None:
        recurrent, guess = self.blocks.recurrent, self.rough_law if self._guess is None else self._guess
        if self.method is Method.LU and not self._absorbing:
            system, visits = heavily_pinned(self.pattern, self.matrix.data, guess, self.blocks.heaviest)
            self._guess = np.nan_to_num(np.abs(visits)) + guess * UNDERFLOW
            if not (np.abs(visits).max() < MOST_VISITS and self._accurate(system)):
                return None
            return system, np.where(recurrent, np.maximum(visits, 0), 0)
        system = Pinned(self.pattern, self.matrix.data, self.blocks.heaviest(guess))
        if self._absorbing:
            return system, np.where(recurrent, 1.0, 0.0)
        if self.method is Method.ELIMINATION:
            exact = Elimination(system.sparse_moves(), system.leak)
            self._solve, self._log_visits = exact.solve, exact.log_solve_left(system.release)
            pins = self.blocks.heaviest(self._log_visits)
            if self._log_visits[pins].max() > np.log(MOST_VISITS):
                self._log_visits -= self._per_class(self._log_visits[pins])
                system, self._solve = Pinned(self.pattern, self.matrix.data, pins), None
            return system, np.exp(self._log_visits)
        if self.method is Method.MULTILEVEL:
            system, self._solve = self._multilevel_on_heavy_pins(system)
        else:
            self._solve = self._solver(system)
        visits = self._solve(system.release, True)
        return (system, np.where(recurrent, visits, 0)) if np.isfinite(visits).all() else None

    def _multilevel_on_heavy_pins(self, system: Pinned) -> tuple[Pinned, Solve]:
        from stablemix.chains.multilevel import Multilevel

        solver = Multilevel(system)
        for _ in range(MOST_PINS):
            visits = np.nan_to_num(solver.rough_visits())
            if visits.max() < MOST_VISITS:
                break
            solver = Multilevel(Pinned(self.pattern, self.matrix.data, self.blocks.heaviest(visits)))
        return solver.system, solver.solve

    def _accurate(self, system: Pinned) -> bool:
        self.error, self._solve = system.solver_error(), system.solve
        return self.error < SOLVER_TOLERANCE

    def _per_class(self, values: Floats) -> Floats:
        """Spread one value per recurrent class over its states; transient states get 0."""
        by_block = np.zeros(len(self.blocks.closed))
        by_block[self.blocks.closed] = values
        return by_block[self.blocks.of_state]

    def _class_sums(self, values: Floats) -> Floats:
        return group_sums(self.blocks.of_state, values)[self.blocks.closed]

    def solve(self, b: Floats, left: bool = False) -> Floats:
        """y with A y = b, or with y A = b ≥ 0, for the pinned matrix A. In a very deep trap it is ±inf."""
        system = self._pinned[0]
        if not b.any():
            return np.zeros(len(b))
        while True:
            if self._solve is None:
                self._solve = self._solver(system)
                if self.method is Method.LU and not self._accurate(system):
                    self._next_method()
                    continue
            y = self._solve(b, left)
            if np.isfinite(y).all():
                return y
            if self.method is Method.ELIMINATION:
                return _with_signed_overflow(system, b, left)
            self._next_method()

    @cached_property
    def class_laws(self) -> Floats:
        """Each recurrent class's stationary law, side by side; 0 in transient states."""
        visits = self._pinned[1]
        return visits * self._per_class(1 / self._class_sums(visits))

    @cached_property
    def log_masses(self) -> Floats:
        """log η up to a constant, for an irreducible chain. It is finite where η itself underflows."""
        system, visits = self._pinned
        if visits.min() > UNDERFLOW:
            return np.log(visits)
        log_visits = self._log_visits
        if log_visits is None:
            log_visits = _by_detailed_balance(self.matrix, int(system.pins[0]))
        if log_visits is None and not self.fills_in:
            log_visits = Elimination(system.sparse_moves(), system.leak).log_solve_left(system.release)
        if log_visits is None:
            log_visits = np.log(visits, out=np.full(len(visits), -np.inf), where=visits > UNDERFLOW)
        return log_visits if np.isfinite(log_visits).all() else _along_likeliest_paths(self.matrix, log_visits)

    def limit(self, initial: Floats) -> Floats:
        """The long-run share of time in each state, lim (1/T) Σₜ initial·Mᵗ."""
        if self.blocks.n_classes == 1:
            return self.class_laws
        transient = ~self.blocks.recurrent
        visits = self.solve(np.where(transient, initial, 0), left=True)
        arrivals = initial + np.where(transient, visits, 0) @ self.matrix
        return self.class_laws * self._per_class(self._class_sums(arrivals))

    def averages(self, reward: Floats) -> Floats:
        """The long-run average of a reward per state, by start: g = M g, and g = ηᵀr in each class."""
        recurrent = self.blocks.recurrent
        offset = common_offset(reward[recurrent])
        by_class = self._class_sums(self.class_laws * (reward - offset))
        shared = by_class[np.abs(by_class).argmin()]
        excess = self._per_class(by_class - shared)
        if excess.any() and not recurrent.all():
            excess = np.where(recurrent, excess, self.solve(np.where(recurrent, 0, self.matrix @ excess)))
        return offset + (shared + excess)

    def bias(self, surplus: Floats) -> Floats:
        """h with h − M h = surplus, for a surplus that averages 0. It is 0 at each pin.

        What rounding has left of the average is taken off first, or it would add up on the way to a pin.
        """
        b = surplus - self.averages(surplus)
        b[self._pinned[0].pins] = 0
        return self.solve(b)


def _with_signed_overflow(system: Pinned, b: Floats, left: bool) -> Floats:
    """An overflow spreads NaN to every state. A leak too small to matter elsewhere keeps it in place, with its sign."""
    size = np.abs(b).max()
    y = Elimination(system.sparse_moves(), system.leak, extra_leak=1e-20 / OVERFLOW).solve(b / size, left)
    return np.where(np.abs(y) < OVERFLOW, y * size, np.copysign(np.inf, y))


def _by_detailed_balance(matrix: Sparse, root: int) -> Floats | None:
    """log η from η(t) / η(s) = M(s, t) / M(t, s) along a tree. None unless that holds on every edge."""
    forward, backward = matrix.sorted_indices(), matrix.T.tocsr()
    if not (np.array_equal(forward.indptr, backward.indptr) and np.array_equal(forward.indices, backward.indices)):
        return None
    rows, columns, log_ratios = row_of_entries(forward), forward.indices, np.log(forward.data) - np.log(backward.data)
    ancestor = breadth_first_order(forward, root)[1]
    on_tree = ancestor[columns] == rows
    log_masses = group_sums(columns[on_tree], log_ratios[on_tree], len(ancestor))  # relative to the ancestor's
    ancestor[root] = root
    while (ancestor != root).any():
        log_masses, ancestor = log_masses + log_masses[ancestor], ancestor[ancestor]
    imbalance = np.abs(log_masses[columns] - log_masses[rows] - log_ratios)
    return log_masses if (imbalance <= 1e-13 * (1 + np.abs(log_masses[rows]))).all() else None


def _along_likeliest_paths(matrix: Sparse, log_masses: Floats) -> Floats:
    """Fill in masses that even the factors could not hold, from η(t) ≥ η(s) M(s, t)."""
    n, known = len(log_masses), np.flatnonzero(log_masses > -np.inf)
    source = sp.csr_array((1 - log_masses[known], (np.zeros_like(known), known)), shape=(1, n))
    graph = sp.vstack([with_data(matrix, 1e-300 - np.log(matrix.data.clip(max=1))), source], format="csr")
    graph.resize((n + 1, n + 1))
    return np.where(log_masses > -np.inf, log_masses, 1 - dijkstra(graph, indices=n)[:n])
