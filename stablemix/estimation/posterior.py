"""Draw models that could have given the observed counts."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Ints, group_sums
from stablemix.estimation.tally import Tally
from stablemix.mdp import MDP
from stablemix.mdp.outcomes import summed_outcomes


class Posterior:
    """Each row of P is Dirichlet(counts), and each mean reward is Student's t around the observed one.

    A row may also have outcomes that were never seen. So in half of the draws every row gets up to one more count,
    on its own state or on one that some action was seen to lead to from there. A prior over all states would be
    dense, and would make every chain mix fast.
    """

    def __init__(self, mdp: MDP, tally: Tally, seed: Any) -> None:
        self.mdp, self.tally, self._rng = mdp, tally, np.random.default_rng(seed)
        self._pairs = np.flatnonzero(tally.tries)
        self._nearby = (tally.graph() + sp.eye_array(mdp.n_states)).tocsr()
        self._reward_error, self._freedom = _reward_errors(tally, self._pairs)

    def draw(self) -> MDP:
        tally, pairs, rng = self.tally, self._pairs, self._rng
        pair = np.r_[tally.pair, pairs]
        weight = np.asarray(rng.gamma(np.r_[tally.count, np.full(len(pairs), max(rng.uniform(-1, 1), 0))]))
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
        states, rows = self._pairs // self.mdp.n_actions, self._nearby.indptr
        return self._nearby.indices[self._rng.integers(rows[states], rows[states + 1])]


def _reward_errors(tally: Tally, pairs: Ints) -> tuple[Floats, Floats]:
    """The standard error of each pair's reward given the next state, and its degrees of freedom.

    The variance of all pairs together counts as two more observations, so that a pair tried once is not certain.
    """
    scatter, freedom = tally.per_pair(tally.scatter)[pairs], tally.per_pair(tally.count - 1)[pairs]
    pooled = scatter.sum() / max(freedom.sum(), 1)
    return np.sqrt((scatter + 2 * pooled) / (freedom + 2) / tally.tries.ravel()[pairs]), freedom + 2
