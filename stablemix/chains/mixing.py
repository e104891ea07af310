"""Total variation (TV) distance from the stationary law, and the time it takes to fall.

TV from a fixed start never rises, so a mixing time can be found by doubling and bisection, and a start that has
mixed can be dropped.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains.iteration import after
from stablemix.errors import ModelError
from stablemix.progress import progress_bar

STARTS_AT_ONCE = 64
SQUARE_UP_TO = 3000  # states
DENSE_SPEEDUP = 12  # dense against sparse multiplications
WORK = 1e10  # sparse multiplications that one figure may take: some seconds
STEP_OVERHEAD = 20_000


class AtLeast(int):
    """A mixing time that was too costly to get exactly. The true one is no shorter, and is usually equal."""

    def __repr__(self) -> str:
        return f"≥{int(self)}"

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else repr(self)


class Mixing(NamedTuple):
    steps: int | float
    start: int  # the slowest of the starts that were tried


def distances(laws: Floats, target: Floats) -> Floats:
    """TV = ½ Σₛ |law(s) − η(s)|, for each column."""
    gaps = laws - target[:, None]
    return np.ones(len(target)) @ np.abs(gaps, out=gaps) / 2


def evolve(forward: Sparse, laws: Floats) -> Iterator[Floats]:
    """The laws at t = 0, 1, 2, ..., where `forward` is Mᵀ."""
    while True:
        yield laws
        laws = forward @ laws


def point_masses(states: Ints, n: int) -> Floats:
    laws = np.zeros((n, len(states)))
    laws[states, np.arange(len(states))] = 1
    return laws


def curve(forward: Sparse, target: Floats, steps: int, start: Floats | None) -> Floats:
    """TV at t = 0, ..., steps: from a law, or else the largest over all starts at each step."""
    n = len(target)
    if start is None and steps * n * (forward.nnz + n) > 100 * WORK:
        raise ModelError(f"The worst of {n:,} starts over {steps:,} steps would take too long. Pass start=.")
    worst = np.zeros(steps + 1)
    for laws in (point_masses(batch, n) for batch in _batches(n)) if start is None else [start[:, None]]:
        for t, later in zip(range(steps + 1), evolve(forward, laws), strict=False):
            worst[t] = max(worst[t], distances(later, target).max())
    return worst


def _batches(n: int) -> Iterator[Ints]:
    with progress_bar("Following every start", n, "start") as bar:
        for first in range(0, n, STARTS_AT_ONCE):
            yield np.arange(first, min(first + STARTS_AT_ONCE, n))
            bar.update(STARTS_AT_ONCE)


def time_from(forward: Sparse, target: Floats, start: Floats, epsilon: float) -> int | float:
    """The mixing time from one law."""
    found = _by_stepping(forward, target, start[:, None], epsilon, _affordable_steps(forward, 1))
    if isinstance(found.steps, AtLeast) and len(target) <= SQUARE_UP_TO:
        return _by_squaring(forward, target, start[:, None], epsilon).steps
    return found.steps


def worst_time(forward: Sparse, target: Floats, epsilon: float, work: float = WORK) -> Mixing:
    """The mixing time from the worst start: exact if that fits in `work`, and else over likely worst starts."""
    n = len(target)
    if n > 300:
        likely = _over_likely_starts(forward, target, epsilon)
        stepping = likely.steps * n * (forward.nnz + 2 * n)
        squaring = 2 * math.log2(likely.steps + 2) * n**3 / DENSE_SPEEDUP if n <= SQUARE_UP_TO else math.inf
        if min(stepping, squaring) > work:
            return likely._replace(steps=AtLeast(likely.steps))
        if stepping < squaring:
            return _over_all_starts(forward, target, epsilon, likely)
    return _by_squaring(forward, target, np.eye(n), epsilon)


def _affordable_steps(forward: Sparse, n_starts: int) -> int:
    """Past this many steps, squaring is quicker or the work is spent."""
    n = forward.shape[0]
    work = min(WORK, 8 * n**3 / DENSE_SPEEDUP) if n <= SQUARE_UP_TO else WORK
    return int(work / (n_starts * (forward.nnz + 2 * n) + STEP_OVERHEAD)) + 10


def _by_stepping(forward: Sparse, target: Floats, laws: Floats, epsilon: float, most: float) -> Mixing:
    slowest, t = 0, 0
    for t, later in enumerate(evolve(forward, laws)):
        apart = distances(later, target)
        if apart.max() <= epsilon:
            break
        slowest = int(apart.argmax())
        if t >= most:
            return Mixing(AtLeast(t + 1), slowest)
    return Mixing(t, slowest)


def _by_squaring(forward: Sparse, target: Floats, laws: Floats, epsilon: float) -> Mixing:
    starts, t, powers, growing = np.arange(laws.shape[1]), 0, [forward.toarray()], True
    apart = distances(laws, target)
    if apart.max() <= epsilon:
        return Mixing(0, 0)
    slowest = int(apart.argmax())
    while powers:
        later = powers[-1] @ laws
        apart = distances(later, target)
        if apart.max() > epsilon:
            t, slowest = t + 2 ** (len(powers) - 1), int(starts[apart.argmax()])
            starts, laws = starts[apart > epsilon], later[:, apart > epsilon]
        else:
            growing = False
        if not growing:
            powers.pop()
        elif len(powers) * len(target) ** 2 > 2.5e8 or len(powers) > 1000:
            return Mixing(AtLeast(t + 1), slowest)
        else:
            square = powers[-1] @ powers[-1]
            square[square < 1e-150] = 0  # denormal numbers are slow
            powers.append(square / square.sum(axis=0))
    return Mixing(t + 1, slowest)


def _over_likely_starts(forward: Sparse, target: Floats, epsilon: float) -> Mixing:
    """Hager's norm estimator: the signs of a slow law's error, carried backwards, point to a slower start."""
    n, backward, most = len(target), forward.T, _affordable_steps(forward, 6)
    starts = np.r_[target.argmin(), 0, n - 1, np.random.default_rng(0).integers(n, size=3)]
    best, tried = Mixing(0, 0), set(starts.tolist())
    for _ in range(3):
        laws = point_masses(starts, n)
        found = _by_stepping(forward, target, laws, epsilon, most)
        if found.steps <= best.steps:
            break
        best = Mixing(found.steps, int(starts[found.start]))
        if isinstance(best.steps, AtLeast):
            break
        errors = after(forward, laws, int(best.steps) - 1) - target[:, None]
        signs = np.hstack([np.sign(errors), np.random.default_rng(0).choice([-1.0, 1.0], (n, 4))])
        scores = np.abs(after(backward, signs - target @ signs, int(best.steps) - 1))
        ranked = np.r_[scores[:, :-4].argmax(axis=0), np.argsort(-(scores[:, -4:] ** 2).sum(axis=1))[:3]]
        starts = np.array([s for s in dict.fromkeys(ranked.tolist()) if s not in tried], dtype=int)
        tried.update(starts.tolist())
        if not len(starts):
            break
    return best


def _over_all_starts(forward: Sparse, target: Floats, epsilon: float, likely: Mixing) -> Mixing:
    steps, slowest = int(likely.steps), likely.start
    for batch in _batches(len(target)):
        laws = after(forward, point_masses(batch, len(target)), steps)
        more = _by_stepping(forward, target, laws, epsilon, math.inf)
        if more.steps:
            steps, slowest = steps + int(more.steps), int(batch[more.start])
    return Mixing(steps, slowest)
