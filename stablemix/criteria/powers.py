"""Powers of a sparse matrix S applied to a few vectors, with gradients with respect to S's entries.

A walk takes the vectors one stride at a time, and remembers them. Going back through the strides with the gradient
of any function of those vectors then gives that function's gradient in S, at about twice the cost of the way there.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import splu

from stablemix.arrays import Floats, Ints, Sparse, read_only, summing, with_data
from stablemix.chains import Chain
from stablemix.chains.linear import NO_EXCHANGES, Pattern
from stablemix.chains.sizes import SMALL
from stablemix.chains.structure import Rows, unsigned

Reals: TypeAlias = NDArray[np.floating]
T = TypeVar("T")
F = TypeVar("F", bound=np.floating)

THREAD_WORTH = 2e6  # products: about a millisecond
SINGLE_POWER = 256  # rounding errors add up with the power, and by here reach 1e-5 of its norm
STEP_COST = 20  # of one entry in one step with 16 vectors, in the multiplications of a dense product
MOST_STORED = 4e7  # states × steps in one walk: up to 1.3 GB
# A stride is replaced by one solve when it is this long, and stepping through the walk would take this many products.
LONG_STRIDE, COSTLY_WALK = 24, 4e6
COSTLY_RINGING_WALK = 2e7  # a resolvent cannot see a mode that rings, so there it is the last resort
RESOLVENT_SOLVES = 32  # in a whole walk: its length is then random to within a fifth


class Layout(Pattern):
    """A pattern that also knows its transpose, and each state's hour if there is a clock.

    `slowest` is the chain that the others improve on, which is that of π*.
    """

    def __init__(self, graph: Sparse, phase: Ints, slowest: Chain | None = None) -> None:
        super().__init__(graph)
        self.phase, self.period, self._slowest = phase, int(phase.max()) + 1, slowest

    @property
    def rings(self) -> bool:
        return self._slowest is not None and self._slowest.mode.rings

    @cached_property
    def hours(self) -> Floats:
        """Orthonormal columns, each constant on one hour's states and 0 elsewhere."""
        return np.eye(self.period)[self.phase] / np.sqrt(np.bincount(self.phase))

    def by_phase(self, vectors: NDArray[F]) -> NDArray[F]:
        """The period times each column's sum over each state's hour. With no clock, that is the column's sum."""
        if self.period == 1:
            return vectors.sum(axis=0, keepdims=True)
        return (self.period * summing(self.phase, self.period) @ vectors)[self.phase]

    @cached_property
    def transposed(self) -> Sparse:
        """Its entries are the places of the pattern's own."""
        return with_data(self.graph, np.arange(self.graph.nnz)).T.tocsr()

    def compiled(self, entries: Floats) -> tuple[Rows, Rows]:
        """The matrix and its transpose, in single precision."""
        single: Floats = entries.astype(np.float32)
        mirrored = single[self.transposed.data]
        return unsigned(self.graph)._replace(data=single), unsigned(self.transposed)._replace(data=mirrored)

    def untransposed(self, values: Reals) -> Floats:
        """Values on the transpose's entries, in the order of the pattern's own."""
        ordered = np.empty(len(values))
        ordered[self.transposed.data] = values
        return ordered

    def dense(self, entries: Floats) -> Floats:
        matrix = np.zeros((self.n, self.n))
        matrix[self.rows, self.columns] = entries
        return matrix


class Power(NamedTuple):
    """The power is exp(log_size) · unit. `backward` maps ∂f/∂unit, at a fixed size, to ∂f/∂matrix."""

    unit: Reals
    log_size: float
    backward: Callable[[Reals], Floats]


def squared(matrix: Floats, steps: int) -> Power:
    """A dense matrix's power by binary powering, rescaled as it goes so that nothing underflows.

    Single precision is twice as quick, and serves for low powers and for every gradient.
    """
    power, base_size = _rescaled_matrix(matrix.astype(np.float32 if steps <= SINGLE_POWER else float))
    base, log_size, tape = power, math.log(base_size), []
    for bit in f"{steps:b}"[1:]:
        for by_base in (False, True) if bit == "1" else (False,):
            product, size = _rescaled_matrix(power @ (base if by_base else power))
            tape.append((power, by_base, size))
            power, log_size = product, log_size + (math.log(base_size) if by_base else log_size) + math.log(size)

    def backward(gradient: Reals) -> Floats:
        to_base, gradient = np.zeros(1, np.float32), gradient.astype(np.float32)
        for power, by_base, size in reversed(tape):
            before = power.astype(np.float32, copy=False).T
            if by_base:
                to_base, gradient = to_base + before @ gradient / size, gradient @ base.T.astype(np.float32) / size
            else:
                gradient = (gradient @ before + before @ gradient) / size
        return (gradient + to_base).astype(float) / base_size

    return Power(power, log_size, backward)


def _rescaled_matrix(matrix: NDArray[F]) -> tuple[NDArray[F], float]:
    matrix, size = rescaled(matrix)
    matrix += 1e-18  # keeps products clear of the subnormal numbers that processors are slow at
    return matrix, size


def rescaled(values: NDArray[F]) -> tuple[NDArray[F], float]:
    """The values, scaled in place to a Frobenius norm of 1, and the norm that they had."""
    size = max(math.sqrt(np.vdot(values, values)), 1e-30)
    values *= 1 / size
    return values, size


@lru_cache(maxsize=2)
def probes(n: int, count: int, seed: int) -> Reals:
    """Random vectors Z with E‖B Z‖² = ‖B‖², in the Frobenius norm.

    A descent learns to hide modes from the probes that it is given, so each stage should have its own.
    """
    return read_only((np.random.default_rng(seed).standard_normal((n, count)) / np.sqrt(count)).astype(np.float32))


class Walk(ABC):
    """v ↦ (Sᵀ)^stride v, as laws evolve; or with `of_laws` false v ↦ S^stride v, as expectations do."""

    def __init__(self, layout: Layout, entries: Floats, stride: int, of_laws: bool = True) -> None:
        self.layout, self.entries, self.stride, self.of_laws = layout, entries, stride, of_laws
        self._tape: list[Reals] = []

    def forget(self) -> None:
        """Free the memory of the strides so far, if there will be no way back."""
        self._tape.clear()

    @abstractmethod
    def advance(self, vectors: Reals) -> Reals:
        """The vectors one stride later."""

    @abstractmethod
    def retreat(self, adjoint: Reals) -> Reals:
        """From ∂f/∂(the last stride's result) to ∂f/∂(its vectors). That stride is then forgotten."""

    @abstractmethod
    def gradient(self) -> Floats:
        """∂f/∂entries, once every stride has been gone back through."""


class DenseWalk(Walk):
    """A stride is one product with a dense power, so its length costs next to nothing."""

    @cached_property
    def _power(self) -> tuple[Power, Reals, list[tuple[Reals, Reals]]]:
        matrix = self.layout.dense(self.entries)
        power = squared(matrix.T if self.of_laws else matrix, self.stride)
        whole = power.unit * np.exp(power.log_size)
        return power, np.where(np.abs(whole) > 1e-15, whole, 0).astype(np.float32), []

    def advance(self, vectors: Reals) -> Reals:
        self._tape.append(vectors)
        return self._power[1] @ vectors

    def retreat(self, adjoint: Reals) -> Reals:
        _, matrix, pairs = self._power
        pairs.append((adjoint, self._tape.pop()))
        return matrix.T @ adjoint

    def gradient(self) -> Floats:
        power, _, pairs = self._power
        adjoints, vectors = (np.concatenate(side, axis=1) for side in zip(*pairs, strict=True))
        full = power.backward((adjoints @ vectors.T).astype(float) * np.exp(power.log_size))
        return (full.T if self.of_laws else full)[self.layout.rows, self.layout.columns]


class SteppedWalk(Walk):
    """Step by step, in single precision, with compiled kernels."""

    def __init__(self, layout: Layout, entries: Floats, stride: int, of_laws: bool = True) -> None:
        super().__init__(layout, entries, stride, of_laws)
        matrix, transposed = layout.compiled(entries)
        self._there, self._back = (transposed, matrix) if of_laws else (matrix, transposed)
        self._sums = np.zeros(len(entries), dtype=np.float32)

    def advance(self, vectors: Reals) -> Reals:
        from stablemix.chains import lanes

        history = lanes.history_from(vectors, self.stride + 1, np.float32)
        lanes.advance(self._there, history, self.stride)
        self._tape.append(history)
        return history[-1, :, : vectors.shape[1]]

    def retreat(self, adjoint: Reals) -> Reals:
        from stablemix.chains import lanes

        return lanes.retreat(self._back, adjoint, self._tape.pop(), self._sums)

    def gradient(self) -> Floats:
        return self._sums.astype(float) if self.of_laws else self.layout.untransposed(self._sums)


class ResolventWalk(Walk):
    """The chain watched at random times: h steps on average are one solve with I + h (I − S).

    The cost does not grow with the stride. Slow modes that do not ring keep their order, and nearly their rates.
    """

    def __init__(self, layout: Layout, entries: Floats, stride: int, of_laws: bool = True, solves: int = 1) -> None:
        super().__init__(layout, entries, stride, of_laws)
        self._solves, self._mean = solves, stride / solves
        system = (1 + self._mean) * sp.eye_array(layout.n, format="csr") - self._mean * with_data(layout.graph, entries)
        self._factors = splu(system.T, permc_spec="MMD_AT_PLUS_A", **NO_EXCHANGES)
        self._sums = np.zeros(len(entries))

    def advance(self, vectors: Reals) -> Reals:
        for _ in range(self._solves):
            vectors = self._factors.solve(vectors.astype(float), "N" if self.of_laws else "T") + 1e-100
            self._tape.append(vectors)
        return vectors.astype(np.float32)

    def retreat(self, adjoint: Reals) -> Reals:
        for _ in range(self._solves):
            adjoint, vectors = (
                self._factors.solve(adjoint.astype(float), "T" if self.of_laws else "N"),
                self._tape.pop(),
            )
            lefts, rights = (vectors, adjoint) if self.of_laws else (adjoint, vectors)
            for left, right in zip(lefts.T, rights.T, strict=True):
                self._sums += left[self.layout.rows] * right[self.layout.columns]
        return adjoint.astype(np.float32)

    def gradient(self) -> Floats:
        return self._mean * self._sums


def is_dense(layout: Layout, steps: int = 1) -> bool:
    """Whether dense products are the quicker: on a small or well filled pattern, or where squaring outruns stepping."""
    n, entries = layout.n, layout.graph.nnz
    return n <= SMALL or entries > n**2 / 10 or n**3 * math.log2(4 * steps) < STEP_COST * steps * (entries + 2 * n)


def is_resolvent(layout: Layout, steps: int) -> bool:
    work = steps * layout.graph.nnz
    if steps < LONG_STRIDE * RESOLVENT_SOLVES or work <= COSTLY_WALK or layout.iterative or is_dense(layout, steps):
        return False
    return work > COSTLY_RINGING_WALK or not layout.rings


def longest(layout: Layout) -> int:
    """The most steps that one walk can afford."""
    if is_dense(layout) or not layout.iterative:
        return 2**40
    return max(16, int(MOST_STORED / layout.n))


def walk(layout: Layout, entries: Floats, stride: int, strides: int, of_laws: bool = True) -> Walk:
    """The cheapest kind of walk for so many strides."""
    if is_dense(layout, 4 * stride * strides):  # these walks are wide, and stepping keeps every step
        return DenseWalk(layout, entries, stride, of_laws)
    if is_resolvent(layout, stride * strides):
        return ResolventWalk(layout, entries, stride, of_laws, max(1, RESOLVENT_SOLVES // strides))
    return SteppedWalk(layout, entries, stride, of_laws)


def side_by_side(first: Callable[[], T], second: Callable[[], T], products: int) -> tuple[T, T]:
    """Two results that share nothing, on two cores if each takes enough products to pay for a thread."""
    if products >= THREAD_WORTH:
        from stablemix.chains.lanes import THREADS

        if THREADS > 1:
            with ThreadPoolExecutor(1) as pool:
                other = pool.submit(copy_context().run, second)
                return first(), other.result()
    return first(), second()
