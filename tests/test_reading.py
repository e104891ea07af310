"""`MDP.from_env` gives the model that `step` samples, or names what prevents it."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse as sp
from gymnasium import wrappers

from stablemix import MDP, Continuing, ModelError, RecordHistograms, optimal_plan

RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(3), (3, 2)), RNG.random((3, 2))


class Stated(gym.Env):
    def __init__(self, start=0, **attributes):
        self.observation_space, self.action_space = (gym.spaces.Discrete(n, start=start) for n in (3, 2))
        vars(self).update(attributes)


class Meddling(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)


class MeddlingLimit(wrappers.TimeLimit):
    def step(self, action):
        return super().step(0)


def dense_restart_model(env, pay=float):
    bare = env.unwrapped
    shape = bare.observation_space.n, bare.action_space.n
    P, r, stay = np.zeros((*shape, shape[0])), np.zeros(shape), np.eye(shape[0])
    for s, a in np.ndindex(shape):
        P[s, a] = sum(p * (bare.initial_state_distrib if ends else stay[t]) for p, t, _, ends in bare.P[s][a])
        r[s, a] = sum(p * pay(reward) for p, _, reward, _ in bare.P[s][a])
    return P, r


def assert_model(mdp, P, r):
    np.testing.assert_allclose(mdp.P.toarray().reshape(P.shape), P, atol=1e-12)
    np.testing.assert_allclose(mdp.r, r, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "observations", "reachable", "gain"),
    [
        ("FrozenLake-v1", 16, 11, 0.0179738562),
        ("FrozenLake8x8-v1", 64, 53, 0.0106141438),
        ("CliffWalking-v1", 48, 37, -1),
        ("CliffWalkingSlippery-v1", 48, 37, -1),
        ("Taxi-v4", 500, 400, 0.6067329763),
    ],
)
def test_toy_text_tasks(name, observations, reachable, gain):
    plan = optimal_plan(gym.make(name))
    assert (len(plan.policy), len(plan.mdp.analysed)) == (observations, reachable)
    assert plan.gain == pytest.approx(gain, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {"is_slippery": False}),
        ("FrozenLake-v1", {"success_rate": 1.0}),
        ("FrozenLake-v1", {"success_rate": 0.8, "reward_schedule": (5, -2, -0.1), "desc": ["SFS", "HFG"]}),
        ("CliffWalking-v1", {"is_slippery": True}),
        ("Taxi-v4", {"is_rainy": True, "rainy_probability": 0.7}),
    ],
)
def test_toy_text_options(name, options):
    env = gym.make(name, **options)
    assert_model(MDP.from_env(env), *dense_restart_model(env))


def test_reward_functions_apply_to_each_outcome_from_the_inside_out():
    env = wrappers.TransformReward(wrappers.ClipReward(gym.make("CliffWalkingSlippery-v1"), -5, 5), lambda r: r * r + 1)
    assert_model(MDP.from_env(env), *dense_restart_model(env, lambda r: max(r, -5) ** 2 + 1))


def test_any_reward_function_is_exact_on_our_environments():
    env = wrappers.ClipReward(gym.make("stablemix/Forest-v0"), 0.5, 3)
    assert (MDP.from_env(env).r == env.unwrapped.r.clip(0.5, 3)).all()


def test_only_linear_functions_apply_to_mean_rewards():
    assert_model(MDP.from_env(wrappers.TransformReward(Stated(P=P, r=R), lambda r: 10 * r - 1)), P, 10 * R - 1)
    for function in (abs, np.log, lambda r: min(r, 5)):
        with pytest.raises(ModelError, match="TransformReward is not linear"):
            MDP.from_env(wrappers.TransformReward(Stated(P=P, r=R), function))


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (wrappers.NormalizeReward, "NormalizeReward"),
        (wrappers.FlattenObservation, "FlattenObservation"),
        (wrappers.Autoreset, "Autoreset"),
        (lambda env: wrappers.StickyAction(env, 0.5), "StickyAction"),
        (lambda env: wrappers.TransformAction(env, lambda a: 3 - a, None), "TransformAction"),
        (lambda env: wrappers.TransformObservation(env, lambda s: 15 - s, None), "TransformObservation"),
        (lambda env: wrappers.TransformReward(env, lambda r: r + RNG.random()), "TransformReward"),
        (Meddling, "Meddling"),
        (lambda env: MeddlingLimit(env, 5), "MeddlingLimit"),
    ],
)
def test_wrappers_that_cannot_be_modelled_are_refused_by_name(wrap, name):
    with pytest.raises(ModelError, match=name):
        MDP.from_env(wrappers.TimeLimit(wrap(gym.make("FrozenLake-v1")), 10))


def test_harmless_wrappers_are_accepted():
    class Labelled(gym.Wrapper):
        label = "lake"

    vouched = Meddling(gym.make("FrozenLake-v1"))
    vouched.preserves_model = True
    env = RecordHistograms(wrappers.RecordEpisodeStatistics(Continuing(Labelled(vouched))))
    assert_model(MDP.from_env(env), *dense_restart_model(env))


def test_a_wrapper_may_state_its_own_model():
    env = Meddling(Stated(P=P, r=R))
    env.P, env.r = P[:, ::-1], -R
    assert_model(MDP.from_env(wrappers.TimeLimit(env, 5)), P[:, ::-1], -R)


@pytest.mark.parametrize("given", [P, P.tolist(), sp.csr_array(P.reshape(6, 3)), P.transpose(1, 0, 2)])
def test_arrays_with_spaces_that_start_anywhere(given):
    mdp = MDP.from_env(Stated(start=-1, P=given, r=R))
    assert (mdp.states, mdp.actions) == (range(-1, 2), range(-1, 1))
    assert_model(mdp, P, R)


def test_outcome_lists_with_spaces_that_start_anywhere():
    lists = {
        s + 5: {a + 5: [(P[s, a, t], t + 5, R[s, a], False) for t in range(3)] for a in range(2)} for s in range(3)
    }
    assert_model(MDP.from_env(Stated(start=5, P=lists)), P, R)


def test_a_mask_is_read():
    assert (MDP.from_env(Stated(P=P, r=R, mask=R.min() < R)).mask == (R.min() < R)).all()


@pytest.mark.parametrize("mode", [None, "sync"])
def test_vector_environments(mode):
    envs = wrappers.vector.RecordEpisodeStatistics(gym.make_vec("stablemix/Forest-v0", 2, mode, ages=3))
    assert optimal_plan(envs).gain == pytest.approx(3.24)
    with pytest.raises(ModelError, match="NormalizeReward"):
        MDP.from_env(wrappers.vector.NormalizeReward(envs))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gym.make("Blackjack-v1"), "BlackjackEnv does not state its model"),
        (lambda: gym.make("CartPole-v1"), "CartPoleEnv has no finite model.*Box"),
        (lambda: "FrozenLake-v1", "gymnasium.make"),
        (lambda: None, "not NoneType"),
        (Stated, "no attribute P"),
        (lambda: Stated(P=P), "no attribute r"),
        (lambda: Stated(P=2 * P, r=R), "Stated.*State 0, action 0.*sum to 2"),
        (lambda: Stated(P=np.ones((1, 2, 1)), r=[[0, 0]]), "3 observations"),
        (lambda: Stated(P={0: {0: [(1.0, 7, 0, False)]}}), r"P\[0\]\[0\]"),
        (lambda: Stated(P=[[[(1.0, 0, 0, True)]] * 2] * 3), "initial_state_distrib"),
        (lambda: Continuing(Stated(P=P, r=R)), "where episodes end"),
        (lambda: gym.vector.SyncVectorEnv([lambda: Stated(P=P, r=R), lambda: Stated(P=P, r=-R)]), "different models"),
    ],
)
def test_what_has_no_model_says_why(make, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_env(make())
