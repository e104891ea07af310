"""Real Stable-Baselines3 models, trained briefly, beside our agents in its tools."""

import random

import gymnasium as gym
import numpy as np
import pytest

from stablemix import MDP, FastMixingAgent, Method, StableLPAgent, compare, evaluate, policy_table
from stablemix.baselines import jobs, store
from stablemix.baselines.learners import train
from stablemix.envs import families

sb3 = pytest.importorskip("stable_baselines3")
evaluate_policy = pytest.importorskip("stable_baselines3.common.evaluation").evaluate_policy
make_vec_env = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env

MODEL = families.machine_replacement(ages=6)
BRIEFLY = {"PPO": {"n_steps": 128, "n_epochs": 4}, "A2C": {}, "DQN": {"exploration_final_eps": 0.3}}


def make_env():
    return gym.make("stablemix/MachineReplacement-v0", ages=6)


def earned(agent, deterministic=False):
    """The reward per step in `evaluate_policy`, over a vector environment."""
    envs = make_vec_env(make_env, n_envs=16, seed=1)
    totals, lengths = evaluate_policy(agent, envs, 16, deterministic=deterministic, return_episode_rewards=True)
    return sum(totals) / sum(lengths)


@pytest.mark.parametrize("algorithm", BRIEFLY)
def test_the_table_of_a_trained_model_is_what_it_predicts_and_earns(algorithm):
    model = getattr(sb3, algorithm)("MlpPolicy", make_env(), learning_rate=0.003, seed=0, **BRIEFLY[algorithm])
    table = policy_table(model.learn(512), make_env())
    assert np.abs(table - 0.5).max() > 0.1
    draws = [model.predict(np.arange(6))[0] for _ in range(1000)]  # DQN tosses one coin for a whole batch
    assert np.mean(draws, axis=0) == pytest.approx(table[:, 1], abs=0.06)
    greedy = policy_table(model, make_env(), deterministic=True)
    assert (greedy.argmax(axis=1) == model.predict(np.arange(6), deterministic=True)[0]).all()
    assert earned(model) == pytest.approx(evaluate(MODEL, table).gain, abs=0.3)


@pytest.mark.parametrize("build", [FastMixingAgent, lambda env, **options: StableLPAgent(env, 0.5, **options)])
def test_our_agents_earn_their_stated_gain_in_evaluate_policy(build):
    agent = build(make_env(), max_gain_loss=0.2, seed=0)
    assert earned(agent) == pytest.approx(agent.plan.gain, abs=agent.plan.gain_loss / 4)


@pytest.mark.parametrize("learner", ["ppo", "a2c", "dqn"])
def test_the_tuned_learners_learn_in_any_unit_of_reward(learner):
    small = MODEL.replace(r=1e-4 * MODEL.r + 50)
    optimal, uniform, *rows = compare(small, ["optimal", "uniform", learner], 20_000, 1, workers=1, cache=None).rows
    assert [(row["policy"], row["given"]) for row in rows] == [("sampled", "samples"), ("greedy", "samples")]
    assert rows[1]["gain"] - uniform["gain"] > 0.9 * (optimal["gain"] - uniform["gain"])
    assert 20_000 <= rows[0]["steps"] < 23_000


def test_a_time_limit_is_not_taken_for_the_end_of_the_task():
    # Waiting pays 1 now. Moving pays nothing now, and then 3 for ever, which no one-step episode from state 0 sees.
    delayed = MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [3, 3]])
    model = train("dqn", delayed, 6000, 0, n_envs=16, episode_steps=1, learning_rate=0.01, target_update_interval=64)
    assert model.predict(0, deterministic=True)[0] == 1


def test_the_entropy_sweep_speeds_mixing_at_a_cost():
    result = compare(families.machine_replacement(), ["ppo-entropy"], 16_000, 1, workers=1, cache=None)
    none, *_, most = (row for row in result.rows if row["policy"] == "sampled")
    assert (none["method"], most["method"]) == ("ppo ent_coef=0.0", "ppo ent_coef=1.0")
    assert most["gain"] < none["gain"] and most["slem"] < none["slem"]


def test_a_trained_policy_outlives_new_code_but_not_new_settings(tmp_path, monkeypatch):
    first = compare(MODEL, ["a2c"], 512, 2, workers=1, cache=tmp_path)
    assert first.rows[0]["gain"] != first.rows[2]["gain"]
    monkeypatch.setattr(store, "_own_software", lambda: "edited")
    trained = []
    monkeypatch.setattr(jobs, "train", lambda *args, **options: trained.append(args) or train(*args, **options))
    assert compare(MODEL, ["a2c"], 512, 2, workers=1, cache=tmp_path).rows == first.rows
    assert not trained
    compare(MODEL, [Method("a2c", gamma=0.5)], 512, 2, workers=1, cache=tmp_path)
    assert len(trained) == 2


def test_training_repeats_in_other_processes_and_spares_the_global_generators():
    before = random.getstate()
    here, there = (compare(MODEL, ["ppo", "dqn"], 2000, 1, workers=count, cache=None) for count in (1, 2))
    assert random.getstate() == before
    assert [row | {"seconds": 0} for row in here.rows] == [row | {"seconds": 0} for row in there.rows]


def test_a_users_own_model_is_scored_both_ways():
    def own(env, timesteps, seed):
        return sb3.A2C("MlpPolicy", env, seed=seed).learn(timesteps)

    model = own(make_env(), 50, 0)
    rows = compare(make_env(), [model, own], 50, 1, workers=1, cache=None).rows
    assert [(row["method"], row["steps"]) for row in rows] == [("A2C", 50)] * 2 + [("own", 50)] * 2
    assert rows[0]["gain"] == evaluate(MODEL, policy_table(model, MODEL)).gain
