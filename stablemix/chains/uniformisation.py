"""The decay of the total variation (TV) in continuous time, where time is counted in mean steps.

Steps of M come at the events of a Poisson process, so after a time τ a deviation v has become

    exp(τ (Mᵀ − I)) v = Σₖ Poisson(k; τ) (Mᵀ)ᵏ v.

M must stay put at least half the time. The terms then vary so smoothly with k that every s-th one gives the sum, with
an error of about exp(−π² τ / s²).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg
from scipy.special import gammaln

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains import decay
from stablemix.chains.decay import Motion
from stablemix.chains.sizes import SMALL
from stablemix.deadline import check_deadline

T = TypeVar("T")

FRAMES = 16  # for each doubling of time. Between them log TV is taken as linear, which is good to about 1e-4
HALVINGS = 12  # of a frame in which TV crosses a level. The time is then good to 1e-6, even where TV has a kink
TIED = 1e-6  # of a level: a distance this near it is within the error of a crossing
SPACING = 0.55  # s / √τ, for an error of 1e-14
DEVIATIONS = 7.0  # standard deviations of k on either side of τ, beyond which lies 1e-12 of the weight
SQUARED_STATES = 1500  # up to here the propagators of a long decay fit in a few hundred MB


class Propagator:
    """v ↦ exp(τ (Mᵀ − I)) v: by the Poisson sum, or by a dense matrix where the steps would be too many."""

    def __init__(self, forward: Sparse) -> None:
        self.forward, self.n = forward, forward.shape[0]
        self.longest_walk = 0 if self.n <= SMALL else decay.affordable_steps(forward)
        self.can_square = self.n <= SQUARED_STATES
        self._matrices: dict[float, Floats] = {}

    def __call__(self, vectors: Floats, time: float) -> Floats:
        check_deadline()
        if self.can_square and time * FRAMES > self.longest_walk:
            if time not in self._matrices:
                self._matrices[time] = self._matrix(time)
            return self._matrices[time] @ vectors
        total, done = np.zeros(vectors.shape), 0
        for count, weight in zip(*poisson_terms(time), strict=True):
            if count > done:
                vectors, done = decay.step(self.forward, vectors, int(count - done))[0], count
            total += weight * vectors
        return total

    def _matrix(self, time: float) -> Floats:
        if time in self._matrices:
            return self._matrices[time]
        if time > 1:
            return decay.squared(self._matrix(time / 2))
        return np.maximum(scipy.linalg.expm(time * (self.forward.toarray() - np.eye(self.n))), 0)

    def seconds_for_all(self, time: float) -> float:
        """Roughly, to follow every start for so long. Its Poisson sums make a walk about four times as costly."""
        walked = min(time, self.longest_walk) if self.can_square else time
        frames = FRAMES * math.log2((time + 1) / (walked + 1))
        return decay.seconds_for_all(self.forward, 4 * walked) + frames * self.n**3 * decay.DENSE_PRODUCT


def poisson_terms(mean: float) -> tuple[Ints, Floats]:
    """The counts k that the sum needs, and their weights."""
    reach, stride = DEVIATIONS * math.sqrt(mean), max(1, int(SPACING * math.sqrt(mean)))
    counts = np.arange(max(0, int(mean - reach)), int(mean + reach) + 12, stride)  # 12 more for a small mean's skew
    logs = counts * math.log(mean) - gammaln(counts + 1)
    weights = np.exp(logs - logs.max())
    needed = weights > 1e-14
    return counts[needed], weights[needed] / weights[needed].sum()


class Crossing(NamedTuple):
    """When TV falls to a level, and the last start to get there. Unless it `is_reached`, the time is a lower bound."""

    time: float
    start: int
    is_reached: bool


class SmoothDecay(NamedTuple):
    """d at the given times, and its crossing of each level. Unless it `is_exact`, only some starts were tried."""

    times: Floats
    distances: Floats
    crossings: dict[float, Crossing]
    is_exact: bool

    @property
    def is_finished(self) -> bool:
        return all(crossing.is_reached for crossing in self.crossings.values())

    def area(self) -> float:
        """∫ d(t) dt, with d exponential between samples, and past the last one falling as it did just before."""
        distances = np.maximum(self.distances, 1e-300)
        falls, widths = np.maximum(-np.diff(np.log(distances)), 1e-12), np.diff(self.times)
        total = float(distances[:-1] @ (widths * -np.expm1(-falls) / falls))
        earlier = np.flatnonzero(distances > 10 * distances[-1])
        if not (self.is_finished and len(earlier)):
            return total
        rate = math.log(distances[earlier[-1]] / distances[-1]) / (self.times[-1] - self.times[earlier[-1]])
        return total + float(distances[-1] / rate)


def _frames(propagator: Propagator, deviations: Floats, longest: float) -> Iterator[tuple[float, Floats]]:
    """(time, deviations) from 0 to `longest`, with a stride that doubles whenever the time does."""
    time, stride = 0.0, 0.25
    while time <= longest:
        yield time, deviations
        if 2 * stride * FRAMES <= time:
            stride *= 2
        time, deviations = time + stride, propagator(deviations, stride)


def _crossing(propagator: Propagator, before: Floats, after: Floats, width: float, level: float) -> tuple[float, int]:
    """How far into a frame the last of its columns falls to the level, and which one that is."""
    offset = 0.0
    for _ in range(HALVINGS):
        width /= 2
        middle = propagator(before, width)
        if decay.distances(middle).max() > level:
            offset, before = offset + width, middle
        else:
            after = middle
    high, low = decay.distances(before), max(float(decay.distances(after).max()), 1e-300)
    return offset + width * math.log(high.max() / level) / math.log(high.max() / low), int(high.argmax())


def of_states(
    propagator: Propagator, motion: Motion, states: Ints, levels: Sequence[float], longest: float
) -> SmoothDecay:
    """Follow these starts until they are all within the lowest level, or for the `longest` time."""
    times, curve, crossings = list[float](), list[float](), dict[float, Crossing]()
    before = motion.deviations(states)
    for time, deviations in _frames(propagator, before, longest):
        distance = float(decay.distances(deviations).max())
        for level in (level for level in levels if distance <= level and level not in crossings):
            offset, column = _crossing(propagator, before, deviations, time - times[-1], level) if times else (0, 0)
            crossings[level] = Crossing(times[-1] + offset if times else 0.0, int(states[column]), True)
        times.append(time)
        curve.append(distance)
        before = deviations
        if len(crossings) == len(levels):
            break
    unreached = Crossing(times[-1], int(states[decay.distances(before).argmax()]), False)
    is_exact = motion.start is not None or len(states) == propagator.n
    return SmoothDecay(np.array(times), np.array(curve), dict.fromkeys(levels, unreached) | crossings, is_exact)


def of_all_starts(propagator: Propagator, motion: Motion, until: float) -> SmoothDecay:
    """The worst over blocks of starts, which all have the same frames."""
    blocks = _by_block(propagator, lambda states: of_states(propagator, motion, states, [until], math.inf))
    parts = [part for _, part in blocks]
    times = max((part.times for part in parts), key=len)
    worst = np.max([np.pad(part.distances, (0, len(times) - len(part.times))) for part in parts], axis=0)
    return SmoothDecay(times, worst, {until: max(part.crossings[until] for part in parts)}, True)


def last_crossing(propagator: Propagator, motion: Motion, level: float, likely: Crossing) -> Crossing:
    """Take every start to the likely time in one stride, and follow only those that are not yet within the level."""
    if likely.time == 0:
        return of_all_starts(propagator, motion, level).crossings[level]
    blocks = _by_block(propagator, lambda states: decay.distances(propagator(motion.deviations(states), likely.time)))
    late = np.concatenate([states[left > level * (1 + TIED)] for states, left in blocks])
    if not len(late):
        return likely
    followed = decay.in_blocks(
        lambda states: of_states(propagator, motion, states, [level], math.inf), late, 2 * decay.BLOCK
    )
    return max(part.crossings[level] for _, part in followed)


def curve(propagator: Propagator, motion: Motion, count: int, every: float) -> Floats:
    """d at the times 0, every, ..., count · every."""

    def worst(states: Ints) -> list[float]:
        deviations = motion.deviations(states)
        found = [float(decay.distances(deviations).max())]
        for _ in range(count):
            deviations = propagator(deviations, every)
            found.append(float(decay.distances(deviations).max()))
        return found

    if motion.start is not None:
        return np.array(worst(np.zeros(1, dtype=int)))
    return np.max([part for _, part in _by_block(propagator, worst)], axis=0)


def _by_block(propagator: Propagator, work: Callable[[Ints], T]) -> Iterator[tuple[Ints, T]]:
    n = propagator.n
    return decay.in_blocks(work, np.arange(n), n if n <= SMALL else 2 * decay.BLOCK)
