"""The decay d(t) of the total variation (TV) from the steady state, from one law or from the worst of many starts.

A deviation is a law less the steady law, or with a clock less the steady cycle's law at the same hour. It evolves by Mᵀ
like any law, its TV is half its L1 norm, and that norm never rises.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse, peak, summing
from stablemix.chains.sizes import LARGE, SMALL
from stablemix.chains.structure import hops_from, unsigned
from stablemix.deadline import check_deadline
from stablemix.errors import ModelError
from stablemix.progress import progress_bar

T = TypeVar("T")

BLOCK = 8  # starts that are stepped together: 64 bytes a state, one cache line
NEGLIGIBLE = 1e-4  # the rest of a decay is taken to be geometric, which is good to about a tenth of this
ROUGH = 2e-3  # the same, where policies are only compared
FRAMES = 64  # a decay that is too long to step through is sampled this often for each doubling of t
ROUGH_FRAMES = 16  # a small chain's rough decay is sampled from the first, and is still good to about 1e-3

# Rough seconds on one core. They only choose among methods, so a result never depends on a clock.
BLOCK_PRODUCT = 5e-10  # for each stored entry, with a whole block
DENSE_PRODUCT = 5e-11  # for each multiplication
ALL_STARTS = 0.004  # all starts are tried without being asked, up to this cost
QUICK = 0.03  # the likely starts are refined, up to this cost
LONGEST_WALK = 5.0  # for one block


class Motion(NamedTuple):
    """Mᵀ, the steady law, the law to start from or None for the worst state, and each state's hour.

    With a start, `steady` is in step with it already.
    """

    forward: Sparse
    steady: Floats
    start: Floats | None
    phase: Ints

    def deviations(self, states: Ints) -> Floats:
        """A column for each of these states, or the one of `start`."""
        if self.start is not None:
            return (self.start - self.steady)[:, None]
        columns = np.where(self.phase[:, None] == self.phase[states], -self._within_hour[:, None], 0.0)
        columns[states, np.arange(len(states))] += 1
        return columns

    def centred(self, values: Floats) -> Floats:
        """Functions of the state, one in each column, less their steady means in each hour."""
        return values - (summing(self.phase, self.phase.max() + 1) @ (self._within_hour[:, None] * values))[self.phase]

    def balanced(self, vector: Floats) -> Floats:
        """A law or a deviation, less the steady law that has its mass in each hour."""
        return vector - np.bincount(self.phase, vector)[self.phase] * self._within_hour

    @property
    def _within_hour(self) -> Floats:
        return self.steady * (self.phase.max() + 1)


class Decay(NamedTuple):
    """d at the given times, which reach `until` if it `is_finished`, and the slowest start at each.

    Unless it `is_exact`, only some starts were tried, so it is a lower bound.
    """

    times: Floats
    distances: Floats
    starts: Ints
    until: float
    is_exact: bool

    @property
    def is_finished(self) -> bool:
        return bool(self.distances[-1] <= self.until)

    def time(self, epsilon: float) -> int:
        """One more than the last of the times at which d is above epsilon."""
        above = np.flatnonzero(self.distances > epsilon)
        return int(self.times[above[-1]]) + 1 if len(above) else 0

    def area(self) -> float:
        """Σₜ d(t). Between samples d is taken to be linear, and past the last to fall as it did just before."""
        times, distances, last = self.times, self.distances, self.distances[-1]
        total = float(np.trapezoid(distances, times) + (distances[0] + last) / 2)
        earlier = np.flatnonzero(distances > 10 * last)
        if not (self.is_finished and len(earlier) and last > 0):
            return total
        log_rate = math.log(last / distances[earlier[-1]]) / (times[-1] - times[earlier[-1]])
        return total + float(last / math.expm1(-log_rate))


def distances(deviations: Floats) -> Floats:
    return np.ones(len(deviations)) @ np.abs(deviations) / 2


def step(matrix: Sparse, vectors: Floats, steps: int) -> tuple[Floats, Floats]:
    """The vectors after so many products with the matrix, and half their L1 norms after each."""
    if len(vectors) <= SMALL:
        dense, history = matrix.toarray(), np.empty((steps, *vectors.shape))
        for later in history:
            vectors = np.dot(dense, vectors, out=later)
        return vectors.copy(), np.ones(len(vectors)) @ np.abs(history, out=history) / 2
    from stablemix.chains import lanes

    count, pair = vectors.shape[1], lanes.history_from(vectors, 2, matrix.dtype.type)
    norms = lanes.advance(unsigned(matrix), pair, steps)
    return pair[steps % 2, :, :count].astype(float), norms[:, :count].astype(float) / 2


def follow(forward: Sparse, deviations: Floats, until: float, most: float) -> tuple[Floats, Floats]:
    """Step until every TV is at most `until`, or `most` times. Returns TV by step and column, and the deviations."""
    found, done = [distances(deviations)[None]], 0
    longest = 32 if len(deviations) <= SMALL else 1024  # the dense history stays in the cache
    while found[-1][-1].max() > until and done < most:
        check_deadline()
        steps = int(min(max(8, done // 4), longest, most - done))
        deviations, later = step(forward, deviations, steps)
        found.append(later)
        done += steps
    return np.concatenate(found), deviations


def _seconds_a_step(forward: Sparse) -> float:
    return float((forward.nnz + 2 * forward.shape[0]) * BLOCK_PRODUCT)


def seconds_for_all(forward: Sparse, steps: float) -> float:
    return steps * math.ceil(forward.shape[0] / BLOCK) * _seconds_a_step(forward)


def affordable_steps(forward: Sparse) -> int:
    """Past this many steps, squaring is quicker or the time is spent."""
    n = forward.shape[0]
    seconds = min(LONGEST_WALK, 20 * n**3 * DENSE_PRODUCT) if n <= LARGE else LONGEST_WALK
    return 1024 if n <= SMALL else max(1024, int(seconds / _seconds_a_step(forward)))


def quickly(motion: Motion, until: float) -> Decay:
    """From the given law, or from every start if that is cheap, and otherwise from the likely worst."""
    n = len(motion.steady)
    if motion.start is not None or n <= SMALL:
        return _of_states(motion, np.arange(n if motion.start is None else 1), until, True)
    found = _of_states(motion, likely_starts(motion, until), until, False)
    if found.is_finished and seconds_for_all(motion.forward, found.times[-1]) <= ALL_STARTS:
        return of_all_starts(motion, until)
    return found


def _of_states(motion: Motion, states: Ints, until: float, is_exact: bool) -> Decay:
    is_rough = until >= ROUGH and len(motion.steady) <= SMALL
    frames, most = (ROUGH_FRAMES, 2 * ROUGH_FRAMES) if is_rough else (FRAMES, affordable_steps(motion.forward))
    curves, deviations = follow(motion.forward, motion.deviations(states), until, most)
    times = np.arange(len(curves), dtype=float)
    if curves[-1].max() > until and len(deviations) <= LARGE:
        later_times, later = zip(*_by_strides(motion.forward, deviations, times[-1], until, frames), strict=True)
        times, curves = np.r_[times, later_times], np.vstack([curves, later])
    return Decay(times, curves.max(axis=1), states[curves.argmax(axis=1)], until, is_exact)


def _by_strides(
    forward: Sparse, deviations: Floats, t: float, until: float, frames: int
) -> Iterator[tuple[float, Floats]]:
    """(t, TV of each column), with a stride that doubles whenever t does."""
    power, stride = forward.toarray(), 1.0
    while t < 1e300:
        while 2 * stride * frames <= t:
            check_deadline()
            power, stride = squared(power), 2 * stride
        t, deviations = t + stride, power @ deviations
        apart = distances(deviations)
        yield t, apart
        if apart.max() <= until:
            return


def squared(power: Floats) -> Floats:
    """The square of a power of Mᵀ, whose columns are kept summing to 1."""
    square = power @ power
    square[square < 1e-150] = 0  # subnormal numbers are slow
    return square / square.sum(axis=0)


def likely_starts(motion: Motion, until: float) -> Ints:
    """Up to two blocks of states that are likely to be the slowest at some time.

    Mᵗ z is large, for random signs z with mean 0, in the states whose law is still far from steady. The signs of such a
    state's deviation, carried backwards in place of z, then point to a slower one (Hager's norm estimator).
    """
    forward, steady = motion.forward, motion.steady
    backward, most, rng = forward.T.tocsr(), affordable_steps(forward), np.random.default_rng(0)
    signs, t, picks = rng.choice([-1.0, 1.0], (len(steady), BLOCK)), 0, []
    signs = motion.centred(signs)
    longest = max(32, 4 * QUICK / _seconds_a_step(forward))  # by then the slow regions stand out
    while t < min(most, longest) and (t < 4 or np.abs(signs).max() > max(until, 0.01) / 8):
        check_deadline()
        steps = max(1, t // 3)
        signs, t = step(backward, signs, steps)[0], t + steps
        picks.append(np.argpartition(-np.einsum("sk,sk->s", signs, signs), range(3))[:3].copy())
    latest_first = np.array(picks[::-1]).T.ravel()
    farthest = hops_from(forward, peak(steady)).argmax()
    states = _distinct([steady.argmin(), farthest, *latest_first])[:BLOCK]
    if t * _seconds_a_step(forward) > QUICK:  # on so long a walk the signs are clear enough
        return states
    curves, deviations = follow(forward, motion.deviations(states), max(until, 0.25), most)
    signs = np.sign(deviations)
    scores = np.abs(step(backward, motion.centred(signs), max(len(curves) - 1, 1))[0])
    slowest = states[np.argsort(-curves.sum(axis=0))]
    return _distinct([*scores.argmax(axis=0), *slowest, *latest_first])[: 2 * BLOCK]


def _distinct(states: list[np.integer]) -> Ints:
    return np.array(list(dict.fromkeys(states)))


def in_blocks(work: Callable[[Ints], T], states: Ints, size: int) -> Iterator[tuple[Ints, T]]:
    """Each block of states with its result, in order. Blocks share nothing, so the threads change no result."""
    blocks = np.split(states, np.arange(size, len(states), size))
    if len(states) <= SMALL:
        yield from zip(blocks, map(work, blocks), strict=True)
        return
    from stablemix.chains.lanes import THREADS

    pool = ThreadPoolExecutor(THREADS)
    try:
        with progress_bar("Following every start", len(states), "start") as bar:
            for block, result in zip(blocks, pool.map(work, blocks), strict=True):
                check_deadline()
                bar.update(len(block))
                yield block, result
    finally:
        pool.shutdown(cancel_futures=True)


def of_all_starts(motion: Motion, until: float, most: float = math.inf) -> Decay:
    def worst(states: Ints) -> tuple[Floats, Ints]:
        curves = follow(motion.forward, motion.deviations(states), until, most)[0]
        return curves.max(axis=1), states[curves.argmax(axis=1)]

    n, highest, slowest = len(motion.steady), np.zeros(0), np.zeros(0, dtype=int)
    for _, (curve, starts) in in_blocks(worst, np.arange(n), n if n <= SMALL else 2 * BLOCK):
        if len(curve) > len(highest):
            (highest, slowest), (curve, starts) = (curve, starts), (highest, slowest)
        higher = np.flatnonzero(curve > highest[: len(curve)])
        highest[higher], slowest[higher] = curve[higher], starts[higher]
    return Decay(np.arange(len(highest), dtype=float), highest, slowest, until, True)


def curve(motion: Motion, steps: int) -> Floats:
    """d(t) at t = 0, ..., steps."""
    if motion.start is not None:
        return follow(motion.forward, motion.deviations(np.zeros(1, dtype=int)), -1, steps)[0][:, 0]
    if seconds_for_all(motion.forward, steps) > 1000:
        n = len(motion.steady)
        raise ModelError(f"The worst of {n:,} starts over {steps:,} steps would take too long. Pass start=.")
    return of_all_starts(motion, -1, steps).distances
