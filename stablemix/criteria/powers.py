"""High powers of B = S − a bᵀ, and their gradients with respect to the entries of the sparse matrix S.

Small matrices are squared repeatedly. Large ones are applied step by step to a few vectors.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stablemix.arrays import Floats, read_only, with_data
from stablemix.chains.linear import Pattern
from stablemix.chains.radius import Deflated

PROBES = 4
STEPS_AT_ONCE = 32
MOST_WORK = 2e8  # entries × steps in one evaluation
MOST_STORED = 4e7  # states × steps

Backward: TypeAlias = Callable[[Floats], Floats]


class Entries(NamedTuple):
    """B = S − a bᵀ, with S given by its entries on a pattern."""

    entries: Floats
    a: Floats
    b: Floats


class Power(NamedTuple):
    """The result is exp(log_size) · unit. `backward` maps ∂f/∂unit, at a fixed size, to ∂f/∂entries."""

    unit: Floats
    log_size: float
    backward: Backward

    @property
    def size(self) -> float:
        return float(np.exp(self.log_size))


def squaring_pays(pattern: Pattern, steps: int, vectors: int = PROBES) -> bool:
    """A comparison of rough costs in nanoseconds. Squaring is exact, so it gets the benefit of the doubt."""
    squaring = np.log2(steps + 1) * pattern.n**3 * 0.15
    stepping = steps * (pattern.graph.nnz * (3 + vectors / 2) + 30_000)
    return bool(pattern.n <= 150 or (squaring < 2 * stepping and pattern.n <= 1500))


def longest(pattern: Pattern) -> int:
    """The highest power that one evaluation can afford."""
    if pattern.n <= 1500 and squaring_pays(pattern, 4096):
        return 2**40
    return int(np.clip(min(MOST_WORK / pattern.graph.nnz, MOST_STORED / pattern.n), 16, 8192))


@lru_cache(maxsize=2)
def probes(n: int, seed: int) -> Floats:
    """Random vectors Z with E‖B Z‖² = ‖B‖², in the Frobenius norm.

    A descent learns to hide modes from the probes that it is given, so each stage should have its own.
    """
    return read_only(np.random.default_rng(seed).standard_normal((n, PROBES)) / np.sqrt(PROBES))


def dense(pattern: Pattern, matrix: Entries) -> Floats:
    full = np.multiply.outer(-matrix.a, matrix.b)
    full[pattern.rows, pattern.columns] += matrix.entries
    return full


def squared(pattern: Pattern, matrix: Entries, steps: int) -> Power:
    """Bᵏ by binary powering, rescaled as it goes so that nothing underflows."""
    power, base_size = _rescaled(dense(pattern, matrix))
    base, log_size, tape = power, np.log(base_size), []
    for bit in f"{steps:b}"[1:]:
        for by_base in (False, True)[: 1 + int(bit)]:
            product, size = _rescaled(power @ (base if by_base else power))
            tape.append((power, by_base, size))
            power, log_size = product, log_size + (np.log(base_size) if by_base else log_size) + np.log(size)

    def backward(slope: Floats) -> Floats:
        to_base = np.zeros(1)
        for before, by_base, size in reversed(tape):
            if by_base:
                to_base, slope = to_base + before.T @ slope / size, slope @ base.T / size
            else:
                slope = (slope @ before.T + before.T @ slope) / size
        return (slope + to_base)[pattern.rows, pattern.columns] / base_size

    return Power(power, float(log_size), backward)


def stepped(pattern: Pattern, matrix: Entries, vectors: Floats, transposed: list[bool], momentum: float = 0.0) -> Power:
    """v(t+1) = B v(t) − momentum · v(t−1), once for each flag in `transposed`, with Bᵀ where the flag is set."""
    sparse, a, b = with_data(pattern.graph, matrix.entries), matrix.a, matrix.b
    operator = {False: Deflated(sparse, a, b), True: Deflated(sparse.T, b, a)}
    inputs, before = np.empty((len(transposed), *vectors.shape), dtype=np.float32), vectors
    sizes: list[float] = []
    for t, flag in enumerate(transposed):
        inputs[t], later = vectors, operator[flag](vectors)
        if momentum and t:
            later -= momentum / sizes[-1] * before
        before, (vectors, size) = vectors, _rescaled(later)
        sizes.append(size)

    def backward(slope: Floats) -> Floats:
        gradient = np.zeros(len(matrix.entries))
        carried: Any = 0.0
        for end in range(len(transposed), 0, -STEPS_AT_ONCE):
            first = max(end - STEPS_AT_ONCE, 0)
            lefts, rights = np.empty((2, end - first, *slope.shape), dtype=np.float32)
            for t in reversed(range(first, end)):
                slope = slope / sizes[t]
                lefts[t - first], rights[t - first] = (inputs[t], slope) if transposed[t] else (slope, inputs[t])
                earlier = operator[not transposed[t]](slope)
                if momentum:
                    earlier -= carried
                    carried = momentum / sizes[t - 1] * slope
                slope = earlier
            gradient += sampled_product(pattern, _by_state(lefts), _by_state(rights))
        return gradient

    return Power(vectors, float(np.log(sizes).sum()), backward)


def _rescaled(values: Floats) -> tuple[Floats, float]:
    size = max(float(np.sqrt(np.vdot(values, values))), 1e-100)
    values *= 1 / size
    return values, size


def _by_state(history: Floats) -> Floats:
    """(steps, states, vectors) as (states, steps · vectors). Moving each state's vectors as one item is quicker."""
    items = history.view(f"V{history.strides[1]}")[:, :, 0]
    return np.ascontiguousarray(items.T).view(history.dtype)


def sampled_product(pattern: Pattern, lefts: Floats, rights: Floats) -> Floats:
    """lefts · rightsᵀ on the pattern alone, in pieces that stay in the cache."""
    product, piece = np.empty(len(pattern.rows), dtype=lefts.dtype), max(64, 65_536 // lefts.shape[1])
    for first in range(0, len(product), piece):
        part = slice(first, first + piece)
        product[part] = np.vecdot(lefts.take(pattern.rows[part], axis=0), rights.take(pattern.columns[part], axis=0))
    return product
