"""Tables of Stable-Baselines3 models are what their `predict` does."""

import gymnasium as gym
import numpy as np
import pytest

from stablemix import MDP, ModelError, evaluate, measure_mixing, policy_table

sb3 = pytest.importorskip("stable_baselines3")


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "DQN"])
def test_greedy_table_is_the_deterministic_prediction(algorithm):
    env = gym.make("FrozenLake-v1")
    model = getattr(sb3, algorithm)("MlpPolicy", env, seed=0)
    actions, _ = model.predict(np.arange(16), deterministic=True)
    assert (policy_table(model, env, deterministic=True) == np.eye(4)[actions]).all()


def test_table_has_the_frequencies_of_predict():
    env = gym.make("stablemix/RiverSwim-v0")
    ppo, dqn = sb3.PPO("MlpPolicy", env, seed=0), sb3.DQN("MlpPolicy", env, seed=0, buffer_size=10)
    ppo.policy.action_net.weight.data *= 300
    dqn.exploration_rate = 0.4
    frequencies = ppo.predict(np.tile(np.arange(6), 5000))[0].reshape(-1, 6).mean(axis=0)
    assert policy_table(ppo, env)[:, 1] == pytest.approx(frequencies, abs=0.03)
    frequencies = np.mean([dqn.predict(np.arange(6))[0] for _ in range(1000)], axis=0)
    assert policy_table(dqn, env)[:, 1] == pytest.approx(frequencies, abs=0.05)


def test_a_mask_blind_model_is_scored_and_measured():
    env = sb3.common.monitor.Monitor(gym.make("stablemix/Inventory-v0"))
    model = sb3.A2C("MlpPolicy", env, seed=0)
    table = policy_table(model, env)
    assert not table[~MDP.from_env(env).mask].any()
    assert measure_mixing(env, model, seed=0).slem == pytest.approx(evaluate(env, table).slem)
    with pytest.raises(ModelError, match="observation_space"):
        policy_table(model, gym.make("FrozenLake-v1"))
