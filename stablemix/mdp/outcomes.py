"""Add a list of outcomes up into a model's arrays."""

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, Ints, Sparse
from stablemix.mdp.size import check_size


def summed_outcomes(
    pair: Ints, following: Ints, probability: Floats, reward: Floats, shape: tuple[int, int]
) -> tuple[Sparse, Floats, Bools]:
    """P, r and mask, from one entry for each outcome of a pair s*A + a. Repeated outcomes add up.

    A pair is available unless it has no outcome, or its reward is -inf.
    """
    n_pairs = shape[0] * shape[1]
    P = sp.csr_array((probability, (pair, following)), shape=(n_pairs, shape[0]))
    r = expected_rewards(pair, probability, reward, n_pairs)
    mask = (np.bincount(pair, minlength=n_pairs) > 0) & ~np.isneginf(r)
    return P, r.reshape(shape), mask.reshape(shape)


def expected_rewards(pair: Ints, probability: Floats, reward: Floats, n_pairs: int) -> Floats:
    """Each pair's mean reward, free of rounding where all its outcomes pay the same.

    Impossible outcomes do not count, except that -inf marks a pair that has no others as unavailable.
    """
    r = np.zeros(n_pairs)
    r[pair[np.isneginf(reward)]] = -np.inf
    possible = probability > 0
    pair, probability, reward = pair[possible], probability[possible], reward[possible]
    r[pair] = reward
    varied = pair[r[pair] != reward]
    with np.errstate(invalid="ignore", over="ignore"):  # the model's checks name whatever is not finite
        earned, mass = np.bincount(pair, probability * reward, n_pairs), np.bincount(pair, probability, n_pairs)
        r[varied] = earned[varied] / mass[varied]
    return r


def with_restarts(moves: Sparse, ending: Floats, restart: Floats) -> Sparse:
    """P(t|s,a) = moves(t|s,a) + ending(s,a) restart(t): a step that ends the episode leads to a new start.

    `moves` is (S*A, S) and holds the outcomes that go on. `ending` is each pair's probability of the others.
    """
    n_pairs, n_states = moves.shape
    check_size(n_states, n_pairs // n_states, int(np.count_nonzero(ending)) * int(np.count_nonzero(restart)))
    return moves + sp.csr_array(ending[:, None]) @ sp.csr_array(restart[None])
