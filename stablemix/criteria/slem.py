"""The SLEM: the second largest modulus among the chain's eigenvalues.

It has kinks where eigenvalues meet, and that is where its optima lie. The approximation is ‖Bᵏ‖^(1/k), where
B = M − 11ᵀ/S has M's eigenvalues but for the 1. It is smooth, and tends to the SLEM as k grows (Gelfand's formula).
A small k also rewards quick mixing early on, and has fewer local optima.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from stablemix.arrays import Floats, with_data
from stablemix.chains import Chain
from stablemix.criteria import powers
from stablemix.criteria.base import Criterion, Differentiable, Gradient, Iterate, Progress, Stage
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
        first, scaled = first_horizon(progress().chain)
        for number, (steps, evaluations) in enumerate(schedule(progress(), first)):
            u = scaling(progress().chain) if scaled else None
            yield Stage(partial(root_norm, steps=steps, u=u, seed=number), evaluations)


def root_norm(chain: Iterate, steps: int, u: Floats | None = None, seed: int = 0) -> Differentiable:
    """‖Bᵏ‖^(1/k) in the Frobenius norm: exact on small models, and from random probes on large ones.

    With `u`, M is first scaled to diag(eᵘ) M diag(e⁻ᵘ).
    """
    pattern = chain.pattern
    ratios = 1.0 if u is None else np.exp(u[pattern.rows] - u[pattern.columns])
    right = np.ones(pattern.n) if u is None else np.exp(u - u.max())
    matrix = powers.Entries(chain.entries * ratios, right, right / (right @ right))
    if powers.squaring_pays(pattern, steps):
        power = powers.squared(pattern, matrix, steps)
    else:
        power = powers.stepped(pattern, matrix, powers.probes(pattern.n, seed), [False] * steps)
    value = float(np.exp(power.log_size / steps))
    return value, lambda: Gradient(power.backward(power.unit) * ratios * (value / steps))


def horizon(chain: Iterate, most: int, u: Floats | None = None) -> int:
    """The first power of 2 at which Bᵏ is small."""
    steps = 2
    while 2 * steps <= most and steps * np.log(root_norm(chain, steps, u)[0]) > np.log(MIXED):
        steps *= 2
    return steps


def scaling(chain: Iterate) -> Floats | None:
    """u = ½ log η, if the masses span so wide a range that it can matter."""
    if chain.law.min() > 1e-20 * chain.law.max():
        return None
    exact = Chain(with_data(chain.pattern.graph, chain.entries))
    return exact.long_run.log_masses / 2 if exact.irreducible else None


def first_horizon(chain: Iterate) -> tuple[int, bool]:
    """Where k starts, and whether to scale.

    In a long queue ‖Bᵏ‖ stays near 1 until the far end has drained. Scaling by η shows the SLEM at once.
    """
    most, u = powers.longest(chain.pattern), scaling(chain)
    scaled = horizon(chain, most, u)
    plain = scaled if u is None else horizon(chain, min(8 * scaled, most))
    return (scaled, True) if plain >= 8 * scaled or scaled < most // 2 < plain else (plain, False)


def schedule(progress: Progress, first: int) -> list[tuple[int, int]]:
    """(k, evaluations) of each stage. On a large model, more evaluations at a lower k pay better."""
    tuning, pattern = progress.tuning, progress.chain.pattern
    most = powers.longest(pattern)
    if pattern.n <= tuning.small:
        stages = tuning.slem_powers[-2:] if progress.sharp else tuning.slem_powers
        return [(min(first * factor, most), evaluations) for factor, evaluations in stages]
    most = min(most, max(first, tuning.most_steps // 50))
    capped = [(min(first * factor, most), count) for factor, count in tuning.large_slem_powers]
    return [(steps, min(count, max(tuning.most_steps // steps, 20))) for steps, count in capped]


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
