"""The single and the vector environment sample the model that they expose."""

import copy
import warnings

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse as sp
from gymnasium.utils.env_checker import check_env
from scipy.stats import chisquare

from stablemix import MDP, ModelError, TabularEnv, TabularVectorEnv, effective_policy, evaluate
from stablemix.envs import FAMILIES, families, sampling

IDS = [family.id for family in FAMILIES]


def masked_model():
    rng = np.random.default_rng(0)
    mask = [[0, 1, 1], [1, 0, 1], [1, 1, 1], [0, 0, 1]]
    return MDP(rng.dirichlet(np.ones(4), (4, 3)), rng.random((4, 3)), mask=mask, states="abcd", initial={"b": 1})


def assert_drawn_from(law, draws):
    assert chisquare(np.bincount(draws, minlength=len(law)), law * len(draws)).pvalue > 1e-4


@pytest.mark.parametrize("name", IDS)
def test_registered_environment_passes_gymnasiums_checks(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        env = gym.make(name, render_mode="ansi")
        check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().strip()
    assert (
        gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json())).unwrapped.r.shape == env.unwrapped.r.shape
    )


@pytest.mark.parametrize("name", IDS)
def test_a_learner_that_ignores_the_mask_is_truncated_and_never_terminated(name):
    env = gym.make(name)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=1000)
    assert [env.step(action)[2:4] for action in actions] == [(False, False)] * 999 + [(False, True)]


@pytest.mark.parametrize(("state", "action", "taken"), [(0, 2, 2), (0, 0, 1), (1, 1, 0), (3, 1, 2)])
def test_steps_follow_the_action_or_the_first_available_one(state, action, taken):
    mdp = masked_model()
    law, reward = mdp.P.toarray()[3 * state + taken], mdp.r[state, taken]
    env, envs = TabularEnv(mdp), TabularVectorEnv(mdp, 50_000)
    assert (env.P[state, action] == law).all()
    assert env.r[state, action] == reward

    env.reset(seed=0)
    steps = [(env.reset(options={"state": state}), env.step(action))[1] for _ in range(3000)]
    assert_drawn_from(law, [step[0] for step in steps])
    assert {step[1] for step in steps} == {reward}
    assert (steps[-1][4]["action_mask"] == mdp.mask[steps[-1][0]]).all()
    assert (env.action_masks() == mdp.mask[steps[-1][0]]).all()

    envs.reset(seed=0, options={"state": state})
    observations, rewards, _, _, info = envs.step(np.full(50_000, action))
    assert_drawn_from(law, observations)
    assert (rewards == reward).all()
    assert (info["action_mask"] == mdp.mask[observations]).all()


def test_effective_policy_scores_a_mask_blind_policy_as_the_environment_does():
    env, blind = TabularEnv(masked_model()), np.full((4, 3), 1 / 3)
    effective = effective_policy(env.mdp, blind)
    assert effective[0] == pytest.approx([0, 2 / 3, 1 / 3])
    assert evaluate(env, effective).gain == pytest.approx(evaluate(MDP(env.P, env.r), blind).gain)


def test_reset_takes_the_initial_law_an_observation_or_a_label():
    env = TabularEnv(masked_model())
    assert [env.reset(options=options)[0] for options in (None, {"state": 3}, {"state": "c"})] == [1, 3, 2]
    for state in (4, -1, "z"):
        with pytest.raises(ModelError, match=str(state)):
            env.reset(options={"state": state})


def test_bad_steps_are_refused():
    env, envs = TabularEnv(masked_model()), TabularVectorEnv(masked_model(), 2)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset(), envs.reset()
    for action in (-1, 3):
        with pytest.raises(ValueError, match="from 0 to 2"):
            env.step(action)
        with pytest.raises(ValueError, match="copy 1"):
            envs.step([0, action])
    with pytest.raises(ValueError, match="integer"):
        envs.step([0.5, 1])


def test_a_copy_continues_as_the_original_does():
    env = TabularEnv(families.garnet())
    env.reset(seed=1)
    twin = copy.deepcopy(env)
    assert [env.step(0)[0] for _ in range(20)] == [twin.step(0)[0] for _ in range(20)]


def test_a_large_model_stays_sparse():
    env = TabularEnv(families.forest(100_000))
    env.reset(options={"state": 99_999})
    assert env.step(1)[:2] == (0, 2)
    with pytest.raises(ModelError, match=r"GiB.*env\.mdp\.P"):
        _ = env.P


def test_native_vector_environment_keeps_gymnasiums_timing():
    def history(mode):
        envs = gym.make_vec("stablemix/Forest-v0", 3, vectorization_mode=mode, fire=0, ages=3, max_episode_steps=4)
        envs.reset(seed=0)
        return type(envs), [[part.tolist() for part in envs.step(np.zeros(3, int))[:4]] for _ in range(11)]

    assert history(None) == (TabularVectorEnv, history("sync")[1])


def test_following_a_policy_gives_its_law():
    mdp = masked_model()
    policy = mdp.mask / mdp.mask.sum(axis=1, keepdims=True)
    envs = TabularVectorEnv(mdp, 50_000)
    envs.reset(seed=0)
    *_, last = envs.follow(policy, 2)
    assert_drawn_from(np.linalg.matrix_power(np.einsum("sa,sat->st", policy, envs.P), 2)[1], last)


@pytest.mark.parametrize("concentration", [0.05, 1, 1e6])
def test_alias_cells_add_up_to_each_row(concentration):
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.full(30, concentration), 200) * (rng.random((200, 30)) < rng.random((200, 1)))
    rows[0], rows[1], rows[2] = 0, 1, np.eye(30)[4]
    rows /= np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)
    table = sampling.AliasSampler(sp.csr_array(rows))
    for row, first, width in zip(rows, table.first, table.width.astype(int), strict=True):
        kept = table.edge[first : first + width] - np.arange(width)
        shares = np.column_stack([kept, 1 - kept]).ravel() / max(width, 1)
        assert (shares >= 0).all()
        assert np.bincount(table.columns[2 * first : 2 * (first + width)], shares, 30) == pytest.approx(row, abs=1e-10)


def test_cached_rows_are_bounded(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_CACHED_ENTRIES", 10)
    rows = sampling.CachedRows(sp.csr_array(np.full((100, 2), 0.5)))
    assert all(rows[row] == ([0.5], [0, 1]) for row in range(100))
    assert len(rows) <= 6
