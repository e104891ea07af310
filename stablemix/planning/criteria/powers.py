"""High powers of B = S − a bᵀ, and their gradients with respect to the entries of the sparse matrix S.

Small matrices are squared repeatedly. Large ones are applied step by step to a few vectors.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from stablemix.arrays import Floats, with_data
from stablemix.chains.linear import Pattern
from stablemix.chains.radius import Deflated

PROBES = 4
STEPS_AT_ONCE = 32
MOST_WORK = 2e8  # entries × steps in one evaluation
MOST_STORED = 4e7  # states × steps

Backward: TypeAlias = Callable[[Floats], Floats]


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


def probes(n: int) -> Floats:
    """Fixed random vectors Z with E‖B Z‖² = ‖B‖², in the Frobenius norm."""
    return np.random.default_rng(0).standard_normal((n, PROBES)) / np.sqrt(PROBES)


def dense(pattern: Pattern, entries: Floats, a: Floats, b: Floats) -> Floats:
    matrix = np.multiply.outer(-a, b)
    matrix[pattern.rows, pattern.columns] += entries
    return matrix


def squared(pattern: Pattern, matrix: Floats, steps: int) -> Power:
    """Bᵏ by binary powering, rescaled as it goes so that nothing underflows."""
    power, base_size = _rescaled(matrix.copy())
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


def stepped(pattern: Pattern, entries: Floats, a: Floats, b: Floats, vectors: Floats, transposed: list[bool]) -> Power:
    """B applied to the vectors once for each flag in `transposed`, as Bᵀ where the flag is set."""
    matrix = with_data(pattern.graph, entries)
    operator = {False: Deflated(matrix, a, b), True: Deflated(matrix.T, b, a)}
    inputs, sizes = np.empty((len(transposed), *vectors.shape), dtype=np.float32), []
    for t, flag in enumerate(transposed):
        inputs[t] = vectors
        vectors, size = _rescaled(operator[flag](vectors))
        sizes.append(size)

    def backward(slope: Floats) -> Floats:
        gradient = np.zeros(len(entries))
        for end in range(len(transposed), 0, -STEPS_AT_ONCE):
            times = range(max(end - STEPS_AT_ONCE, 0), end)
            lefts, rights = np.empty((2, len(times), *slope.shape), dtype=np.float32)
            for i, t in reversed(list(enumerate(times))):
                slope = slope / sizes[t]
                lefts[i], rights[i] = (inputs[t], slope) if transposed[t] else (slope, inputs[t])
                slope = operator[not transposed[t]](slope)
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
