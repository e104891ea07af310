"""The SLEM: the second largest modulus among the chain's eigenvalues.

It has kinks where eigenvalues meet, and that is where its optima lie. The approximation is ‖Bᵏ‖^(1/k), where
B = M − 11ᵀ/S has M's eigenvalues but for the 1. It is smooth, and tends to the SLEM as k grows (Gelfand's formula).
A small k also rewards quick mixing early on, and has fewer local optima.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Floats
from stablemix.chains import Chain
from stablemix.chains.sizes import SMALL
from stablemix.criteria import powers
from stablemix.criteria.base import Criterion, Differentiable, Gradient, Iterate, Progress, Stage
from stablemix.criteria.powers import F, Layout, Reals
from stablemix.evaluation import Evaluation

MIXED = 0.15  # ‖Bᵏ‖ at about twice the mixing time


class Slem(Criterion):
    name = "slem"
    label = "SLEM"
    ceiling_option = "max_slem"

    def value(self, result: Evaluation) -> float:
        return result.slem

    def error(self, result: Evaluation) -> float:
        return result.slem_error

    def obstacle(self, result: Evaluation) -> str | None:
        return "No choice of action moves the slowest mode." if has_fixed_mode(result) else None

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        """The powers are multiples of the horizon. They begin again whenever a stage has made that much shorter."""
        tuning, seeds = progress().tuning, itertools.count()
        count = tuning.probes(progress().chain.layout.n)
        first, scaled = first_horizon(progress().chain, count)
        pending = schedule(progress(), first)
        while pending:
            steps, evaluations = pending.pop(0)
            probing, u = Probing(count, max(1, first // 2), next(seeds)), scaling(progress().chain) if scaled else None
            yield Stage(partial(root_norm, steps=steps, probing=probing, u=u), evaluations, min(0.2, 10 / first))
            shorter, scaled_now = first_horizon(progress().chain, count)
            if tuning.shortened * shorter <= first:
                first, scaled = shorter, scaled_now
                pending = schedule(progress(), first)


class Probing(NamedTuple):
    """How many probes to use, the steps between removals of the mode at 1 that rounding lets in, and their seed."""

    width: int
    stride: int
    seed: int = 0


def root_norm(chain: Iterate, steps: int, probing: Probing, u: Floats | None = None) -> Differentiable:
    """‖Bᵏ‖^(1/k) in the Frobenius norm: exact on small models, and from random probes on large ones.

    With `u`, M is first scaled to diag(eᵘ) M diag(e⁻ᵘ), whose right eigenvector at 1 is eᵘ. Under a clock, its
    parts in the different hours span the modes at the roots of unity, which are left out too.
    """
    layout = chain.layout
    ratios: Floats | float = 1.0
    fixed = layout.hours
    if u is not None:
        ratios, fixed = np.exp(u[layout.rows] - u[layout.columns]), fixed * np.exp(u - u.max())[:, None]
        fixed /= np.linalg.norm(fixed, axis=0).clip(1e-300)
    if powers.is_dense(layout, steps):
        power = powers.squared(_without(fixed, layout.dense(chain.entries * ratios)), steps)
        log_size, gradient = (
            power.log_size,
            lambda: _without(fixed, power.backward(power.unit))[layout.rows, layout.columns],
        )
    else:
        log_size, gradient = _probed(layout, chain.entries * ratios, fixed.astype(np.float32), steps, probing)
    value = float(np.exp(log_size / steps))
    return value, lambda: Gradient(gradient() * ratios * (value / steps))


def _without(fixed: Reals, vectors: NDArray[F]) -> NDArray[F]:
    """The vectors less their part in the span of `fixed`, whose columns are orthonormal."""
    return vectors - np.dot(fixed, fixed.T @ vectors)


def _probed(
    layout: Layout, entries: Floats, fixed: Reals, steps: int, probing: Probing
) -> tuple[float, Callable[[], Floats]]:
    """log ‖(Bᵀ)ᵏ Z‖ and its gradient."""
    stride = min(probing.stride, steps)
    walk, sizes = powers.walk(layout, entries, stride, steps // stride), []
    count = 2 if isinstance(walk, powers.ResolventWalk) else probing.width  # solves gain nothing from lanes
    vectors = _without(fixed, powers.probes(layout.n, count, probing.seed))
    for _ in range(steps // stride):
        vectors, size = powers.rescaled(_without(fixed, walk.advance(vectors)))
        sizes.append(size)

    def gradient() -> Floats:
        adjoint = vectors
        for size in reversed(sizes):
            adjoint = walk.retreat(_without(fixed, adjoint) / np.float32(size))
        return walk.gradient()

    return float(np.log(sizes).sum()), gradient


def horizon(chain: Iterate, count: int, most: int, u: Floats | None = None) -> int:
    """The first power of 2 at which Bᵏ is small."""
    steps = 2
    while 2 * steps <= most and steps * np.log(root_norm(chain, steps, Probing(count, steps // 2), u)[0]) > np.log(
        MIXED
    ):
        steps *= 2
    return steps


def scaling(chain: Iterate) -> Floats | None:
    """u = ½ log η, if the masses span so wide a range that it can matter."""
    if chain.law.min() > 1e-20 * chain.law.max():
        return None
    exact = Chain(chain.matrix)
    return exact.long_run.log_masses / 2 if exact.irreducible else None


def first_horizon(chain: Iterate, count: int) -> tuple[int, bool]:
    """Where k starts, and whether to scale.

    In a long queue ‖Bᵏ‖ stays near 1 until the far end has drained. Scaling by η shows the SLEM at once.
    """
    most, u = powers.longest(chain.layout), scaling(chain)
    scaled = horizon(chain, count, most, u)
    plain = scaled if u is None else horizon(chain, count, min(4 * scaled, most))
    return (scaled, True) if plain >= 4 * scaled or scaled < most // 2 < plain else (plain, False)


def schedule(progress: Progress, first: int) -> list[tuple[int, int]]:
    """(k, evaluations) of each stage. Where a power costs its length, more evaluations at a lower k pay better."""
    tuning, layout = progress.tuning, progress.chain.layout
    most = min(tuning.highest_power(layout.n, first, layout.n <= SMALL), max(first, powers.longest(layout)))
    stages = [(first * factor, evaluations) for factor, evaluations in tuning.slem_stages if first * factor <= most]
    # A resolvent misjudges modes that ring, so it is used only where the chain itself is that slow.
    stages = [stage for stage in stages if powers.is_resolvent(layout, stage[0]) == powers.is_resolvent(layout, first)]
    return stages[-2:] if progress.sharp else stages


def has_fixed_mode(result: Evaluation) -> bool:
    """Whether the slowest mode is one that no policy controls, such as the weather's.

    If P(·|s, a) v = λ v(s) for every action, then v is an eigenvector of every policy's chain. The misfit is weighed
    by each state's share in the mode, which makes it the most that λ can move to first order.
    """
    mode, mdp = result.chain.mode, result.mdp.core
    if mode.share is None or mode.shape is None or mode.error >= mode.value / 2:
        return False
    carriers = mode.share > 1e-10
    known = mode.shape[carriers]
    if not np.abs(known).min() > 1e-200:  # the vector underflows where it matters, as it does along a long queue
        return False
    known = known / np.abs(known).max()
    shape = np.zeros(mdp.n_states, dtype=complex)
    shape[carriers] = known
    for _ in range(200):  # elsewhere the solver's vector is missing or noise, but M v = λ v fills it in
        shape, before = result.chain.matrix @ shape / mode.eigenvalue, shape
        shape[carriers] = known
        if not 1e-9 < np.abs(shape - before).max() < 1e100:
            break
    misfit = np.abs((mdp.P @ shape).reshape(mdp.mask.shape) - mode.eigenvalue * shape[:, None])
    largest = np.where(mdp.mask, misfit, 0).max(axis=1)
    return bool(mode.share[carriers] @ (largest[carriers] / np.abs(known)) < 1e-6)
