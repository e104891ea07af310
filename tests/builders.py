"""Small models and plain reference computations that the tests share. None of this uses stablemix's numerics."""

import itertools

import mpmath
import numpy as np
import scipy.sparse as sp

from stablemix import MDP


def birth_death(n, up, down):
    up, down = np.broadcast_to(up, n - 1), np.broadcast_to(down, n - 1)
    return sp.diags_array([down, 1 - np.r_[up, 0] - np.r_[0, down], up], offsets=[-1, 0, 1], format="csr")


def shuffled(matrix, seed=0):
    order = np.random.default_rng(seed).permutation(matrix.shape[0])
    return matrix[order][:, order]


def random_chain(n, branching, seed):
    """Irreducible, because it holds a cycle through every state."""
    rng = np.random.default_rng(seed)
    columns = np.column_stack([np.roll(np.arange(n), -1), rng.integers(n, size=(n, branching - 1))])
    weights = rng.dirichlet(np.ones(branching), n)
    return sp.csr_array((weights.ravel(), (np.repeat(np.arange(n), branching), columns.ravel())), shape=(n, n))


def random_mdp(n_states, n_actions, seed, concentration=0.3):
    """Every transition is possible, so every policy is ergodic."""
    rng = np.random.default_rng(seed)
    P = 0.99 * rng.dirichlet(np.full(n_states, concentration), (n_states, n_actions)) + 0.01 / n_states
    return MDP(P, rng.random((n_states, n_actions)), layout="sas")


def awkward_mdp(seed):
    """One or two successors a pair, masks and tied rewards: periodic, transient and multichain cases all occur."""
    rng = np.random.default_rng(seed)
    n_states, n_actions = rng.integers(1, 6), rng.integers(1, 4)
    P = np.zeros((n_states, n_actions, n_states))
    for s, a in np.ndindex(n_states, n_actions):
        first, second = rng.integers(s if rng.random() < 0.5 else 0, n_states, size=2)
        chance = rng.choice([1, 1, 0.5, 0.875])
        P[s, a, first] += chance
        P[s, a, second] += 1 - chance
    mask = rng.random((n_states, n_actions)) < 0.8
    mask[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    return MDP(P, rng.integers(-2, 3, size=(n_states, n_actions)), mask=mask, layout="sas")


def service_queue(places, arrival=0.35):
    """A birth-death queue with a slow and a fast server, and a holding cost."""
    chains = [birth_death(places, arrival * (1 - rate), rate * (1 - arrival)) for rate in (0.25, 0.65)]
    return MDP(chains, 2 - np.arange(places)[:, None] / places - [0, 0.6], layout="ass")


def kernel(mdp):
    return mdp.P.toarray().reshape(mdp.n_states, mdp.n_actions, mdp.n_states)


def chain_of(mdp, policy):
    return np.einsum("sa,sat->st", policy, kernel(mdp))


def limit_matrix(chain):
    """The Cesàro limit, as a very high power of the lazy chain."""
    power = (np.eye(len(chain)) + chain) / 2
    for _ in range(70):
        power = power @ power
        power /= power.sum(axis=1, keepdims=True)
    return power


def gains_of(mdp, policy):
    return limit_matrix(chain_of(mdp, policy)) @ (policy * mdp.r).sum(axis=1)


def deterministic_policies(mdp):
    for actions in itertools.product(*map(np.flatnonzero, mdp.mask)):
        yield np.eye(mdp.n_actions)[list(actions)]


def plain_slem(chain):
    return np.sort(np.abs(np.linalg.eigvals(chain)))[-2]


def precise_slem(chain, bits=200):
    with mpmath.workprec(bits):
        values = mpmath.eig(mpmath.matrix(np.asarray(chain).tolist()), left=False, right=False)
        return float(sorted(map(abs, values))[-2])


def plain_mixing_time(chain, epsilon=0.25, start=None):
    target, laws = limit_matrix(chain)[0], np.eye(len(chain)) if start is None else np.atleast_2d(start)
    for t in itertools.count():
        if np.abs(laws - target).sum(axis=1).max() / 2 <= epsilon:
            return t
        laws = laws @ chain


def sparse_mdp(n_states, n_actions, seed):
    """Two successors a pair, so that the optimum usually leaves some states transient."""
    rng = np.random.default_rng(seed)
    chains = [shuffled(random_chain(n_states, 2, rng.integers(10**6)), rng.integers(10**6)) for _ in range(n_actions)]
    return MDP(chains, rng.random((n_states, n_actions)), layout="ass")


def occupancy_of(mdp, policy):
    return limit_matrix(chain_of(mdp, policy))[0][:, None] * policy


def plain_distances(chain, until=1e-9, start=None):
    """The total variation from the worst start, or the given one, at every step until it is negligible."""
    target, laws, found = limit_matrix(chain)[0], np.eye(len(chain)) if start is None else np.atleast_2d(start), [1]
    while found[-1] > until:
        found.append(np.abs(laws - target).sum(axis=1).max() / 2)
        laws = laws @ chain
    return np.array(found[1:])


def with_action(mdp, law, reward):
    """The model with one more action, which leads from every state to this law."""
    P = np.concatenate([kernel(mdp), np.tile(law, (mdp.n_states, 1, 1))], axis=1)
    r = np.column_stack([np.where(mdp.mask, mdp.r, -np.inf), np.full(mdp.n_states, reward)])
    return MDP(P, r, states=mdp.states, actions=[*mdp.actions, "extra"], layout="sas")


def priced(mdp, price):
    """The model with its unavailable actions made available: they stay put, at a price."""
    P = np.where(mdp.mask[:, :, None], kernel(mdp), np.eye(mdp.n_states)[:, None])
    return MDP(P, np.where(mdp.mask, mdp.r, -price), states=mdp.states, actions=mdp.actions, layout="sas")
