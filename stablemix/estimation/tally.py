"""All that observed transitions say about a model, in one entry for each distinct (s, a, t)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse, group_sums, read_only

_COLUMNS = ("pair", "following", "count", "reward", "scatter")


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
    def of(cls, shape: tuple[int, int], pair: Any = (), following: Any = (), reward: Any = ()) -> Tally:
        """The tally of single steps."""
        return _merged(shape, pair, following, np.ones(len(pair)), reward, np.zeros(len(pair)))

    @classmethod
    def joined(cls, parts: list[Tally]) -> Tally:
        return _merged(parts[0].shape, *(np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS))

    def __getitem__(self, kept: Bools) -> Tally:
        return Tally(self.shape, *(getattr(self, name)[kept] for name in _COLUMNS))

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

    def per_pair(self, values: Any) -> Floats:
        return group_sums(self.pair, values, self.shape[0] * self.shape[1])

    def matrix(self, values: Any) -> Sparse:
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

    def to_facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMNS}

    @classmethod
    def from_facts(cls, shape: tuple[int, int], facts: dict[str, Any]) -> Tally:
        tally = _merged(shape, *(facts[name] for name in _COLUMNS))
        if (tally.count < 1).any() or not np.isfinite([tally.reward, tally.scatter]).all():
            raise ValueError("its counts are not valid")
        return tally


def _merged(shape: tuple[int, int], pair: Any, following: Any, count: Any, reward: Any, scatter: Any) -> Tally:
    """Join the entries of each transition. Means are taken around a member, so equal rewards stay exact."""
    pair, following, count = (np.asarray(column, dtype=np.int64) for column in (pair, following, count))
    reward = np.asarray(reward, dtype=float)
    keys = np.ravel_multi_index((pair, following), (shape[0] * shape[1], shape[0]))
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    total = group_sums(group, count)
    mean = reward[first] + group_sums(group, count * (reward - reward[first][group])) / total
    spread = group_sums(group, scatter + count * (reward - mean[group]) ** 2)
    return Tally(shape, pair[first], following[first], total.astype(np.int64), mean, spread)
