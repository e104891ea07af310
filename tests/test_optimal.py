import numpy as np
import pytest
import scipy.sparse as sp
from builders import (
    awkward_mdp,
    birth_death,
    chain_of,
    deterministic_policies,
    gains_of,
    limit_matrix,
    plain_slem,
    random_chain,
    random_mdp,
    service_queue,
)
from scipy.optimize import linprog

from stablemix import MDP, ModelError, evaluate, optimal_plan


def lp_gain(mdp):
    balance = mdp.P.T - sp.kron(sp.eye_array(mdp.n_states), np.ones((1, mdp.n_actions)))
    equalities = sp.vstack([balance, np.ones((1, mdp.r.size))])
    return -linprog(-mdp.r.ravel(), A_eq=equalities, b_eq=np.r_[np.zeros(mdp.n_states), 1]).fun


def has_one_class(mdp, policy):
    return np.ptp(limit_matrix(chain_of(mdp, policy)), axis=0).max() < 1e-9


def test_tijms_maintenance_example():
    P, r = np.zeros((6, 2, 6)), np.full((6, 2), -np.inf)
    P[:4, 0, :5] = [[0.9, 0.1, 0, 0, 0], [0, 0.8, 0.1, 0.05, 0.05], [0, 0, 0.7, 0.1, 0.2], [0, 0, 0, 0.5, 0.5]]
    P[[1, 2, 3, 5], 1, 0] = P[4, 1, 5] = 1
    r[:4, 0], r[1:, 1] = 0, [-7, -7, -5, -10, 0]
    assert optimal_plan(MDP(P, r)).gain == pytest.approx(-0.4337899543, abs=1e-10)


@pytest.mark.parametrize(
    "P, r, gains",
    [
        ([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]], [[5, 10], [-1, 2]], [35 / 9] * 2),
        ([[[0, 1], [1, 0]]], [1, 0], [0.5, 0.5]),
        ([[[1, 0], [0, 1]]], [1, 0], [1, 0]),
        ([[[0, 1, 0], [1, 0, 0], [1, 0, 0]], [[0, 1, 0], [0, 0, 1], [1, 0, 0]]], [0, 0, 1], [1 / 3] * 3),
    ],
)
def test_known_gains(P, r, gains):
    plan = optimal_plan(MDP(P, r, layout="ass"))
    assert plan.gain_by_state == pytest.approx(gains, abs=1e-12)
    assert plan.gain == pytest.approx(np.mean(gains), abs=1e-12)


def test_every_structure_agrees_with_enumeration():
    split = tied = 0
    for seed in range(400):
        mdp = awkward_mdp(seed)
        policies = list(deterministic_policies(mdp))
        gains = np.array([gains_of(mdp, policy) for policy in policies])
        best, plan = gains.max(axis=0), optimal_plan(mdp)
        assert plan.gain_by_state == pytest.approx(best, abs=1e-9), seed
        assert gains_of(mdp, plan.policy) == pytest.approx(best, abs=1e-9), seed
        single = [has_one_class(mdp, p) for p, g in zip(policies, gains, strict=True) if np.allclose(g, best)]
        assert has_one_class(mdp, plan.policy) == any(single), seed
        split, tied = split + (np.ptp(best) > 1e-6), tied + (any(single) and not all(single))
    assert split > 10
    assert tied > 10


def test_evaluate_on_every_structure():
    for seed in range(150):
        mdp = awkward_mdp(seed)
        policy = np.random.default_rng(seed).choice([1e-9, 0.3, 1], mdp.mask.shape) * mdp.mask
        policy *= policy > 1e-3 * policy.max(axis=1, keepdims=True)
        policy /= policy.sum(axis=1, keepdims=True)
        result, chain = evaluate(mdp, policy), chain_of(mdp, policy)
        assert result.gain_by_state == pytest.approx(gains_of(mdp, policy), abs=1e-9), seed
        assert result.stationary == pytest.approx(limit_matrix(chain).mean(axis=0), abs=1e-9), seed
        assert result.gain == pytest.approx((result.occupancy * mdp.r).sum(), abs=1e-9), seed
        assert result.slem == pytest.approx(plain_slem(chain) if len(chain) > 1 else 0, abs=1e-3), seed


@pytest.mark.parametrize("coupling", [1e-6, 1e-11, 1e-15])
def test_nearly_decomposable_models_agree_with_enumeration(coupling):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        P = rng.dirichlet(np.ones(3), (6, 2, 2)).reshape(6, 2, 6)
        P[:3, :, 3:] *= coupling * rng.random((3, 2, 1))
        P[3:, :, :3] *= coupling * rng.random((3, 2, 1))
        mdp = MDP(P / P.sum(axis=2, keepdims=True), rng.random((6, 2)))
        best = max(gains_of(mdp, policy)[0] for policy in deterministic_policies(mdp))
        assert optimal_plan(mdp).gain == pytest.approx(best, abs=1e-9), seed


def test_a_rare_absorption_decides_the_gain():
    P = [[[1 - 1e-14, 1e-14], [0, 1]], [[1, 0], [0, 1]]]
    assert optimal_plan(MDP(P, [[5, 1], [-3, -3]], layout="ass")).gain_by_state == pytest.approx([1, -3])
    assert optimal_plan(MDP(P, [[-5, 1], [3, 3]], layout="ass")).gain_by_state == pytest.approx([3, 3])


def test_a_far_reward_upstream_is_found():
    n = 2000
    reward = np.zeros((n, 2))
    reward[0, 0], reward[-1, 1] = 0.01, 1
    mdp = MDP([birth_death(n, 0.0, 1.0), birth_death(n, 0.3, 0.1)], reward, layout="ass")
    assert optimal_plan(mdp).gain == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "mdp",
    [
        random_mdp(30, 4, 0),
        service_queue(500),
        MDP([random_chain(300, 2, k) for k in range(3)], np.random.default_rng(0).random((300, 3)), layout="ass"),
    ],
)
def test_gain_agrees_with_the_linear_program(mdp):
    assert optimal_plan(mdp).gain == pytest.approx(lp_gain(mdp), abs=1e-6)


@pytest.mark.parametrize("far_reward, gain", [(1, 2 / 3), (0.012, 0.01)])
def test_a_trap_too_deep_for_floating_point(far_reward, gain):
    """Action 0 drifts up, so the first policy is all but closed at the far end, whether or not that pays."""
    n = 1500
    reward = np.zeros((n, 2))
    reward[0, 1], reward[-1, 0] = 0.01, far_reward
    mdp = MDP([birth_death(n, 0.3, 0.1), birth_death(n, 0.0, 1.0)], reward, layout="ass")
    assert optimal_plan(mdp).gain == pytest.approx(gain)


def test_a_huge_penalty_does_not_blur_small_differences():
    mdp = random_mdp(5, 3, 1)
    reward = np.where([0, 0, 1], -1e12, mdp.r * 1e-3)
    best = max(gains_of(mdp.replace(r=reward), policy)[0] for policy in deterministic_policies(mdp))
    assert optimal_plan(mdp.replace(r=reward)).gain == pytest.approx(best, rel=1e-9)


def test_unreachable_states_are_left_out():
    P = np.zeros((4, 1, 4))
    P[0, 0, [0, 1]] = P[1, 0, [1, 2]] = 0.5
    P[2, 0, 2] = P[3, 0, 3] = 1
    plan = optimal_plan(MDP(P, [0, 1, 0, 9], initial=0).continuing([2]))
    assert plan.policy.shape == (4, 1)
    assert plan.stationary == pytest.approx([0.5, 0.5, 0, 0])
    assert (plan.gain, plan.slem, plan.mixing_time()) == pytest.approx((0.5, 0, 1))
    with pytest.raises(ModelError, match="state 3, which the task can never reach"):
        plan.mixing_time(start=3)


def test_starts_are_labels_and_have_their_own_limits():
    ring = evaluate(MDP(birth_death(10, 0.2, 0.5).toarray()[:, None], states=range(1, 11)), [0] * 10)
    assert ring.worst_start() == 10
    assert ring.mixing_time(start=ring.worst_start()) == ring.mixing_time()
    split = evaluate(MDP([[[0, 1, 0]], [[0, 1, 0]], [[0, 0, 1]]]), [0] * 3)
    assert (split.mixing_time(start=0), split.mixing_time()) == (1, np.inf)
