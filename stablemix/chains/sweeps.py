"""Gauss-Seidel sweeps for a large pinned chain, block by block in topological order. This module imports numba.

A state on no cycle is solved in one visit. In a larger block the solution is a sum of increments, each the last one
times the sweep's matrix G ≥ 0. Once the increments have settled into G's leading eigenvector, the rest of the sum is
known. So the sweeps needed follow the time that a block takes to mix or to be left, whichever is shorter.
Nothing is subtracted, and a block that nearly decomposes is never taken for settled: the sweeps give up on it.
"""

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse, with_data
from stablemix.chains.compiling import compiled
from stablemix.chains.linear import Pinned
from stablemix.chains.structure import Blocks, hops_from, unsigned

TOLERANCE = 1e-13
NEGLIGIBLE = 1e-290  # smaller numbers are about to lose their digits
ROUND = 4  # sweeps between tests of convergence
MOST_EXTRA = 20  # the factor by which a small block may exceed the limit on sweeps
TREND = 24  # sweeps over which the rate of convergence is measured


class Sweeps:
    """Solves with a `Pinned` matrix, and answers NaN if some block would need more than `most_sweeps`.

    A small block may take more, as its sweeps are cheap. With `by_hops` the states nearest to the pins come first,
    which takes longer to arrange, and is quicker where no move is much likelier than the others.
    """

    def __init__(self, system: Pinned, found: Blocks, most_sweeps: int, by_hops: bool = False) -> None:
        moves = with_data(system.pattern.graph, system.moves)
        self.order, self.starts = sweep_order(moves, found)
        if by_hops:
            hops = hops_from(system.pattern.graph.T.tocsr(), system.pins)
            self.order = np.lexsort((hops, found.of_state)).astype(np.uint32)
        self.diagonal, self.most_sweeps = system.diagonal[self.order], most_sweeps
        # SciPy numbers the blocks so that edges lead to lower numbers, but does not promise to.
        self.ordered = bool((found.of_state[system.pattern.columns] <= found.of_state[system.pattern.rows]).all())
        self.jumps = _jump_chain(*unsigned(moves), system.leak, system.diagonal, self.order, found.of_state)

    def solve(self, b: Floats, left: bool = False) -> Floats:
        """y with A y = b, or with y A = b ≥ 0."""
        y = np.full(len(b), np.nan)
        if not self.ordered:
            return y
        with np.errstate(over="ignore"):
            if left:
                y[self.order] = _visits(*self.jumps, self.starts, b[self.order], self.most_sweeps)
                y[self.order] /= self.diagonal
            else:
                per_jump = b[self.order] / self.diagonal
                y[self.order] = _totals(*self.jumps, self.starts, per_jump, self.most_sweeps)
        return y


def sweep_order(chain: Sparse, found: Blocks) -> tuple[Ints, Ints]:
    """(the states block by block, where each block starts). A state comes after its likeliest successor if it can."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(found.of_state))]).astype(np.uint32)
    return _successors_first(*unsigned(chain), found.of_state, starts), starts


@compiled()
def _successors_first(indptr: Ints, indices: Ints, data: Floats, block_of: Ints, starts: Ints) -> Ints:
    n = len(block_of)
    order, path = np.empty(n, np.uint32), np.empty(n, np.uint32)
    free, seen = starts.copy(), np.zeros(n, np.bool_)
    for first in range(n):
        s, length = first, 0
        while not seen[s]:
            seen[s], path[length] = True, s
            length += 1
            likeliest, chance = s, 0.0
            for k in range(indptr[s], indptr[s + 1]):
                if data[k] > chance and indices[k] != s:
                    likeliest, chance = indices[k], data[k]
            s = likeliest
        for step in range(length - 1, -1, -1):
            block = block_of[path[step]]
            order[free[block]] = path[step]
            free[block] += 1
    return order


@compiled(error_model="numpy")
def _jump_chain(
    indptr: Ints, indices: Ints, moves: Floats, leak: Floats, diagonal: Floats, order: Ints, block_of: Ints
) -> tuple[Ints, Ints, Floats, Floats]:
    """The chain without its self-loops, renumbered, as CSR arrays, and each state's chance to jump out of its block."""
    n = len(order)
    position = np.empty(n, np.uint32)
    for i in range(n):
        position[order[i]] = i
    ends, targets, chances = np.zeros(n + 1, np.uint32), np.empty(len(moves), np.uint32), np.empty(len(moves))
    exits, count = np.empty(n), 0
    for i in range(n):
        s = order[i]
        leaving = leak[s]
        for k in range(indptr[s], indptr[s + 1]):
            if moves[k] > 0:
                targets[count], chances[count] = position[indices[k]], moves[k] / diagonal[s]
                count += 1
                if block_of[indices[k]] != block_of[s]:
                    leaving += moves[k]
        ends[i + 1], exits[i] = count, leaving / diagonal[s]
    return ends, targets, chances, exits


@compiled(error_model="numpy")
def _too_slow(error: float, earlier: float, sweeps: int, most_sweeps: int) -> bool:
    """Whether an error that was `earlier` one `TREND` ago will miss the tolerance at this rate."""
    if sweeps < most_sweeps / 8:  # the first sweeps only carry the increments across the block
        return False
    return not error * min(error / earlier, 1.0) ** ((most_sweeps - sweeps) / TREND) <= TOLERANCE


@compiled(error_model="numpy")
def _totals(
    indptr: Ints, indices: Ints, chances: Floats, exits: Floats, starts: Ints, b: Floats, most_sweeps: int
) -> Floats:
    """y = b + J y. Beside y runs the chance of having left the block, whose sum is known to be 1."""
    n = len(b)
    y, gone, step = np.zeros(n), np.zeros(n), np.zeros((n, 2))
    for block in range(len(starts) - 1):
        first, end = starts[block], starts[block + 1]
        for s in range(first, end):
            total, leaving = b[s], exits[s]
            for k in range(indptr[s], indptr[s + 1]):
                total += chances[k] * y[indices[k]]
                leaving += chances[k] * step[indices[k], 1]
            y[s], gone[s], step[s, 0], step[s, 1] = total, leaving, total, leaving
        sweeps, earlier = 0, np.inf
        while end - first > 1:
            for _ in range(ROUND):
                for s in range(first, end):
                    total, leaving = 0.0, 0.0
                    for k in range(indptr[s], indptr[s + 1]):
                        t, chance = indices[k], chances[k]
                        total += chance * step[t, 0]
                        leaving += chance * step[t, 1]
                    step[s, 0], step[s, 1] = total, leaving
                    y[s] += total
                    gone[s] += leaving
            sweeps += ROUND
            rest, error = _rest_of_totals(y[first:end], gone[first:end], step[first:end])
            if error <= TOLERANCE:
                for s in range(first, end):
                    y[s] += rest * (1 - gone[s])
                break
            if sweeps % TREND == 0:
                if _too_slow(error, earlier, sweeps, most_sweeps * min(n // (end - first), MOST_EXTRA)):
                    return np.full(n, np.nan)
                earlier = error
        for s in range(first, end):
            step[s, 0], step[s, 1] = 0.0, 0.0
    return y


@compiled(error_model="numpy")
def _rest_of_totals(y: Floats, gone: Floats, step: Floats) -> tuple[float, float]:
    """(what is still to come per unit of chance still in the block, the relative error of adding that).

    As G ≥ 0, it lies between the least and the greatest ratio of the two increments. A state's ratio counts as far
    as there is a chance of still being in the block from there.
    """
    slowest = gone.argmin()
    staying = 1 - gone[slowest]
    if staying < 1e-10:  # 1 − gone is now mostly rounding, and the last increment is the better measure
        return 0.0, 100 * step[:, 1].max()
    rest, size, error = step[slowest, 0] / step[slowest, 1], NEGLIGIBLE, 0.0
    for s in range(len(y)):
        size = max(size, abs(y[s]))
        if gone[s] < 1 - 1e-14:
            mismatch = abs(step[s, 0] / step[s, 1] - rest) * (1 - gone[s])
            if not mismatch < np.inf:
                return 0.0, staying
            error = max(error, mismatch)
    error /= max(size, abs(rest) * staying)
    return (rest, error) if error < staying else (0.0, staying)


@compiled(error_model="numpy")
def _visits(
    indptr: Ints, indices: Ints, chances: Floats, exits: Floats, starts: Ints, b: Floats, most_sweeps: int
) -> Floats:
    """y = b + y J, by passing mass on. A probe from every state runs beside it, to show when a block has mixed."""
    n = len(b)
    y, waiting, step = np.zeros(n), np.zeros((n, 2)), np.zeros((n, 2))
    for s in range(n):
        waiting[s, 0] = b[s]
    for block in range(len(starts) - 2, -1, -1):
        first, end = starts[block], starts[block + 1]
        arrived = 0.0
        for s in range(first, end):
            arrived += waiting[s, 0]
            waiting[s, 1] = 1 + (s * 0.6180339887498949) % 1  # uneven, so that it is no multiple of b
        sweeps, earlier = 0, np.inf
        while arrived > 0:
            for _ in range(min(ROUND, end - first)):
                for s in range(end - 1, first - 1, -1):
                    mass, probe = waiting[s, 0], waiting[s, 1]
                    waiting[s, 0], waiting[s, 1], step[s, 0], step[s, 1] = 0.0, 0.0, mass, probe
                    y[s] += mass
                    for k in range(indptr[s], indptr[s + 1]):
                        t, chance = indices[k], chances[k]
                        waiting[t, 0], waiting[t, 1] = waiting[t, 0] + chance * mass, waiting[t, 1] + chance * probe
            if end - first == 1:
                break
            sweeps += ROUND
            repeats, error = _rest_of_visits(y[first:end], waiting[first:end], step[first:end], exits[first:end])
            if error <= TOLERANCE:
                for s in range(first, end):
                    y[s] += repeats * step[s, 0]
                    for k in range(indptr[s], indptr[s + 1]):
                        waiting[indices[k], 0] += chances[k] * repeats * step[s, 0]
                break
            if sweeps % TREND == 0:
                if _too_slow(error, earlier, sweeps, most_sweeps * min(n // (end - first), MOST_EXTRA)):
                    return np.full(n, np.nan)
                earlier = error
    return y


@compiled(error_model="numpy")
def _rest_of_visits(y: Floats, waiting: Floats, step: Floats, exits: Floats) -> tuple[float, float]:
    """(how many times the last increment is still to come, the largest relative error in any state of adding that)."""
    inside, leaving, probe_inside, total, probe_total = 0.0, 0.0, 0.0, 0.0, NEGLIGIBLE
    for s in range(len(y)):
        inside += waiting[s, 0]
        probe_inside += waiting[s, 1]
        leaving += step[s, 0] * exits[s]
        total += step[s, 0]
        probe_total += step[s, 1]
    # A probe that lingers where no mass has come marks a trap behind a barrier that underflows.
    lingering = min(probe_inside, 1.0)
    if inside == 0:
        return 0.0, lingering
    repeats, ratio = inside / leaving, total / probe_total
    if not repeats < np.inf:
        return 0.0, 1.0
    mismatch, share, local_error = 0.0, 0.0, 0.0
    for s in range(len(y)):
        difference = abs(step[s, 0] - ratio * step[s, 1])
        weight = (1 + repeats) / (y[s] + repeats * step[s, 0] + NEGLIGIBLE)
        mismatch += difference
        share = max(share, weight * step[s, 0])
        local_error = max(local_error, weight * min(difference, step[s, 0]))
    return repeats, max(local_error, mismatch / total * max(share, lingering))
