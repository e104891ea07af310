"""Draw models that could have given the observed counts."""

from typing import Any

import numpy as np

from stablemix.arrays import Floats, Ints, group_sums
from stablemix.estimation.tally import Tally
from stablemix.mdp import MDP
from stablemix.mdp.outcomes import summed_outcomes


class Posterior:
    """Each row of P is Dirichlet(counts), and each mean reward is Student's t around the observed one.

    A row may also have outcomes that were never seen. So in half of the draws every row gets a fraction of one more
    count, either on its own state or on where its action leads in two steps. A prior over all states would be dense,
    and would make every chain mix fast.
    """

    def __init__(self, mdp: MDP, tally: Tally, seed: Any) -> None:
        self.mdp, self.tally, self._rng = mdp, tally, np.random.default_rng(seed)
        self._pairs = np.flatnonzero(tally.tries)
        self._onward, self._unseen = _onward_entries(tally), _unseen_counts(tally, self._pairs)
        self._reward_error, self._freedom = _reward_errors(tally, self._pairs)

    def draw(self) -> MDP:
        tally, pairs, rng = self.tally, self._pairs, self._rng
        pair = np.r_[tally.pair, pairs]
        weight = np.asarray(rng.gamma(np.r_[tally.count, self._unseen * max(rng.uniform(-1, 1), 0)]))
        weight[weight < 1e-9] = 0
        P, r, mask = summed_outcomes(
            pair,
            np.r_[tally.following, self._surprises()],
            weight / group_sums(pair, weight)[pair],
            np.r_[tally.reward, self.mdp.r.ravel()[pairs]],
            tally.shape,
        )
        noise = group_sums(pairs, self._reward_error * rng.standard_t(self._freedom), r.size).reshape(r.shape)
        return MDP(P, r + noise, mask=mask, initial=self.mdp.initial)

    def _surprises(self) -> Ints:
        rng, (first, end) = self._rng, self._onward
        entries = rng.integers(*_entries_of(self.tally, self._pairs, self._pairs + 1))
        further = self.tally.following[rng.integers(first[entries], end[entries])]
        return np.where(rng.random(len(entries)) < 0.5, self.tally.state[entries], further)


def _entries_of(tally: Tally, first_pair: Ints, end_pair: Ints) -> tuple[Ints, Ints]:
    return np.searchsorted(tally.pair, first_pair), np.searchsorted(tally.pair, end_pair)


def _onward_entries(tally: Tally) -> tuple[Ints, Ints]:
    """For each entry, the range of those that repeat its action from its next state, or else of its own pair's.

    A pair that was only ever seen to stay put borrows the entries of all its state's actions.
    """
    n_actions = tally.shape[1]
    again = tally.following * n_actions + tally.pair % n_actions
    again = np.where(tally.tries.ravel()[again] > 0, again, tally.pair)
    stuck = (tally.following == tally.state) & (tally.frequency == 1)
    first = np.where(stuck, tally.state * n_actions, again)
    return _entries_of(tally, first, first + np.where(stuck, n_actions, 1))


def _unseen_counts(tally: Tally, pairs: Ints) -> Floats:
    """The most that each pair's unseen outcome may count: 2α, up to 1, with α estimated for each action.

    n draws from a Dirichlet process show about 1 + α log n distinct outcomes. So α is near 0 for an action that
    has been deterministic in many states.
    """
    action = pairs % tally.shape[1]
    extra = group_sums(action, tally.per_pair(np.ones(len(tally.pair)))[pairs] - 1)
    chances = group_sums(action, np.log(tally.tries.ravel()[pairs]))
    return np.minimum(2 * (extra + 1) / (chances + 1), 1)[action]


def _reward_errors(tally: Tally, pairs: Ints) -> tuple[Floats, Floats]:
    """The standard error of each pair's reward given the next state, and its degrees of freedom.

    The variance of all pairs together counts as two more observations, so that a pair tried once is not certain.
    """
    scatter, freedom = tally.per_pair(tally.scatter)[pairs], tally.per_pair(tally.count - 1)[pairs]
    pooled = scatter.sum() / max(freedom.sum(), 1)
    return np.sqrt((scatter + 2 * pooled) / (freedom + 2) / tally.tries.ravel()[pairs]), freedom + 2
