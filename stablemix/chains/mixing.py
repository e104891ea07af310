"""The mixing time: the first step at which the total variation (TV) from the steady law is at most ε.

TV from a fixed start never rises, so the time can be found by doubling and bisection, and a start that has mixed can
be dropped.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains import decay
from stablemix.chains.decay import Decay, Motion
from stablemix.chains.sizes import LARGE, SMALL
from stablemix.deadline import check_deadline

PATIENCE = 12.0  # rough seconds on one core that an exact time may take, unless it is insisted on
MOST_DOUBLINGS_IF_PERIODIC = 60  # a chain that does not converge, and is still away by then, is so for ever
MOST_STORED = 2.5e8  # entries of M's powers: 2 GB


class LowerBound:
    """A number that prints with ">="."""

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f">={super().__repr__()}"


class AtLeast(LowerBound, int):
    """A mixing time that was too costly to get exactly. The true one is no shorter, and is usually equal."""


class AtLeastMean(LowerBound, float):
    """The same of a mean mixing time, or of a mixing time in continuous time."""


class Mixing(NamedTuple):
    steps: int
    starts: Ints  # the slowest of those that were tried, the very slowest first


def distances(laws: Floats, steady: Floats) -> Floats:
    """TV = ½ Σₛ |law(s) − η(s)|, for each column."""
    return decay.distances(laws - steady[:, None])


def evolve(forward: Sparse, laws: Floats) -> Iterator[Floats]:
    """The laws at t = 0, 1, 2, ..., where `forward` is Mᵀ."""
    while True:
        yield laws
        laws = forward @ laws


def time_of(motion: Motion, epsilon: float, quick: Callable[[], Decay], patience: float, doublings: int) -> Mixing:
    """Exact if that fits in `patience`, and otherwise the lower bound that the `quick` decay gives."""
    n = len(motion.steady)
    if n <= SMALL:
        return _by_squaring(motion, epsilon, doublings)
    known = quick()
    steps = known.time(epsilon)
    last = max(int(np.searchsorted(known.times, steps - 1)), 0)
    likely = Mixing(steps, known.starts[last : last + 1])
    if known.is_exact and last + 1 < len(known.times) and known.times[last + 1] == max(steps, 1):
        return likely
    stepping = decay.seconds_for_all(motion.forward, steps) if motion.start is None else math.inf
    if _screening_error(motion.forward, steps) < epsilon:
        stepping /= 2
    squaring = 2 * math.log2(steps + 2) * n**3 * decay.DENSE_PRODUCT if n <= LARGE else math.inf
    if min(stepping, squaring) > patience or min(stepping, squaring) == math.inf:
        return likely._replace(steps=AtLeast(steps))
    return _by_stepping(motion, epsilon, likely) if stepping < squaring else _by_squaring(motion, epsilon, doublings)


def _by_squaring(motion: Motion, epsilon: float, doublings: int) -> Mixing:
    n = len(motion.steady)
    starts = np.arange(n if motion.start is None else 1)
    deviations, t, powers, growing = motion.deviations(starts), 0, [motion.forward.toarray()], True
    apart = decay.distances(deviations)
    slowest = np.argsort(-apart)
    if apart.max() <= epsilon:
        return Mixing(0, slowest)
    while powers:
        check_deadline()
        later = powers[-1] @ deviations
        apart = decay.distances(later)
        if apart.max() > epsilon:
            t, slowest = t + 2 ** (len(powers) - 1), starts[np.argsort(-apart)]
            starts, deviations = starts[apart > epsilon], later[:, apart > epsilon]
        else:
            growing = False
        if not growing:
            powers.pop()
        elif len(powers) * n**2 > MOST_STORED or len(powers) > doublings:
            return Mixing(AtLeast(t + 1), slowest)
        else:
            powers.append(decay.squared(powers[-1]))
    return Mixing(t + 1, slowest)


def _screening_error(forward: Sparse, steps: int) -> float:
    """In single precision, each step's sums lose at most a small share of a deviation's norm, which is at most 1."""
    return (int(np.diff(forward.indptr).max()) + 2) * 2.0**-24 * (steps + 1) + forward.shape[0] * 2.0**-26


def _by_stepping(motion: Motion, epsilon: float, likely: Mixing) -> Mixing:
    """Screen every start in single precision up to the likely time, and follow those in doubt in double precision."""
    forward, single = motion.forward, motion.forward.astype(np.float32)
    rounding = _screening_error(forward, likely.steps)

    def screened(states: Ints) -> Floats:
        return decay.follow(single, motion.deviations(states), epsilon - rounding, likely.steps)[0][-1]

    def followed(states: Ints) -> Floats:
        return decay.follow(forward, motion.deviations(states), epsilon, math.inf)[0]

    doubtful = np.arange(forward.shape[0])
    if rounding < epsilon:
        blocks = decay.in_blocks(screened, doubtful, 2 * decay.BLOCK)
        doubtful = np.concatenate([states[left > epsilon - rounding] for states, left in blocks])
    late: list[tuple[int, float, int]] = []
    for states, curves in decay.in_blocks(followed, doubtful, decay.BLOCK) if len(doubtful) else ():
        times = (curves > epsilon).sum(axis=0)
        late += zip(times.tolist(), curves[times - 1, np.arange(len(states))].tolist(), states.tolist(), strict=True)
    late.sort(reverse=True)
    if not late or late[0][0] <= likely.steps:
        return likely
    return Mixing(late[0][0], np.array([state for _, _, state in late]))
