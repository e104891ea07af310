"""One step of Howard's multichain policy improvement, taken only where rounding cannot explain it."""

from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints
from stablemix.planning.optimal.bellman import ROUNDING, TOLERANCE, Bellman, Evaluated


class Step(NamedTuple):
    """One of Howard's improvements, and the equation v = maxₐ (reward + P v) that it was a step towards."""

    actions: Ints
    action_values: Floats
    reward: Floats
    state_values: Floats
    noise: Floats
    raises_gain: bool = False


def improved(problem: Bellman, now: Evaluated, barred: Bools) -> Step:
    """Raise P g where possible. Failing that, raise r + P h among the actions that keep P g and are not `barred`."""
    surplus = (problem.reward - now.origin) - now.gains[:, None]
    if now.has_one_gain:
        return _raised_bias(problem, now, surplus)
    drift, noise = _gain_drift(problem, now)
    rising = drift > 10 * noise  # well past what the bias step may give away, so that the two do not alternate
    if not rising.any():
        return _raised_bias(problem, now, np.where((drift < -noise) | barred, -np.inf, surplus))
    best = np.where(rising, drift, -np.inf).argmax(axis=1)
    actions = np.where(rising.any(axis=1), best, now.actions)
    return Step(actions, drift, np.where(problem.mdp.mask, 0, -np.inf), now.gains, now.gain_noise, raises_gain=True)


def _gain_drift(problem: Bellman, now: Evaluated) -> tuple[Floats, Floats]:
    """Σₜ P(t|s,a) (g(t) − g(s)) and its rounding error. Equal gains add no error, so rare moves count."""
    steps = problem.differences(now.gains)
    noise = now.gain_noise[problem.next_of_entry] + now.gain_noise[problem.state_of_entry]
    real = np.abs(steps) > noise
    drift = problem.expected(np.where(real, steps, 0))
    drift.ravel()[problem.first_pairs + now.actions] = 0
    return drift, problem.expected(np.where(real, noise, 0))


def _raised_bias(problem: Bellman, now: Evaluated, surplus: Floats) -> Step:
    """Raise surplus + P h. Plain sums serve while they find something, or are accurate."""
    least_noise = TOLERANCE * now.scale
    plain_error = max(ROUNDING, now.long_run.error) * np.abs(now.bias).max()
    if plain_error <= 1e-6 * np.abs(now.reward).max():  # or it would hide most of the improvements
        values = surplus + (problem.mdp.P @ now.bias).reshape(surplus.shape)
        best = values.argmax(axis=1)
        noise = least_noise + plain_error
        better = problem.chosen(values, best) > problem.chosen(values, now.actions) + noise
        if better.any() or plain_error <= least_noise.min():
            return Step(np.where(better, best, now.actions), values, surplus, now.bias, noise)
    values, noise = _precise_values(problem, now, surplus)
    best = (values - noise).argmax(axis=1)
    better = problem.chosen(values - noise, best) > problem.chosen(values + noise, now.actions)
    actions = np.where(better & ~now.trapped, best, now.actions)
    return Step(actions, values, surplus, now.bias, problem.chosen(noise, now.actions))


def _precise_values(problem: Bellman, now: Evaluated, surplus: Floats) -> tuple[Floats, Floats]:
    """r − g + Σₜ P(t|s,a) (h(t) − h(s)) and its rounding error.

    Where the chain nearly decomposes, h is huge and the differences within a cluster lose their digits.
    Solving once more for what is left over restores them.
    """
    values, bias = surplus, now.bias
    size = np.abs(np.where(np.isfinite(surplus), surplus, 0)) + now.scale[:, None]
    size += 1e-8 * np.abs(now.reward).max()  # an iterative solver leaves a trace even where the bias is 0
    best_values, least_noise = surplus, np.full(surplus.shape, np.inf)
    for refinements_left in (2, 1, 0):
        steps = problem.differences(bias)
        values, size = values + problem.expected(steps), size + problem.expected(np.abs(steps)) / 100
        noise = TOLERANCE * size + 1e-15 * np.abs(bias)[:, None] * problem.moving
        # In a very deep trap a further solve only magnifies the rounding.
        sharper = np.einsum("sa->s", noise - 2 * least_noise)[:, None] <= 0
        best_values, least_noise = np.where(sharper, values, best_values), np.where(sharper, noise, least_noise)
        accurate = ROUNDING * np.abs(bias).max() <= TOLERANCE * problem.chosen(size, now.actions).min()
        if accurate or refinements_left == 0 or now.trapped.any():
            break
        bias = now.bias_of(problem.chosen(values, now.actions))
    return best_values, least_noise
