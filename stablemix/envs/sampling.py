"""Draw from the rows of a sparse matrix of probabilities: one at a time, many at once, or as counts."""

import numpy as np

from stablemix.arrays import Ints, Sparse, row_of_entries

MOST_CACHED_ENTRIES = 1_000_000
CELL = 2**34  # an alias cell in integer units: 2²⁸ cells still add up without overflow
CHUNK = 16_384  # draws whose temporaries fit in the processor's cache


class CachedRows(dict[int, tuple[list[float], list[int]]]):
    """Rows as Python lists, built on first use: `edges, columns = rows[i]`, then `columns[bisect(edges, uniform)]`."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix = matrix
        self.entries = 0

    def __missing__(self, row: int) -> tuple[list[float], list[int]]:
        if self.entries > MOST_CACHED_ENTRIES:
            self.clear()
            self.entries = 0
        first, end = self.matrix.indptr[row : row + 2].tolist()
        self.entries += end - first
        self[row] = self.matrix.data[first : end - 1].cumsum().tolist(), self.matrix.indices[first:end].tolist()
        return self[row]


class AliasSampler:
    """Walker's alias tables for all rows, so that a draw costs the same however long its row is.

    A row of w entries is cut into w equal cells, each shared by its own entry and at most one other.
    """

    def __init__(self, matrix: Sparse) -> None:
        self.first = matrix.indptr[:-1].astype(np.intp)
        self.width = np.diff(matrix.indptr).astype(float)
        rows = row_of_entries(matrix)
        kept, alias = _share_cells(_integer_masses(matrix))
        self.edge = np.arange(matrix.nnz) - self.first[rows] + kept / CELL
        self.columns = np.column_stack([matrix.indices, matrix.indices[alias]]).ravel()

    def draw(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """One column from each of `rows`, none of which may be empty."""
        drawn = np.empty(len(rows), dtype=np.int64)
        for begin in range(0, len(rows), CHUNK):
            chunk = rows[begin : begin + CHUNK]
            point = rng.random(len(chunk))
            point *= self.width.take(chunk)
            cell = point.astype(np.intp)
            cell += self.first.take(chunk)
            aliased = point >= self.edge.take(cell)
            cell += cell
            cell += aliased
            drawn[begin : begin + CHUNK] = self.columns.take(cell)
        return drawn


def _integer_masses(matrix: Sparse) -> Ints:
    """Each entry's mass, such that a row of w entries holds exactly w cells. Its largest entry takes the rounding."""
    widths = np.diff(matrix.indptr).astype(np.int64)
    first, widths = matrix.indptr[:-1][widths > 0], widths[widths > 0]
    mass = np.rint(matrix.data * np.repeat(widths * float(CELL), widths)).astype(np.int64)
    largest = np.flatnonzero(mass == np.repeat(np.maximum.reduceat(mass, first), widths))
    mass[largest[np.searchsorted(largest, first)]] += widths * CELL - np.add.reduceat(mass, first)
    return mass


def _share_cells(mass: Ints) -> tuple[Ints, Ints]:
    """How much of each cell its own entry keeps, and which entry has the rest.

    Heavy entries fill the light ones' cells in order, and one that gives too much is refilled by the next. Every row
    balances exactly, so one pair of running sums serves all rows at once.
    """
    light, heavy = np.flatnonzero(mass < CELL), np.flatnonzero(mass > CELL)
    lack = CELL - mass[light]
    needed, offered = np.cumsum(lack), np.cumsum(mass[heavy] - CELL)
    kept, alias = mass.copy(), np.arange(len(mass))
    alias[light] = heavy[np.searchsorted(offered, needed - lack, side="right")]
    kept[heavy] = CELL - (needed[np.searchsorted(needed, offered)] - offered)
    alias[heavy[:-1]] = heavy[1:]
    return kept, alias


class CohortSampler:
    """Moves counts of copies by one multinomial draw per state, at a cost that does not grow with the counts."""

    def __init__(self, chain: Sparse) -> None:
        widths = np.diff(chain.indptr)
        self.blocks = []  # the rows of each width, as dense arrays
        for width in np.unique(widths):
            states = np.flatnonzero(widths == width)
            entries = chain.indptr[states, None] + np.arange(width)
            self.blocks.append((states, chain.data[entries], chain.indices[entries]))

    def move(self, counts: Ints, rng: np.random.Generator) -> Ints:
        """The copies in each state one step later. `counts` is (cohorts, S)."""
        following = np.zeros_like(counts)
        cohorts = np.arange(len(counts))[:, None, None]
        for states, probabilities, columns in self.blocks:
            occupied = counts[:, states].any(axis=0)
            moved = rng.multinomial(counts[:, states[occupied]], probabilities[occupied])
            np.add.at(following, (cohorts, columns[occupied]), moved)
        return following
