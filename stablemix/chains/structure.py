"""What a chain's graph decides by itself: classes, periods, and orders that keep elimination sparse."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from stablemix.arrays import Bools, Floats, Ints, Sparse, row_of_entries, with_data


class Blocks(NamedTuple):
    """The strongly connected blocks. The closed ones are the recurrent classes."""

    of_state: Ints
    closed: Bools

    @property
    def recurrent(self) -> Bools:
        return self.closed[self.of_state]

    @property
    def n_classes(self) -> int:
        return int(self.closed.sum())

    def members(self, block: int | np.integer) -> Ints:
        return np.flatnonzero(self.of_state == block)

    def heaviest(self, weight: Floats) -> Ints:
        """The state with the most weight in each recurrent class, in the order of the blocks."""
        if self.n_classes == 1:
            return np.argmax(np.where(self.recurrent, weight, -np.inf), keepdims=True)
        states = np.flatnonzero(self.recurrent)
        by_block = states[np.lexsort((weight[states], self.of_state[states]))]
        ends = np.cumsum(np.bincount(self.of_state[states], minlength=len(self.closed)))
        return by_block[ends[self.closed] - 1]


def blocks(graph: Sparse) -> Blocks:
    """The strongly connected blocks of the graph that has an edge for each stored entry."""
    count, label = csgraph.connected_components(graph, connection="strong")
    closed = np.ones(count, dtype=bool)
    if count > 1:
        source = np.repeat(label, np.diff(graph.indptr))
        closed[source[source != label[graph.indices]]] = False
    return Blocks(label, closed)


def hops_from(graph: Sparse, sources: Ints) -> Floats:
    """The fewest steps from any source to each state, infinite where there is no path."""
    return csgraph.dijkstra(graph, indices=sources, unweighted=True, min_only=True)


class Rows(NamedTuple):
    """CSR arrays for a compiled kernel. Unsigned indices spare it a test for negative ones at every access."""

    starts: Ints
    columns: Ints
    data: Floats


def unsigned(matrix: Sparse) -> Rows:
    starts, columns = (np.asarray(part, dtype=np.int32).view(np.uint32) for part in (matrix.indptr, matrix.indices))
    return Rows(starts, columns, matrix.data)


def without_diagonal(matrix: Sparse) -> Sparse:
    moves = with_data(matrix, np.where(row_of_entries(matrix) == matrix.indices, 0, matrix.data)).copy()
    moves.eliminate_zeros()
    return moves


def band_positions(graph: Sparse) -> Ints:
    """Each state's place in an order that keeps edges short (reverse Cuthill-McKee), with hubs last."""
    n = graph.shape[0]
    rows, columns = row_of_entries(graph), graph.indices
    degree = np.diff(graph.indptr) + np.bincount(columns, minlength=n)
    hub = degree > max(30, 10 * degree.mean())
    if hub.any():
        kept = ~(hub[rows] | hub[columns])
        graph = sp.csr_array((np.ones(kept.sum()), (rows[kept], columns[kept])), shape=graph.shape)
    order = csgraph.reverse_cuthill_mckee(with_data(graph, np.ones(graph.nnz)), symmetric_mode=False)
    position = np.empty(n, dtype=np.int64)
    position[np.concatenate([order[~hub[order]], np.flatnonzero(hub)])] = np.arange(n)
    return position


def front_widths(graph: Sparse, position: Ints) -> Floats:
    """How many later states are in play while each state is eliminated, in the given order."""
    n = len(position)
    rows, columns = position[row_of_entries(graph)], position[graph.indices]
    first_needed = np.arange(n)
    np.minimum.at(first_needed, np.maximum(rows, columns), np.minimum(rows, columns))
    return np.cumsum(np.bincount(first_needed, minlength=n) - 1.0)
