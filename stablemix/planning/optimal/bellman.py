"""A model with a reward, and its deterministic policies' gains and biases.

Rewards are measured from one that the policy earns, and each comparison has the rounding error of its own terms.
So neither an offset nor a ruinous penalty elsewhere blurs a difference.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse
from stablemix.chains.long_run import OVERFLOW, LongRun, Method
from stablemix.chains.sizes import MEDIUM
from stablemix.chains.structure import Blocks, blocks
from stablemix.mdp import MDP

TOLERANCE = 1e-11  # relative to the numbers that are compared
ROUNDING = 1e-13  # of a linear solve, relative to its solution
ASTRONOMICAL = 1e18  # steps: only a long climb against a drift takes so many


class Evaluated:
    """A deterministic policy's gains and bias. The gains are counted from `origin`, one of its own rewards."""

    def __init__(self, actions: Ints, long_run: LongRun, reward: Floats) -> None:
        self.actions, self.long_run, self.blocks = actions, long_run, long_run.blocks
        self.heaviest = self.blocks.heaviest(long_run.class_laws)
        self.origin = reward[self.heaviest[np.abs(reward[self.heaviest]).argmin()]]
        self.reward = reward - self.origin
        self.gains = long_run.averages(self.reward)
        # The size of the terms that make up each gain.
        self.scale = self.gains if self.reward.min() >= 0 else long_run.averages(np.abs(self.reward))

    @cached_property
    def bias(self) -> Floats:
        return self.bias_of(self.reward - self.gains)

    def bias_of(self, surplus: Floats) -> Floats:
        """Where there are several classes, it must average 0 in each for them to be compared."""
        bias = _bounded(self.long_run.bias(surplus))
        if self.blocks.n_classes > 1:
            bias = _bounded(bias - self.long_run.averages(bias))
        return bias

    @cached_property
    def trapped(self) -> Bools:
        """Where the way to the recurrent states' bulk is so long that the bias overflows."""
        return np.abs(self.bias) >= OVERFLOW

    @cached_property
    def favoured(self) -> Bools:
        """Where the policy earns more than its gain for an astronomical time."""
        return self.bias > ASTRONOMICAL * np.abs(self.reward).max()

    @cached_property
    def stranded(self) -> Bools:
        """Where it earns less for such a time."""
        return self.bias < -ASTRONOMICAL * np.abs(self.reward).max()

    @cached_property
    def gain_noise(self) -> Floats:
        """A tiny gain is only as accurate as the ordinary ones that were solved for with it."""
        by_class = np.sort(self.scale[self.heaviest])
        by_class = by_class[by_class > 0]
        ordinary = by_class[(len(by_class) - 1) // 2] if len(by_class) else 0.0
        return 10 * max(ROUNDING, self.long_run.error) * (self.scale + ordinary)

    @property
    def has_one_gain(self) -> bool:
        return bool((self.gains - 10 * self.gain_noise).max() <= (self.gains + 10 * self.gain_noise).min())

    def gains_over(self, other: "Evaluated", noise: Floats | None = None) -> Floats:
        """How far each gain is above the other policy's, and 0 where `noise`, or else rounding, can explain it."""
        excess = (self.origin - other.origin) + (self.gains - other.gains)
        if noise is None:
            noise = 10 * (self.gain_noise + other.gain_noise)
        return np.where(np.abs(excess) > noise, excess, 0)


def _bounded(bias: Floats) -> Floats:
    return np.nan_to_num(bias, nan=-OVERFLOW).clip(-OVERFLOW, OVERFLOW)


class Bellman:
    """A model with a reward, which is −inf where an action is unavailable."""

    def __init__(self, mdp: MDP, reward: Floats) -> None:
        self.mdp, self.reward = mdp, np.where(mdp.mask, reward, -np.inf)
        self.first_pairs = np.arange(mdp.n_states) * mdp.n_actions

    def chosen(self, table: Floats, actions: Ints) -> Floats:
        return table.ravel()[self.first_pairs + actions]

    def matrix(self, actions: Ints) -> Sparse:
        return self.mdp.P[self.first_pairs + actions]

    def long_run(self, actions: Ints, like: Method | None = None) -> LongRun:
        matrix = self.matrix(actions)
        return LongRun(matrix, blocks(matrix), like)

    def evaluated(self, actions: Ints, long_run: LongRun | None = None) -> Evaluated:
        return Evaluated(actions, long_run or self.long_run(actions), self.chosen(self.reward, actions))

    @cached_property
    def blocks(self) -> Blocks:
        """Those of the graph of all actions. No policy has fewer recurrent classes."""
        return blocks(self.mdp.graph)

    @cached_property
    def is_mostly_transient(self) -> bool:
        """Whether a large model leaves most states for good under every policy. Those are solved block by block."""
        n = self.mdp.n_states
        return n > MEDIUM and int(self.blocks.recurrent.sum()) < n / 2

    @cached_property
    def chances(self) -> Sparse:
        """P with a column of its own for each entry."""
        P = self.mdp.P
        return sp.csr_array((P.data, np.arange(P.nnz, dtype=P.indptr.dtype), P.indptr), shape=(P.shape[0], P.nnz))

    @cached_property
    def state_of_entry(self) -> Ints:
        return np.repeat(np.arange(self.mdp.n_states), np.diff(self.mdp.P.indptr[:: self.mdp.n_actions]))

    @cached_property
    def next_of_entry(self) -> Ints:
        return self.mdp.P.indices.astype(np.intp)  # NumPy would convert them at every use

    @cached_property
    def moving(self) -> Floats:
        return self.expected(np.where(self.mdp.P.indices == self.state_of_entry, 0.0, 1.0))

    def differences(self, per_state: Floats) -> Floats:
        return per_state[self.next_of_entry] - per_state[self.state_of_entry]

    def expected(self, per_entry: Floats) -> Floats:
        return (self.chances @ per_entry).reshape(self.reward.shape)
