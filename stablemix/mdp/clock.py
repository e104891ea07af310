"""A clock in the state: every step, under every action, moves the hour on by one."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csgraph

from stablemix.arrays import Ints, Sparse, row_of_entries, with_data
from stablemix.errors import ModelError


def phases(graph: Sparse, period: int, name_state: Callable[[int], str]) -> Ints:
    """Each state's hour, such that hour(t) = hour(s) + 1 mod `period` on every edge s → t. The first state has 0."""
    level = _levels(graph)
    sources, targets = row_of_entries(graph), graph.indices
    slips = level[sources] + 1 - level[targets]
    wrong = np.flatnonzero(slips % period)
    if len(wrong):
        longest = int(np.gcd.reduce(slips))
        way_on = f"Pass period={longest}." if longest > 1 else "It has no clock at all, so leave period out."
        raise ModelError(
            f"period={period} needs every step to move the hour on by one, but the step from "
            f"{name_state(sources[wrong[0]])} to {name_state(targets[wrong[0]])} does not fit the model's other "
            f"steps. {way_on}"
        )
    return level % period


def _levels(graph: Sparse) -> Ints:
    """The steps forwards less the steps backwards on a path to each state, from the first one that is linked to it."""
    edges = with_data(graph, np.ones(graph.nnz))
    _, part = csgraph.connected_components(edges, directed=False)
    _, firsts = np.unique(part, return_index=True)
    _, parent, _ = csgraph.dijkstra(edges, directed=False, indices=firsts, return_predecessors=True, min_only=True)
    states = np.arange(len(parent))
    parent[firsts] = firsts
    level = np.where(edges[parent, states] > 0, 1, -1)
    level[firsts] = 0
    while (parent != parent[parent]).any():  # each round doubles the length of path that is summed
        level, parent = level + level[parent], parent[parent]
    return level
