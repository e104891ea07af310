"""Models in continuous time, which are held uniformised: P = I + Q / rate, with a step every 1 / rate on average."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Labels, Numbers, Sparse, group_sums, row_of_entries, with_data
from stablemix.errors import ModelError
from stablemix.formatting import COUNTABLE
from stablemix.mdp.labels import name_pair
from stablemix.mdp.layouts import pair_rewards
from stablemix.mdp.outcomes import Outcome, Outcomes
from stablemix.parameters import number

# The users' function takes labels of their own types, which only Any admits.
Events: TypeAlias = Callable[[Any, Any], tuple[Iterable[tuple[float, Hashable]], float] | None]

# The rate of steps, over the highest rate of leaving a state. A step that moves with probability p adds the variance
# p(1 − p), which grows with p only up to 1/2. Past that, steps would mix more slowly where the real system is faster.
HEADROOM = 2.0
BALANCED = 1e-9  # of the largest rate: a generator's row sums are 0 up to this


def checked_time(unit: object, rate: object, period: int | None) -> tuple[str | None, float | None]:
    """The `unit` and `rate` of a model."""
    if unit is None and rate is None:
        return None, None
    if not isinstance(unit, str) or not unit.strip() or not unit.isprintable():
        raise ModelError(f'unit must name the unit of time, such as "minute", not {unit!r}.')
    if rate is None:
        raise ModelError("unit is for a model in continuous time. Build one with MDP.from_rates.")
    if period is not None:
        raise ModelError("A model in continuous time has no steps for a clock to count, so it takes no period.")
    singular = unit.removesuffix("s")
    return singular if singular in COUNTABLE else unit, number("rate", rate, 1e-300)


def check_lazy(P: Sparse, available: Bools, states: Labels, actions: Labels) -> None:
    """Times are computed on the assumption that a step stays put as often as `uniformised` makes it."""
    pairs = np.flatnonzero(available)
    restless = pairs[P[pairs, pairs // available.shape[1]] < 1 - 1 / HEADROOM - BALANCED]
    if len(restless):
        raise ModelError(
            f"{name_pair(states, actions, restless[0])}: in continuous time, P must stay put at least half the time. "
            "To change the rates, build the model again with MDP.from_rates."
        )


def uniformised(
    Q: Sparse, r: Numbers | None, allowed: Bools, states: Labels, actions: Labels, layout: str | None
) -> tuple[Sparse, Floats, float]:
    """P, r and the rate of steps, from (S*A, S) rates. The diagonal does not count, nor do the unavailable pairs.

    Those have a reward of -inf in the result.
    """
    pairs, n_actions = row_of_entries(Q), len(actions)
    kept = np.flatnonzero(allowed)
    staying = sp.csr_array((np.ones(len(kept)), (kept, kept // n_actions)), shape=Q.shape)
    reward = np.where(allowed, pair_rewards(r, staying, states, actions, layout, described=True), -np.inf)
    available = ~np.isneginf(reward)
    _refuse_transposed(Q, n_actions)
    rates = np.where(available.ravel()[pairs] & (Q.indices != pairs // n_actions), Q.data, 0.0)
    bad = np.flatnonzero(~((rates >= 0) & np.isfinite(rates)))
    if len(bad):
        raise ModelError(
            f"{name_pair(states, actions, pairs[bad[0]])}: the rate to state {states[Q.indices[bad[0]]]!r} is "
            f"{rates[bad[0]]:g}, but it must be finite and 0 or more."
        )
    leaving = group_sums(pairs, rates, Q.shape[0])
    rate = HEADROOM * float(leaving.max()) or 1.0
    P = with_data(Q, rates / rate) + sp.diags_array(1 - leaving / rate) @ staying
    when_moving = pair_rewards(r, P, states, actions, layout, described=True)
    if not np.array_equal(reward[available], when_moving[available], equal_nan=True):
        raise ModelError(
            "r depends on the next state, but must be per unit of time. For sums R that are paid at each move, "
            "add (Q * R).sum(axis=-1), without the diagonal, to an (S, A) array."
        )
    return P, reward, rate


def _refuse_transposed(Q: Sparse, n_actions: int) -> None:
    """The forward equation is often written dp/dt = Q p, and ignoring that Q's diagonal would reverse every move."""
    if not np.isfinite(Q.data).all():
        return
    noise = BALANCED * np.abs(Q.data).max(initial=0)
    columns: Floats = group_sums(row_of_entries(Q) % n_actions * Q.shape[1] + Q.indices, Q.data, Q.shape[0])
    if np.abs(columns).max() <= noise < np.abs(Q.sum(axis=1)).max():
        raise ModelError(
            "Q looks transposed: its columns sum to 0, but its rows do not. A row must hold the rates out of a state."
        )


def as_outcomes(events: Events) -> Outcomes:
    """The events as outcomes to explore, with rates for probabilities. One that stays put carries the reward."""

    def outcomes(state: Hashable, action: Hashable) -> list[Outcome]:
        found = events(state, action)
        if found is None:
            return []
        try:
            moves, reward = found
            listed = [(float(rate), following, float(reward)) for rate, following in moves]
            hash(tuple(listed))
            if all(0 <= rate < math.inf for rate, _, _ in listed):
                return [*listed, (1.0, state, float(reward))]
        except (TypeError, ValueError):
            pass
        raise ModelError(
            f"State {state!r}, action {action!r}: the function must return ([(rate, next state), ...], reward per unit "
            f"of time), with finite rates of 0 or more, or None if the action is unavailable. It returned {found!r}."
        )

    return outcomes
