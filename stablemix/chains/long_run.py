"""Stationary laws, gains and biases of any finite chain, from one checked factorisation."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from stablemix.arrays import Floats, Sparse, group_sums, with_data
from stablemix.chains.elimination import Elimination
from stablemix.chains.linear import MOST_VISITS, Pattern, Pinned, heavily_pinned
from stablemix.chains.structure import Blocks

SOLVER_TOLERANCE = 1e-9  # on a system whose solution is known to be 1
UNDERFLOW = 1e-280  # masses below this may have passed through subnormal numbers


class LongRun:
    """The quickest solver that passes its check, and subtraction-free elimination if none does."""

    def __init__(self, matrix: Sparse, found: Blocks) -> None:
        self.matrix, self.blocks, self.pattern = matrix, found, Pattern(matrix)
        self.exact: Elimination | None = None
        self._log_visits: Floats | None = None
        guess = _rough_law(matrix)
        self.system, visits = heavily_pinned(self.pattern, matrix.data, guess, found.heaviest)
        if self.pattern.iterative and np.isnan(visits).any():
            self.pattern.escalate()
            self.system, visits = heavily_pinned(self.pattern, matrix.data, guess, found.heaviest)
        self._visits = np.where(found.recurrent, visits, 0)
        if not (np.abs(self._visits).max() < MOST_VISITS and self.system.solver_error() < SOLVER_TOLERANCE):
            self._log_visits = self._eliminate()

    @cached_property
    def _precise_visits(self) -> Floats:
        """An iterative solution has no digits in its tiny masses. Sweeps that follow the flow restore them."""
        system, visits = self.system, np.maximum(self._visits, 0)
        if self.exact is not None or not self.pattern.iterative:
            return visits
        inflow, release = system.matrix.T, np.where(self.blocks.recurrent, system.release, 0)
        for _ in range(500):
            change = system.roughly_solve(release - inflow @ visits, True)
            visits = np.where(self.blocks.recurrent, np.maximum(visits + change, 0), 0)
            if (np.abs(change) <= 1e-10 * visits + 1e-300)[self.blocks.recurrent].all():
                return visits
        self._log_visits = self._eliminate()
        return self._visits

    def _eliminate(self) -> Floats:
        """Switch to exact elimination, and return the log of the visits."""
        self.exact = Elimination(self.system.sparse_moves(), self.system.leak)
        log_visits = self.exact.log_solve_left(self.system.release)
        log_peaks = log_visits[self.blocks.heaviest(log_visits)]
        log_visits -= self._per_class(log_peaks)
        self._visits = np.exp(log_visits)
        if log_peaks.max() > np.log(MOST_VISITS):
            self.system = Pinned(self.pattern, self.matrix.data, self.blocks.heaviest(self._visits))
            self.exact = Elimination(self.system.sparse_moves(), self.system.leak)
        return log_visits

    def _per_class(self, values: Floats) -> Floats:
        """Spread one value per recurrent class over its states; transient states get 0."""
        by_block = np.zeros(len(self.blocks.closed))
        by_block[self.blocks.closed] = values
        return by_block[self.blocks.of_state]

    def _class_sums(self, values: Floats) -> Floats:
        return group_sums(self.blocks.of_state, values)[self.blocks.closed]

    def solve(self, b: Floats, left: bool = False) -> Floats:
        if self.exact is None:
            y = self.system.solve(b, left)
            if np.isfinite(y).all():
                return y
            self.exact = Elimination(self.system.sparse_moves(), self.system.leak)
        return self.exact.solve(b, left)

    @cached_property
    def class_laws(self) -> Floats:
        """Each recurrent class's stationary law, side by side; 0 in transient states."""
        return self._precise_visits * self._per_class(1 / self._class_sums(self._precise_visits))

    @cached_property
    def log_masses(self) -> Floats:
        """log η up to a constant, for an irreducible chain. It is finite where η itself underflows."""
        if self._precise_visits.min() > UNDERFLOW:
            return np.log(self._precise_visits)
        if self._log_visits is None:
            self._log_visits = self._eliminate()
        known = self._log_visits > -np.inf
        return self._log_visits if known.all() else _along_likeliest_paths(self.matrix, self._log_visits)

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
        by_class = self._class_sums(self._visits * reward) / self._class_sums(self._visits)
        least, recurrent = by_class.min(), self.blocks.recurrent
        excess = self._per_class(by_class - least)
        if excess.any() and not recurrent.all():
            excess = np.where(recurrent, excess, self.solve(np.where(recurrent, 0, self.matrix @ excess)))
        return least + excess

    def bias(self, surplus: Floats) -> Floats:
        """h with h − M h = surplus, for a surplus that averages 0. It is 0 at each pin."""
        b = surplus.copy()
        b[self.system.pins] = 0
        return self.solve(b)


def _rough_law(matrix: Sparse, steps: int = 12) -> Floats:
    law, forward = np.ones(matrix.shape[0]), matrix.T
    for _ in range(steps):
        law += forward @ law
    return law


def _along_likeliest_paths(matrix: Sparse, log_masses: Floats) -> Floats:
    """Fill in masses that even the factors could not hold, from η(t) ≥ η(s) M(s, t)."""
    n, known = len(log_masses), np.flatnonzero(log_masses > -np.inf)
    source = sp.csr_array((1 - log_masses[known], (np.zeros_like(known), known)), shape=(1, n))
    graph = sp.vstack([with_data(matrix, 1e-300 - np.log(matrix.data.clip(max=1))), source], format="csr")
    graph.resize((n + 1, n + 1))
    return np.where(log_masses > -np.inf, log_masses, 1 - dijkstra(graph, indices=n)[:n])
