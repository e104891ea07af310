"""A valid transition matrix, with each figure computed on first use."""

import math
from functools import cached_property

import numpy as np

from stablemix.arrays import Floats, Sparse
from stablemix.chains import mixing, structure
from stablemix.chains.iteration import settled_average
from stablemix.chains.long_run import LongRun
from stablemix.chains.spectrum import Mode, second_singular_value, slowest_mode
from stablemix.errors import ModelError
from stablemix.threads import one_blas_thread

SMALLEST_EPSILON = 1e-10


class Chain:
    """`initial` matters only where there are several recurrent classes: it weighs them."""

    def __init__(self, matrix: Sparse, initial: Floats | None = None) -> None:
        self.matrix, self.n = matrix, matrix.shape[0]
        self.initial = np.full(self.n, 1 / self.n) if initial is None else initial
        self._worst: dict[float, mixing.Mixing] = {}

    @cached_property
    def blocks(self) -> structure.Blocks:
        return structure.blocks(self.matrix)

    @property
    def irreducible(self) -> bool:
        return len(self.blocks.closed) == 1

    @cached_property
    def converges(self) -> bool:
        """Whether every start tends to one law: there is one recurrent class, and it is aperiodic."""
        return self.blocks.n_classes == 1 and not structure.any_periodic(self.matrix, self.blocks)

    @cached_property
    def long_run(self) -> LongRun:
        return LongRun(self.matrix, self.blocks)

    @cached_property
    def stationary(self) -> Floats:
        return self.long_run.limit(self.initial)

    def limit(self, start: Floats | None) -> Floats:
        """The long-run law from a start. It is `stationary`, unless there are several recurrent classes."""
        return self.stationary if start is None or self.blocks.n_classes == 1 else self.long_run.limit(start)

    def averages(self, reward: Floats) -> Floats:
        """The long-run average of a reward per state, from each start."""
        average = settled_average(self.matrix, reward) if self.n > 2000 else None
        return self.long_run.averages(reward) if average is None else np.full(self.n, average)

    @cached_property
    def forward(self) -> Sparse:
        return self.matrix.T.tocsr()

    @cached_property
    def mode(self) -> Mode:
        """The slowest mode: its modulus is the SLEM."""
        if not self.converges:
            return Mode(1 + 0j, 0.0)
        with one_blas_thread():
            found = slowest_mode(self.matrix, self.blocks, self.long_run if self.irreducible else None)
        return found._replace(error=min(found.error, max(found.value, 1 - found.value)))

    @cached_property
    def bound(self) -> float:
        """σ₂ ≥ SLEM, with TVₜ(s) ≤ σ₂ᵗ / (2√η(s)). It needs η > 0, and is 1 otherwise."""
        if not (self.irreducible and self.converges):
            return 1.0
        return second_singular_value(self.matrix, self.long_run.log_masses)

    def tv_curve(self, steps: int, start: Floats | None = None) -> Floats:
        if not isinstance(steps, int | np.integer) or steps < 0:
            raise ModelError(f"steps must be a whole number, 0 or more, not {steps!r}.")
        return mixing.curve(self.forward, self.limit(start), int(steps), start)

    def mixing_time(self, epsilon: float = 0.25, start: Floats | None = None, exact: bool = False) -> int | float:
        if not SMALLEST_EPSILON <= epsilon < 1:
            raise ModelError(f"epsilon must be at least {SMALLEST_EPSILON:g} and below 1, not {epsilon!r}.")
        if start is None and not self.converges and epsilon < 0.5:
            return math.inf  # two starts stay disjoint for ever, so one of them is at least 1/2 away
        if start is None:
            steps = self.worst(epsilon, exact).steps
        else:
            steps = mixing.time_from(self.forward, self.limit(start), start, epsilon)
        return math.inf if isinstance(steps, mixing.AtLeast) and steps > 2**60 and not self.converges else steps

    def slower_than(self, other: "Chain") -> bool:
        """Whether this chain's mixing time is the longer one: exactly on small chains, and else by likely starts."""
        return self._quick_mixing_time > other._quick_mixing_time

    @cached_property
    def _quick_mixing_time(self) -> int | float:
        if not self.converges:
            return math.inf
        return mixing.worst_time(self.forward, self.stationary, 0.25, mixing.WORK / 10).steps

    def worst(self, epsilon: float = 0.25, exact: bool = False) -> mixing.Mixing:
        if epsilon not in self._worst or (exact and isinstance(self._worst[epsilon].steps, mixing.AtLeast)):
            work = math.inf if exact else mixing.WORK
            self._worst[epsilon] = mixing.worst_time(self.forward, self.stationary, epsilon, work)
        return self._worst[epsilon]
