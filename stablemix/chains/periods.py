"""Periods, and the cyclic classes that a periodic chain visits in turn."""

from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse, row_of_entries
from stablemix.chains.structure import Blocks, hops_from

DRAINING_STEPS = 1000  # spent waiting for the transient states to empty


class Cycles(NamedTuple):
    """`period` is the longest among the recurrent classes. `label` numbers the cyclic classes, and is -1 elsewhere."""

    period: int
    label: Ints


def cycles(graph: Sparse, found: Blocks) -> Cycles:
    """A class's period is the gcd of level(s) + 1 − level(t) over its edges s → t, with breadth-first levels."""
    recurrent, rows = found.recurrent, row_of_entries(graph)
    level = np.where(recurrent, hops_from(graph, found.heaviest(np.zeros(graph.shape[0]))), 0).astype(int)
    sources, targets = rows[recurrent[rows]], graph.indices[recurrent[rows]]
    period = np.zeros(len(found.closed), dtype=int)
    np.gcd.at(period, found.of_state[sources], level[sources] + 1 - level[targets])
    first = np.cumsum(period) - period
    label = np.where(recurrent, first[found.of_state] + level % np.maximum(period[found.of_state], 1), -1)
    return Cycles(int(period.max()), label)


def lasting_distance(forward: Sparse, found: Cycles, deviation: Floats) -> float:
    """A lower bound on the total variation that a deviation from the steady state has at every step.

    Mass in a cyclic class only moves on to the next. So what the classes lack or have to spare stays for ever, but for
    what the transient states have yet to deliver.
    """
    recurrent = found.label >= 0
    for _ in range(DRAINING_STEPS):
        if deviation[~recurrent].sum() < 1e-13:
            break
        deviation = forward @ deviation
    surplus = np.bincount(found.label[recurrent], deviation[recurrent])
    return float(np.maximum(surplus, 0).sum())
