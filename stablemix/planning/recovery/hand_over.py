"""The policy that a schedule hands over to: where it settles, what leaving it costs, and how high a quantity gets.

All of it is on the model's analysed states. M is the policy's chain, and f a quantity's mean in each state.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.chains.mixing import evolve
from stablemix.evaluation import Evaluation

ROUNDING = 1e-12  # of a quantity's range: what sums over many states and steps can be off by
REPEATED = 1e-15  # of their size: two vectors this close are one and the same in floating point
SAME_GAIN = 1e-9  # of the range of the gains
MOST_STEPS_AHEAD = 20_000  # about a second's work on a large model
MOST_FORECAST_ENTRIES = 2_000_000  # the solver multiplies by the forecasts twice in each of its passes


def target_law(then: Evaluation, start: Floats, steps: int) -> Floats:
    """The law that a fleet must be near when it is handed over, `steps` steps after it was in `start`."""
    return then.chain.settled(start, steps)


def steady_laws(then: Evaluation, start: Floats) -> Floats:
    """The laws that a settled fleet passes through, one a row. Limits after the hand-over are proven against them."""
    return then.chain.steady_cycle(start)


def steady_peak(then: Evaluation, start: Floats, table: Floats) -> float:
    """The highest mean of an (S, A) table over a settled fleet."""
    return float((steady_laws(then, start) @ by_state(then, table)).max())


def by_state(then: Evaluation, table: Floats) -> Floats:
    """f(s) = Σₐ π(a|s) table(s, a)."""
    return (then.policy * table).sum(axis=1)


def regrets(then: Evaluation) -> Floats:
    """g + h(s) − r(s, a) − (P h)(s, a): the total reward lost by taking a once in s, and following the policy after.

    It is infinite where the action is unavailable, or leads for good to states with another gain.
    """
    mdp, gains = then.mdp, then.gain_by_state
    advantages = (mdp.r - gains[:, None]) + (mdp.P @ then.bias).reshape(mdp.r.shape)
    excess = gains - gains.min()
    drift = (mdp.P @ excess).reshape(mdp.r.shape) - excess[:, None]
    keeps_gain = np.abs(drift) <= SAME_GAIN * excess.max() + ROUNDING * np.abs(gains).max()
    # The policy's own mean is h(s). Taking that, not h, makes the regret of a sure action exactly 0.
    regret = by_state(then, advantages)[:, None] - advantages
    return np.where(mdp.mask & (keeps_gain | (then.policy > 0)), regret, np.inf)


class Forecasts(NamedTuple):
    """A law μ within `radius` of the target keeps a limit for ever if μ·row is within the limit for each of `rows`."""

    rows: Floats
    radius: float


def forecasts(then: Evaluation, start: Floats, steps: int, table: Floats, bound: float, epsilon: float) -> Forecasts:
    """Finitely many conditions on the law μ at the hand-over, under which a table's mean never exceeds `bound`.

    With η the target, the mean j steps later is

        μ·Mʲf = η·Mʲf + (μ − η)·Mʲf ≤ steady peak + TV(μ, η) · span(Mʲf).

    With a clock, μ and η have the same mass in each hour, so the span is the largest within an hour. M averages, so
    the span never grows. Once the right side is within the bound, it is so for every later j, and only the earlier Mʲf
    are conditions. Under a periodic chain the span may stay large, but then the Mʲf repeat. If neither happens within
    the work allowed, the radius is cut to what makes the right side hold.
    """
    means, target = by_state(then, table), target_law(then, start, steps)
    size = np.ptp(means)
    room = max(bound - steady_peak(then, start, table), 0.0) + ROUNDING * size
    rows: list[Floats] = []
    radius = epsilon
    for ahead, forecast in enumerate(_until_repeated(evolve(then.chain.matrix, means), np.abs(means).max())):
        span = _span(forecast, then.chain.phase)
        if epsilon * span <= room:
            break
        if ahead == MOST_STEPS_AHEAD or len(rows) * len(forecast) >= MOST_FORECAST_ENTRIES:
            radius = room / span
            break
        if highest_nearby(forecast, target, epsilon) > bound:
            rows.append(forecast)
    return Forecasts(np.reshape(rows, (len(rows), len(target))), radius)


def _span(values: Floats, phase: Ints) -> float:
    """The largest difference between the values of two states at the same hour."""
    lowest = np.full(phase.max() + 1, np.inf)
    np.minimum.at(lowest, phase, values)
    return float((values - lowest[phase]).max())


def _until_repeated(vectors: Iterable[Floats], size: float) -> Iterator[Floats]:
    """Iterates of a chain, up to one that repeats an earlier one. As in Brent's method, each 2ᵏ-th is remembered."""
    remembered = None
    for count, vector in enumerate(vectors, 1):
        if remembered is not None and np.abs(vector - remembered).max() <= REPEATED * size:
            return
        yield vector
        if count.bit_count() == 1:
            remembered = vector


def highest_nearby(values: Floats, law: Floats, radius: float) -> float:
    """The largest μ·values over the laws μ within `radius` of `law`: move that much mass from the lowest to the top."""
    order = np.argsort(values)
    moved = np.diff(np.minimum(np.cumsum(law[order]), radius), prepend=0.0)
    return float(law @ values + moved @ (values.max() - values[order]))


def highest_ever(then: Evaluation, law: Floats, table: Floats, so_far: float = -np.inf) -> float:
    """The highest mean of a table at any step of following the policy from `law`, or `so_far` if that is higher.

    The walk ends when steady peak + TV · span(f) shows that nothing higher can follow, when the laws repeat, or else
    after `MOST_STEPS_AHEAD`.
    """
    means, steady = by_state(then, table), steady_peak(then, law, table)
    highest, span = max(so_far, steady), np.ptp(means)
    deviations = evolve(then.chain.forward, law - target_law(then, law, 0))
    laws = _until_repeated(evolve(then.chain.forward, law), 1.0)
    for _, now, deviation in zip(range(MOST_STEPS_AHEAD), laws, deviations, strict=False):
        highest = max(highest, float(now @ means))
        if steady + span * np.abs(deviation).sum() / 2 <= highest + ROUNDING * span:
            break
    return highest
