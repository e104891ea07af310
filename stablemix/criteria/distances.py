"""A smooth approximation to d(t), the total variation (TV) from the steady state at the worst start.

|x| becomes √(x² + softness²), and the maximum over starts becomes a p-norm. A large model cannot afford every start,
so a stage watches those that are slowest when it begins.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.criteria import powers
from stablemix.criteria.base import Gradient, Iterate
from stablemix.criteria.powers import Reals
from stablemix.tuning import Tuning

WIDEST = 64  # the most vectors that the compiled kernels take at once
PROBED_SHARPNESS = 8  # a sharper maximum of estimates from a few probes would only pick out their noise

SoftDistances: TypeAlias = tuple[Floats, Callable[[Floats], Gradient]]  # d by time, and the map from ∂f/∂d to ∇f


class Watch(NamedTuple):
    """The laws to start from, in columns, and the times to look at: 0, stride, 2 · stride, ...

    `states` are the starts, unless a law was given. `distances` is d at those times when the stage began.
    """

    starts: Floats
    states: Ints
    stride: int
    distances: Floats

    @property
    def times(self) -> Ints:
        return self.stride * np.arange(len(self.distances))


def point_masses(states: Ints, n: int) -> Floats:
    laws = np.zeros((n, len(states)))
    laws[states, np.arange(len(states))] = 1
    return laws


def deviations(chain: Iterate, laws: Floats) -> Floats:
    """Each law less the steady law, or under a clock less the steady cycle at the same hour."""
    return laws - chain.law[:, None] * chain.layout.by_phase(laws)


def _centred(chain: Iterate, functions: Reals) -> Floats:
    """Each function of the state less its steady mean, hour by hour."""
    return functions - chain.layout.by_phase(chain.law[:, None] * functions)


def _frames(walk: powers.Walk, vectors: Floats, count: int) -> Reals:
    """The vectors, and where each of `count` strides takes them."""
    frames = np.empty((count + 1, *vectors.shape), dtype=np.float32)
    frames[0] = vectors
    for k in range(count):
        frames[k + 1] = walk.advance(frames[k])
    return frames


def _back_through(walk: powers.Walk, seeds: Reals) -> Reals:
    """The gradient in the first frame, from the gradient in each frame alone."""
    adjoint = seeds[-1]
    for seed in seeds[-2::-1]:
        adjoint = walk.retreat(adjoint) + seed
    return adjoint


def _soft_maximum(values: Floats, sharpness: float, axis: int = 1) -> tuple[Floats, Floats]:
    """Each row's p-norm, and its derivative in each value."""
    largest = values.max(axis=axis, keepdims=True)
    weights = (values / largest) ** sharpness
    total = weights.sum(axis=axis, keepdims=True)
    norms = largest * total ** (1 / sharpness)
    return norms.squeeze(axis), weights / total * norms / values


def soft_distances(chain: Iterate, watch: Watch, sharpness: float) -> SoftDistances:
    """d at the watch's times, from its starts."""
    count, law = len(watch.distances) - 1, chain.law
    walk = powers.walk(chain.layout, chain.entries, watch.stride, count)
    frames = _frames(walk, deviations(chain, watch.starts), count)
    softness = 2.4 / sharpness * np.minimum(watch.distances, 0.25)  # rounds |x| off as much as the p-norm does max
    sizes = np.square(frames)
    sizes += ((softness[:, None] * law) ** 2 + 1e-30).astype(np.float32)[:, :, None]
    np.sqrt(sizes, out=sizes)
    by_start = np.full(len(law), 0.5, dtype=np.float32) @ sizes
    distances, shares = _soft_maximum(by_start.astype(float), sharpness)

    def gradient(to_distances: Floats) -> Gradient:
        factors = np.maximum(to_distances[:, None] * shares / 2, 1e-18).astype(np.float32)
        np.divide(factors[:, None, :], sizes, out=sizes)
        through_softness = softness**2 @ (sizes @ np.ones(sizes.shape[2], dtype=np.float32)) * law
        to_starts = _back_through(walk, np.multiply(frames, sizes, out=sizes))
        return Gradient(
            walk.gradient(), through_softness - (to_starts * chain.layout.by_phase(watch.starts)).sum(axis=1)
        )

    return distances, gradient


def probed_distances(chain: Iterate, watch: Watch, probes: Reals, scales: Floats) -> SoftDistances:
    """A guess at d from every start at once: x / √(1 + x²), with x the `scales` times `probed_norms`."""
    norms, backward = probed_norms(chain, watch, probes)
    x = scales * norms
    return x / np.sqrt(1 + x**2), lambda to_distances: backward(to_distances * scales / (1 + x**2) ** 1.5)


def probed_norms(chain: Iterate, watch: Watch, probes: Reals) -> SoftDistances:
    """The soft maximum over s of ‖(Mᵗ − 1ηᵀ)(s, ·) Z‖, which estimates a weighted L2 norm of s's deviation."""
    count = len(watch.distances) - 1
    walk = powers.walk(chain.layout, chain.entries, watch.stride, count, of_laws=False)
    frames = _frames(walk, _centred(chain, probes), count)
    by_start = np.sqrt(np.einsum("tsk,tsk->ts", frames, frames) + 1e-30)
    norms, shares = _soft_maximum(by_start, PROBED_SHARPNESS)

    def gradient(to_norms: Floats) -> Gradient:
        factors = (to_norms[:, None] * shares / by_start).astype(np.float32)
        to_probes = _back_through(walk, frames * factors[:, :, None])
        return Gradient(walk.gradient(), -(probes * chain.layout.by_phase(to_probes)).sum(axis=1, dtype=float))

    return norms.astype(float), gradient


def blend(chain: Iterate, watch: Watch, sharpness: float, count: int, seed: int) -> Callable[[Iterate], SoftDistances]:
    """The mean of the watched starts' distances and of a guess from all starts, which is calibrated on this chain.

    Alone, the first lets a descent neglect the other starts, and the second is rough.
    """
    law = chain.law
    weights = 1 / np.sqrt(law / (law @ law) + 0.1)  # a χ² distance, but for the rarest states
    probes = (powers.probes(len(law), count, seed) * weights[:, None]).astype(np.float32)
    distances = np.minimum(watch.distances, 0.99)
    scales = distances / np.sqrt(1 - distances**2) / probed_norms(chain, watch, probes)[0]

    def at(now: Iterate) -> SoftDistances:
        work = int(watch.times[-1]) * now.layout.graph.nnz
        (watched, to_watched), (probed, to_probed) = powers.side_by_side(
            lambda: soft_distances(now, watch, sharpness), lambda: probed_distances(now, watch, probes, scales), work
        )

        def gradient(to_distances: Floats) -> Gradient:
            one, other = powers.side_by_side(
                lambda: to_watched(to_distances / 2), lambda: to_probed(to_distances / 2), work
            )
            assert one.law is not None and other.law is not None
            return Gradient(one.entries + other.entries, one.law + other.law)

        return (watched + probed) / 2, gradient

    return at


def curves(chain: Iterate, starts: Floats, stride: int, count: int) -> Floats:
    """TV at 0, stride, 2 · stride, ..., with a column for each start."""

    def of_block(block: Floats) -> Iterator[Reals]:
        walk = powers.walk(chain.layout, chain.entries, stride, count)
        latest, halves = deviations(chain, block).astype(np.float32), np.full(len(block), 0.5, dtype=np.float32)
        yield halves @ np.abs(latest)
        for _ in range(count):
            latest = walk.advance(latest)
            walk.forget()
            yield halves @ np.abs(latest)

    width = starts.shape[1] if powers.is_dense(chain.layout) else WIDEST
    blocks = np.split(starts, range(width, starts.shape[1], width), axis=1)
    return np.hstack([list(of_block(block)) for block in blocks]).astype(float)


def suspects(chain: Iterate, stride: int, count: int, most: int, seed: int) -> Ints:
    """States that may be the slowest at some time: there Mᵗ z is large, for random z with mean 0."""
    n = len(chain.law)
    if n <= most:
        return np.arange(n)
    walk, signs = powers.walk(chain.layout, chain.entries, stride, count, False), powers.probes(n, 8, seed)
    expected, rankings = _centred(chain, signs).astype(np.float32), []
    for _ in range(count):
        expected = walk.advance(expected)
        walk.forget()
        sizes = -np.einsum("sk,sk->s", expected, expected)
        top = np.argpartition(sizes, most)[:most]
        rankings.append(top[np.argsort(sizes[top])])
    in_turn = np.array(rankings[:: max(1, 4 * count // most)]).T.ravel()
    return np.array(list(dict.fromkeys([chain.law.argmin(), *in_turn]))[:most])


def watch(chain: Iterate, start: Floats | None, stride: int, count: int, known: Ints, tuning: Tuning) -> Watch:
    """Watch the given law, or as many of the slowest states as the work allows. `known` were slow earlier."""
    n = len(chain.law)
    if start is not None:
        return Watch(start[:, None], known, stride, curves(chain, start[:, None], stride, count)[:, 0])
    affordable = tuning.watched(n, count)
    if powers.is_resolvent(chain.layout, stride * count):
        affordable = 2
    elif not powers.is_dense(chain.layout):
        affordable = min(WIDEST, 1 << (affordable.bit_length() - 1))
    states = np.union1d(known, suspects(chain, stride, count, 4 * affordable - len(known[: 2 * affordable]), stride))
    found = curves(chain, point_masses(states, n), stride, count)
    states = states[_slowest(found[1:], affordable)]
    return Watch(point_masses(states, n), states, stride, found.max(axis=1))


def _slowest(found: Floats, count: int) -> Ints:
    """The columns that make up most of the maximum: the largest at each time, and then the runners-up."""
    worst = found.max(axis=1, keepdims=True) + 1e-30
    wins = np.bincount(found.argmax(axis=1), worst[:, 0], found.shape[1])
    return np.argsort(-(worst * (found / worst) ** 25).sum(axis=0) - 10 * wins, kind="stable")[:count]
