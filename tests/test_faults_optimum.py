"""The optimum must not depend on where the rewards' zero is, or on how unavailable actions are spelt."""

import numpy as np
import pytest
import scipy.sparse as sp
from builders import birth_death, chain_of, kernel, limit_matrix, random_chain, service_queue, sparse_mdp

from stablemix import MDP, evaluate
from stablemix.planning.optimal import solve_optimal
from stablemix.planning.routing import with_one_class


def in_binary_fractions(mdp):
    """Rewards that stay exact when 1e9 is added."""
    return mdp.replace(r=np.round(mdp.r * 2**20) / 2**20)


def tied_mdp(seed):
    """Short hops on a line with few distinct rewards, so that policies tie and have several classes."""
    rng = np.random.default_rng(seed)
    n = rng.integers(6, 20)
    P = np.zeros((n, 3, n))
    for s, a in np.ndindex(n, 3):
        first, second = (s + rng.integers(-2, 3, 2)).clip(0, n - 1)
        chance = rng.choice([1, 0.5, 0.75])
        P[s, a, first] += chance
        P[s, a, second] += 1 - chance
    mask = rng.random((n, 3)) < 0.8
    mask[:, 0] = True
    return MDP(P, -rng.integers(3, size=(n, 3)), mask=mask)


MODELS = {
    "sparse": lambda: in_binary_fractions(sparse_mdp(60, 3, 4)),
    "queue": lambda: in_binary_fractions(service_queue(150)),
    "large": lambda: in_binary_fractions(sparse_mdp(2500, 3, 5)),
}


@pytest.mark.parametrize("offset", [1e9, -1e9])
@pytest.mark.parametrize("name", MODELS)
def test_an_offset_changes_no_action_advantage_or_bias(name, offset):
    mdp = MODELS[name]()
    shifted = mdp.replace(r=mdp.r + offset)
    plain, moved = solve_optimal(mdp), solve_optimal(shifted)
    assert (moved.policy == plain.policy).all()
    assert moved.advantage == pytest.approx(plain.advantage, abs=1e-9)
    before, after = evaluate(mdp, plain.policy), evaluate(shifted, plain.policy)
    assert after.gain - offset == pytest.approx(before.gain, abs=2e-7)
    assert after.bias == pytest.approx(before.bias, abs=1e-9)


@pytest.mark.parametrize("penalty", [1e9, 1e12])
def test_a_penalty_does_what_a_mask_does(penalty):
    for seed in range(290, 375, 2):
        masked = tied_mdp(seed)
        P = np.where(masked.mask[:, :, None], kernel(masked), kernel(masked)[:, :1])
        priced = MDP(P, np.where(masked.mask, masked.r, -penalty), layout="sas")
        expected, found = solve_optimal(masked), solve_optimal(priced)
        assert (found.policy == expected.policy).all(), seed
        assert found.advantage[masked.mask] == pytest.approx(expected.advantage[masked.mask], abs=1e-9), seed


def test_routes_to_the_kept_class_avoid_ruinous_actions():
    """On a line, the actions stay, step down, and jump to state 0 at a price."""
    n = 6
    P = [np.eye(n), np.eye(n)[np.maximum(np.arange(n) - 1, 0)], np.eye(n)[[0] * n]]
    mdp = MDP(P, np.arange(n)[:, None] - [0, 1, 1e9], layout="ass")
    policy = with_one_class(mdp, np.eye(3)[[0] * n], mass=np.eye(n)[0])
    assert policy.argmax(axis=1).tolist() == [0, 1, 1, 1, 1, 1]


def test_a_ruinous_trap_blurs_no_other_gain():
    """From state 0, each action leads to an absorbing state of its own."""
    P = np.tile(np.eye(4)[:, None], (1, 3, 1))
    P[0] = np.eye(4)[1:]
    mdp = MDP(P, [[1, 0, 0], [0.3] * 3, [0.30001] * 3, [-1e12] * 3])
    policy = solve_optimal(mdp).policy
    assert policy[0].argmax() == 1
    assert evaluate(mdp, policy).gain_by_state[:3] == pytest.approx([0.30001, 0.3, 0.30001], abs=1e-15)


def test_advantages_are_those_of_the_policys_own_bias_in_every_state():
    for seed in range(70):
        mdp = tied_mdp(seed)
        for start in (None, np.zeros(mdp.n_states, dtype=int)):
            policy, advantage = solve_optimal(mdp, start=start)
            chain, reward, P = chain_of(mdp, policy), (policy * mdp.r).sum(axis=1), kernel(mdp)
            limit = limit_matrix(chain)
            gains = limit @ reward
            bias = np.linalg.solve(np.eye(len(chain)) - chain + limit, reward - gains)
            drift = P @ gains - gains[:, None]
            assert drift[mdp.mask].max() < 1e-10, seed
            expected = np.where(mdp.mask & (drift > -1e-10), mdp.r + P @ bias - (gains + bias)[:, None], -np.inf)
            assert advantage == pytest.approx(expected, abs=1e-7), seed


def test_a_gain_of_zero_ends_with_the_most_total_reward():
    """A random web of states, a few of which pay, is left in the end for a silent one that mixes slowly."""
    n, rng = 1500, np.random.default_rng(0)
    silent = sp.hstack([sp.csr_array((n, n)), random_chain(n, 2, 9)])
    chains = [sp.vstack([sp.hstack([0.9 * random_chain(n, 2, a), 0.1 * sp.eye_array(n)]), silent]) for a in range(2)]
    reward = np.zeros((2 * n, 2))
    reward[:n] = rng.random((n, 2)) < 0.01
    mdp, totals = MDP(chains, reward, layout="ass"), np.zeros(2 * n)
    for _ in range(400):
        values = reward + (mdp.P @ totals).reshape(-1, 2)
        totals = values.max(axis=1)
    policy, advantage = solve_optimal(mdp)
    assert advantage == pytest.approx(values - totals[:, None], abs=1e-12)
    assert evaluate(mdp, policy).bias == pytest.approx(totals, abs=1e-12)
    assert (evaluate(mdp, policy).gain_by_state == 0).all()


@pytest.mark.parametrize("n", [1500, 3000])
def test_the_best_of_several_deep_wells_is_found(n):
    """One action drifts up and one down, so the best policy holds the state at the highest peak of the reward."""
    place = np.arange(n) / n
    reward = np.sin(11 * place) + 0.2 * place
    mdp = MDP([birth_death(n, 0.45, 0.05), birth_death(n, 0.05, 0.45)], reward, layout="ass")
    for start in (None, np.ones(n, dtype=int)):
        assert evaluate(mdp, solve_optimal(mdp, start=start).policy).gain == pytest.approx(reward.max(), abs=1e-3)
