"""All that observed transitions say about a model, in one entry for each distinct (s, a, t), and its usable part."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from stablemix.arrays import Bools, Floats, Ints, Sparse, group_sums, read_only
from stablemix.chains.structure import blocks, hops_from
from stablemix.errors import ModelError

COLUMNS = ("pair", "following", "count", "reward", "scatter")


@dataclass(frozen=True, eq=False)
class Tally:
    """Entry i: the pair s*A + a led to `following` `count` times, with this mean `reward`.

    `scatter` is the sum of those rewards' squared deviations from their mean. Entries are sorted by pair.
    """

    shape: tuple[int, int]
    pair: Ints
    following: Ints
    count: Ints
    reward: Floats
    scatter: Floats

    @classmethod
    def of(
        cls, shape: tuple[int, int], pair: ArrayLike = (), following: ArrayLike = (), reward: ArrayLike = ()
    ) -> Tally:
        """The tally of single steps."""
        return merged(shape, pair, following, np.ones(np.shape(pair)), reward, np.zeros(np.shape(pair)))

    @classmethod
    def joined(cls, parts: list[Tally]) -> Tally:
        return merged(parts[0].shape, *(np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS))

    def __getitem__(self, kept: Bools) -> Tally:
        return Tally(self.shape, *(getattr(self, name)[kept] for name in COLUMNS))

    @property
    def total(self) -> int:
        return int(self.count.sum())

    @cached_property
    def state(self) -> Ints:
        return self.pair // self.shape[1]

    @cached_property
    def tries(self) -> Ints:
        """(S, A): how often each pair was tried."""
        return read_only(self.per_pair(self.count).astype(np.int64).reshape(self.shape))

    @cached_property
    def frequency(self) -> Floats:
        """Each entry's share of its pair's tries."""
        return self.count / self.tries.ravel()[self.pair]

    def per_pair(self, values: ArrayLike) -> Floats:
        return group_sums(self.pair, values, self.shape[0] * self.shape[1])

    def matrix(self, values: ArrayLike) -> Sparse:
        """(S*A, S), with one value for each entry."""
        return sp.csr_array((values, (self.pair, self.following)), shape=(self.shape[0] * self.shape[1], self.shape[0]))

    def graph(self) -> Sparse:
        """(S, S): how often each state led to each other, under any action."""
        return sp.csr_array((self.count.astype(float), (self.state, self.following)), shape=(self.shape[0],) * 2)

    def among(self, states: Ints) -> Tally:
        """The same entries, numbered by their place in `states`, which is sorted and holds all that occur."""
        pair = np.searchsorted(states, self.state) * self.shape[1] + self.pair % self.shape[1]
        following = np.searchsorted(states, self.following)
        return Tally((len(states), self.shape[1]), pair, following, self.count, self.reward, self.scatter)


def merged(shape: tuple[int, int], *columns: ArrayLike) -> Tally:
    """Join the `COLUMNS` by transition. Means are taken around a member, so equal rewards stay exact."""
    pair, following, count = (np.asarray(column, dtype=np.int64) for column in columns[:3])
    reward, scatter = (np.asarray(column, dtype=float) for column in columns[3:])
    keys = np.ravel_multi_index((pair, following), (shape[0] * shape[1], shape[0]))
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    total = group_sums(group, count)
    mean = reward[first] + group_sums(group, count * (reward - reward[first][group])) / total
    spread = group_sums(group, scatter + count * (reward - mean[group]) ** 2)
    return Tally(shape, pair[first], following[first], total.astype(np.int64), mean, spread)


def supported_part(tally: Tally, min_count: int) -> Tally:
    """The entries of pairs with `min_count` tries, among the states that can get back to the best observed class.

    A step into a state where the data merely stops is dropped. A pair that was seen to end in a trap, a set of
    states that was never left again, is dropped whole if its state has an action that was not.
    """
    kept = tally[tally.tries.ravel()[tally.pair] >= min_count]
    while True:
        returning, trapped = _returning_and_trapped(kept, min_count)
        if returning[kept.state].all() and returning[kept.following].all():
            return kept
        risky = kept.per_pair(trapped[kept.following]).reshape(kept.shape) > 0
        safe = (kept.per_pair(returning[kept.following]).reshape(kept.shape) > 0) & ~risky
        avoidable = risky & safe.any(axis=1, keepdims=True)
        kept = kept[returning[kept.following] & ~avoidable.ravel()[kept.pair]]


def _returning_and_trapped(tally: Tally, min_count: int) -> tuple[Bools, Bools]:
    """The states that can reach the communicating class with the most steps, and the others that reach a cycle."""
    graph = tally.graph()
    block = blocks(graph).of_state
    inside = group_sums(block[tally.state], tally.count * (block[tally.state] == block[tally.following]), len(block))
    if not inside.any():
        among = f" by pairs that were tried {min_count} times" if min_count > 1 else ""
        raise ModelError(
            f"No state is ever returned to{among}, so the data says nothing of the long run. Collect more steps, "
            "use coarser states, or mark the steps that end an episode as terminated."
        )
    backward = graph.T.tocsr()
    returning = np.isfinite(hops_from(backward, np.flatnonzero(block == inside.argmax())))
    return returning, np.isfinite(hops_from(backward, np.flatnonzero(inside[block]))) & ~returning
