"""Multilevel aggregation, for a large pinned chain that mixes slowly or nearly decomposes. This module imports numba.

States that exchange the most flow are merged, level after level. A sweep at each level removes the error between
neighbours there, so a cluster that is rarely left is put right at the level where it has become one state.
A coarse chain is made of sums of flows, with no subtraction, so the weakest coupling keeps its digits.
The scheme for visits is Horton and Leutenegger's. Totals use the same levels for corrections. Both are sped up by
Anderson's extrapolation.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Ints, Sparse, group_sums, with_data
from stablemix.chains.compiling import compiled
from stablemix.chains.linear import Pinned
from stablemix.chains.structure import Rows, hops_from, unsigned
from stablemix.chains.sweeps import NEGLIGIBLE

TOLERANCE = 1e-13  # of the change in one cycle
ROUNDING = 1e-10  # a change that has stopped falling is accepted up to here
FLOOR = 1e-250  # mass fed to every state, so that no weight underflows
LONGEST_WAIT = 1e100  # for a pin, summed over all starts. `FLOOR` adds this much times itself to the visits.
MEMORY = 12  # iterates that the extrapolation combines
MOST_CYCLES = 250  # several times what any chain tried has needed
MOST_REGROUPINGS = 60
MOST_SWEEPS = 32  # before and after each coarse correction
STRONG = 0.4  # a link's flow, as a share of its state's largest
FEW_ENTRIES = 2000  # a level this small costs less than the calls that it takes, so it is not visited twice


class Multilevel:
    """Solves with a `Pinned` matrix, and answers NaN if the cycles do not converge or fail their check."""

    def __init__(self, system: Pinned) -> None:
        self.system, self.moves = system, system.sparse_moves()
        self.inflows = self.moves.T.tocsr()
        self._rough_visits: Floats | None = None

    def solve(self, b: Floats, left: bool = False) -> Floats:
        """y with A y = b, or with y A = b ≥ 0."""
        if not b.any():
            return np.zeros(len(b))
        with np.errstate(all="ignore"):
            if left:
                top = self._stationary if b is self.system.release else self._balanced(b)
                y = None if top is None else top.significant_visits()
            else:
                y = None if self._stationary is None else self._stationary.totals(b)
        return np.full(len(b), np.nan) if y is None else y

    @cached_property
    def _stationary(self) -> "_Level | None":
        return self._balanced(self.system.release)

    def rough_visits(self) -> Floats:
        """The visits between pins after a few cycles, which is enough to see whether a pin is light."""
        visits = self._first_visits(self.system.release)
        with np.errstate(all="ignore"):
            for _ in range(2):
                visits = self._regrouped(self.system.release, visits, 2)[1]
        self._rough_visits = visits
        return visits

    def _first_visits(self, source: Floats) -> Floats:
        if source is self.system.release and self._rough_visits is not None:
            return self._rough_visits
        return np.where(np.isfinite(hops_from(self.moves, np.flatnonzero(source))), 1, FLOOR)

    def _regrouped(self, source: Floats, visits: Floats, sweeps: int) -> tuple["_Level", Floats]:
        """New levels for these visits, and the visits after three cycles on them."""
        top = _Level(self.inflows, self.system.leak, source + FLOOR, visits, sweeps, self.inflows.nnz)
        for _ in range(3):
            visits = top.rebalance(visits)
        return top, visits

    def _balanced(self, source: Floats) -> "_Level | None":
        """Levels whose weights solve y A = source. The groups follow the flows, so they are redone while those move."""
        visits, sweeps, least_moved = self._first_visits(source), 2, np.inf
        for _ in range(MOST_REGROUPINGS):
            before = np.log(visits)
            top, visits = self._regrouped(source, visits, sweeps)
            moved = np.abs(np.log(visits) - before).max()
            if moved < 1 and top.settle(visits) and top.forgets():
                return top
            if not 1 <= moved < least_moved:  # where the flow runs one way, coarse factors overshoot
                sweeps, least_moved = 2 * sweeps, np.inf
            else:
                least_moved = moved
            if sweeps > MOST_SWEEPS or not np.isfinite(moved):
                break
        return None


class _Level:
    """A chain given by its inflows, with groups of its states and the coarser chain on those."""

    def __init__(
        self, inflows: Sparse, leak: Floats, source: Floats, weights: Floats, sweeps: int, entries_above: int
    ) -> None:
        self.sweeps = sweeps
        self.inflows, self.leak, self.source, self.weights = inflows, leak, source, weights
        self.indptr, self.origins, _ = unsigned(inflows)
        self.diagonal = leak + group_sums(inflows.indices, inflows.data, len(leak))
        self.coarse: _Level | None = None
        # Two visits make up for what grouping loses. They are affordable each time the entries have fallen to a third.
        self.passes = 2 if FEW_ENTRIES < inflows.nnz <= entries_above / 3 else 1
        if inflows.nnz == 0:
            return
        flows = with_data(inflows, inflows.data * weights[inflows.indices] + NEGLIGIBLE)
        self.group = _groups(*unsigned(flows + flows.T), weights * leak + source, np.argsort(-weights * self.diagonal))
        count = int(self.group.max()) + 1
        members = np.argsort(self.group, kind="stable")
        indptr, origins, self.coarse_entry = _coarse_pattern(self.indptr, self.origins, self.group, members, count)
        coarse = sp.csr_array((np.empty(len(origins)), origins, indptr), shape=(count, count))
        coarse_leak, coarse_source, coarse_diagonal = np.empty((3, count))
        self._merge(weights, coarse.data, coarse_leak, coarse_source, coarse_diagonal)
        above = inflows.nnz if self.passes == 2 else entries_above
        self.coarse = _Level(coarse, coarse_leak, coarse_source, np.ones(count), sweeps, above)

    def _merge(self, weights: Floats, *coarse: Floats) -> None:
        fine = self.indptr, self.origins, self.inflows.data, self.leak, self.source
        _coarse_flows(*fine, weights, self.group, self.coarse_entry, *coarse)

    def rebalance(self, visits: Floats) -> Floats:
        """One cycle for y A = source. The coarse chain's solution is a factor for each group."""
        visits, coarse = visits.copy(), self.coarse
        chain = self.indptr, self.origins, self.inflows.data, self.diagonal, self.source
        for _ in range(self.passes):
            _sweep_visits(*chain, visits, self.sweeps)
            if coarse is not None:
                self.weights = visits.copy()
                self._merge(visits, coarse.inflows.data, coarse.leak, coarse.source, coarse.diagonal)
                visits *= coarse.rebalance(np.ones(len(coarse.leak)))[self.group]
                _sweep_visits(*chain, visits, self.sweeps)
        return visits

    def settle(self, visits: Floats) -> bool:
        """Cycle until every state's visits have converged, and keep them. The levels are then fixed."""

        def cycle(log_factors: Floats) -> Floats:
            return np.log(self.rebalance(visits * np.exp(log_factors)) / visits)

        log_factors, change = _fixed_point(cycle, np.zeros(len(visits)), least_size=1, longest_leap=1)
        self.visits = visits * np.exp(log_factors)
        return change <= ROUNDING

    def significant_visits(self) -> Floats | None:
        """The visits, less those that are due to `FLOOR`. None if a trap has made much of it."""
        if self.visits.min() > FLOOR * LONGEST_WAIT / TOLERANCE:
            return self.visits
        steps = self.totals(np.ones(len(self.visits)))
        if steps is None or steps.sum() > LONGEST_WAIT:
            return None
        return np.where(self.visits > FLOOR * steps.sum() / TOLERANCE, self.visits, 0)

    @cached_property
    def outflows(self) -> Rows:
        return unsigned(self.inflows.T.tocsr())

    def correct(self, b: Floats, y: Floats) -> Floats:
        """One cycle for A y = b. The coarse chain's solution is a term for each group."""
        y, coarse = y.copy(), self.coarse
        chain = *self.outflows, self.diagonal, self.leak, b
        for _ in range(self.passes):
            _sweep_totals(*chain, y, self.sweeps)
            if coarse is not None:
                residual = _coarse_residual(*self.outflows, self.leak, b, y, self.weights, self.group, len(coarse.leak))
                y += coarse.correct(residual, np.zeros(len(residual)))[self.group]
                _sweep_totals(*chain, y, self.sweeps)
        return y

    def totals(self, b: Floats) -> Floats | None:
        """y with A y = b. Where b's signs cancel, y can be no more accurate than the totals of |b|."""
        y, change = _fixed_point(lambda y: self.correct(b, y), np.zeros(len(b)))
        if change <= ROUNDING * np.abs(y).max():
            return y
        uncancelled = self.totals(np.abs(b)) if b.min() < 0 else None
        return y if uncancelled is not None and change <= TOLERANCE * uncancelled.max() else None

    def forgets(self) -> bool:
        """Whether cycles take a random y to the solution 0 of A y = 0. A mode that the levels miss would stay."""
        nothing, start = np.zeros(len(self.leak)), np.random.default_rng(0).standard_normal(len(self.leak))
        y, _ = _fixed_point(lambda y: self.correct(nothing, y), start, least_size=1e4)
        return bool(np.abs(y).max() < 1e-6)


def _fixed_point(
    cycle: Callable[[Floats], Floats], y: Floats, least_size: float = FLOOR, longest_leap: float = np.inf
) -> tuple[Floats, float]:
    """Anderson's iteration: (the best y, the largest change that a cycle made to it).

    It ends once that is `TOLERANCE` of y's size or of `least_size`, or has stopped falling.
    """
    results, changes = np.zeros((2, MEMORY, len(y)))  # differences between successive cycles
    gram, last = np.zeros((MEMORY, MEMORY)), None
    best, least_change, best_at = y, np.inf, 0
    for done in range(MOST_CYCLES):
        result = cycle(y)
        change = result - y
        if np.abs(change).max() < least_change:
            best, least_change, best_at = result, np.abs(change).max(), done
        converged = least_change <= TOLERANCE * max(np.abs(best).max(), least_size)
        if converged or done > best_at + MEMORY or not np.isfinite(change).all():
            break
        y = result
        if last is not None:
            difference = change - last[1]
            slot, size = done % MEMORY, np.abs(difference).max() + FLOOR
            results[slot], changes[slot] = (result - last[0]) / size, difference / size
            gram[slot] = gram[:, slot] = changes @ changes[slot]
            ridge = np.diag(1e-12 * (1 + gram.diagonal()))
            leap = np.linalg.solve(gram + ridge, changes @ change) @ results
            y = result - leap / max(1, np.abs(leap).max() / longest_leap)
        last = result, change
    return best, float(least_change)


@compiled()
def _groups(indptr: Ints, indices: Ints, flows: Floats, pin_flows: Floats, busiest_first: Ints) -> Ints:
    """Pair each state with a free neighbour over a strong link, or else add it to its strongest neighbour's group.

    Busy states choose first, so two of them are never joined through a quiet one. States whose only strong link is
    to the pins share a group.
    """
    n = len(busiest_first)
    founder = np.full(n, -1)
    depth = np.zeros(n, np.int64)  # links from the founding pair
    by_pins = -1
    for s in busiest_first:
        if founder[s] >= 0:
            continue
        strongest, most, partner, partner_flow = -1, 0.0, -1, 0.0
        for k in range(indptr[s], indptr[s + 1]):
            if flows[k] > most:
                strongest, most = indices[k], flows[k]
            if flows[k] > partner_flow and founder[indices[k]] < 0:
                partner, partner_flow = indices[k], flows[k]
        if most <= STRONG * pin_flows[s]:
            by_pins = s if by_pins < 0 else by_pins
            founder[s] = by_pins
        elif partner_flow >= STRONG * most:
            founder[s], founder[partner] = s, s
        elif depth[strongest] < 2:
            founder[s], depth[s] = founder[strongest], depth[strongest] + 1
        else:
            founder[s] = s
    number, group, count = np.full(n, -1), np.empty(n, np.uint32), 0
    for s in range(n):
        if number[founder[s]] < 0:
            number[founder[s]] = count
            count += 1
        group[s] = number[founder[s]]
    return group


@compiled()
def _coarse_pattern(indptr: Ints, origins: Ints, group: Ints, members: Ints, count: int) -> tuple[Ints, Ints, Ints]:
    """The CSR pattern between groups, and each fine entry's place in it: −1 for an entry within a group."""
    ends, coarse_origins = np.zeros(count + 1, np.int32), np.empty(len(origins), np.int32)
    place, coarse_entry, entries = np.full(count, -1), np.full(len(origins), -1, np.int32), 0
    for t in members:
        for k in range(indptr[t], indptr[t + 1]):
            origin = group[origins[k]]
            if origin != group[t]:
                if place[origin] < ends[group[t]]:
                    place[origin], coarse_origins[entries] = entries, origin
                    entries += 1
                coarse_entry[k] = place[origin]
        ends[group[t] + 1] = entries
    return ends, coarse_origins[:entries].copy(), coarse_entry


@compiled()
def _coarse_flows(
    indptr: Ints,
    origins: Ints,
    rates: Floats,
    leak: Floats,
    source: Floats,
    weights: Floats,
    group: Ints,
    coarse_entry: Ints,
    coarse_rates: Floats,
    coarse_leak: Floats,
    coarse_source: Floats,
    coarse_diagonal: Floats,
) -> None:
    """Fill the coarse chain with the flows between groups."""
    coarse_rates[:], coarse_leak[:], coarse_source[:], coarse_diagonal[:] = 0.0, 0.0, 0.0, 0.0
    for t in range(len(weights)):
        coarse_leak[group[t]] += weights[t] * leak[t]
        coarse_diagonal[group[t]] += weights[t] * leak[t]
        coarse_source[group[t]] += source[t]
        for k in range(indptr[t], indptr[t + 1]):
            if coarse_entry[k] >= 0:
                flow = weights[origins[k]] * rates[k]
                coarse_rates[coarse_entry[k]] += flow
                coarse_diagonal[group[origins[k]]] += flow


@compiled(error_model="numpy")
def _sweep_visits(
    indptr: Ints, origins: Ints, rates: Floats, diagonal: Floats, source: Floats, y: Floats, sweeps: int
) -> None:
    """Gauss-Seidel for y A = source, forwards and backwards in turn."""
    n = len(y)
    for sweep in range(sweeps):
        for i in range(n):
            t = np.uint32(n - 1 - i if sweep % 2 else i)
            inflow = source[t]
            for k in range(indptr[t], indptr[t + 1]):
                inflow += rates[k] * y[origins[k]]
            y[t] = inflow / diagonal[t]


@compiled(inline="always")
def _residual(indptr: Ints, targets: Ints, rates: Floats, leak: Floats, b: Floats, y: Floats, s: np.uint32) -> float:
    """(b − A y)(s), from differences of y, which stay small within a cluster however large y is."""
    residual = b[s] - leak[s] * y[s]
    for k in range(indptr[s], indptr[s + 1]):
        residual += rates[k] * (y[targets[k]] - y[s])
    return residual


@compiled(error_model="numpy")
def _sweep_totals(
    indptr: Ints, targets: Ints, rates: Floats, diagonal: Floats, leak: Floats, b: Floats, y: Floats, sweeps: int
) -> None:
    """The same for A y = b."""
    n = len(y)
    for sweep in range(sweeps):
        for i in range(n):
            s = np.uint32(n - 1 - i if sweep % 2 else i)
            y[s] += _residual(indptr, targets, rates, leak, b, y, s) / diagonal[s]


@compiled()
def _coarse_residual(
    indptr: Ints,
    targets: Ints,
    rates: Floats,
    leak: Floats,
    b: Floats,
    y: Floats,
    weights: Floats,
    group: Ints,
    count: int,
) -> Floats:
    coarse = np.zeros(count)
    for s in range(len(y)):
        coarse[group[s]] += weights[s] * _residual(indptr, targets, rates, leak, b, y, np.uint32(s))
    return coarse
