"""Our environments and agents in Stable-Baselines3's hands, and its environments and models in ours."""

import gymnasium as gym
import numpy as np
import pytest
from test_spaces import Ring

import stablemix as sm
from stablemix.envs import REGISTERED, families

sb3 = pytest.importorskip("stable_baselines3")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
make_vec_env = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env

ROOM = "stablemix/ContinuousThermostat-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [listing.id for listing in REGISTERED])
def test_an_id_is_enough(name):
    envs = make_vec_env(name, 2)
    model = sb3.PPO("MlpPolicy", name, device="cpu", policy_kwargs={"net_arch": []})
    envs.step(model.predict(envs.reset())[0])
    assert envs.get_images()[0].shape == (128, 128, 3)


def test_a_dummy_vec_env_serves_as_an_environment():
    envs = vec_env.VecNormalize(make_vec_env("stablemix/Forest-v0", 2, env_kwargs={"ages": 3}), norm_obs=False)
    plan = sm.optimal_plan(envs)
    assert plan.gain == pytest.approx(3.24)
    assert sm.measure_mixing(envs, sm.Agent(plan, envs), seed=0).follows_model
    assert sm.LearningAgent(envs, seed=0).learn(100).num_timesteps == 100
    assert sm.discretize(make_vec_env("Pendulum-v1", 2), 3, samples=2).n_states == 9
    with pytest.raises(sm.ModelError, match="VecNormalize"):
        sm.discretize(vec_env.VecNormalize(make_vec_env("Pendulum-v1", 2)), 3)


def test_a_table_sees_states_through_the_wrappers_and_the_normalisation(tmp_path):
    river = gym.make("stablemix/RiverSwim-v0")
    envs = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: gym.wrappers.FlattenObservation(river)]))
    model = sb3.PPO("MlpPolicy", envs, seed=0)
    envs.obs_rms.mean[:], envs.obs_rms.var[:] = np.linspace(0, 1, 6), 0.02
    model.policy.action_net.weight.data *= 100
    draws = model.predict(np.tile(envs.normalize_obs(np.eye(6)), (4000, 1)))[0].reshape(-1, 6).mean(axis=0)
    model.save(tmp_path / "model")
    for table in (sm.policy_table(model, river), sm.policy_table(sb3.PPO.load(tmp_path / "model"), envs)):
        assert table[:, 1] == pytest.approx(draws, abs=0.03)
    assert sm.measure_mixing(envs, model, rollouts=100, seed=0).slem == pytest.approx(sm.evaluate(river, model).slem)


def test_a_clone_acts_as_its_agent_and_can_be_saved_and_trained(tmp_path):
    env = gym.make("stablemix/Inventory-v0", capacity=8)
    agent = sm.Agent(sm.softmax_plan(env, 0.1))
    agent.to_sb3(env, n_steps=64, seed=0).save(tmp_path / "clone")
    clone = sb3.PPO.load(tmp_path / "clone", env)
    assert sm.policy_table(clone, env) == pytest.approx(agent.policy, abs=1e-6)
    assert sm.evaluate(env, clone).gain == pytest.approx(agent.plan.gain)
    assert clone.learn(64).num_timesteps == 64


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.MultiDiscrete([2, 3]),
        gym.spaces.Dict(a=gym.spaces.MultiBinary(1), b=gym.spaces.Discrete(3)),
        gym.spaces.Tuple([gym.spaces.Discrete(3, start=1), gym.spaces.Discrete(2)]),
    ],
)
def test_clones_observe_composite_spaces(space):
    env = Ring(space, gym.spaces.Discrete(6), stated=True)
    agent = sm.Agent(sm.softmax_plan(env, 0.3))
    if isinstance(space, gym.spaces.Tuple):
        with pytest.raises(sm.ModelError, match="FlattenObservation"):
            agent.to_sb3(env)
        env = gym.wrappers.FlattenObservation(env)
    assert sm.policy_table(agent.to_sb3(env), env) == pytest.approx(agent.policy, abs=1e-6)


def test_a_clone_holds_composite_actions_only_if_their_parts_are_independent():
    env = Ring(gym.spaces.Discrete(6), gym.spaces.MultiDiscrete([2, 3]), stated=True)
    assert sm.Agent(sm.optimal_plan(env)).to_sb3(env).predict(0)[0].tolist() == [1, 2]
    agent = sm.Agent(sm.optimal_plan(env))
    with pytest.raises(sm.ModelError, match="independently"):
        sm.agents.cloning.clone_into_ppo(np.tile([0.5, 0, 0, 0, 0, 0.5], (6, 1)), agent.plan.mdp, env, {})


def test_a_policy_on_a_box_is_measured_with_no_model_as_its_grid_agent_is(tmp_path):
    env = gym.make(ROOM)
    grid = sm.discretize(env, (16, range(2)), bounds={0: (18, 26)}, samples=50)
    agent = sm.FastMixingAgent(grid, max_gain_loss=0.3, effort=0.1)
    agent.to_sb3(env).save(tmp_path / "clone")
    clone = sb3.PPO.load(tmp_path / "clone")
    assert sm.policy_table(clone, grid) == pytest.approx(agent.policy, abs=1e-6)
    options = {"rollouts": 500, "steps": 40, "start": (25.0, 0), "parts": 3, "seed": 0}
    known, unknown = sm.measure_mixing(env, agent, **options), sm.measure_mixing(env, clone, **options)
    assert unknown.exact is None and unknown.parts == 6
    assert unknown.gain == pytest.approx(known.gain, abs=5 * known.gain_error)
    assert unknown.response[:, 0] == pytest.approx(known.response[:, 0], abs=0.2)
    assert abs(unknown.mixing_time - known.mixing_time) <= 4


def test_a_model_that_does_not_fit_is_refused():
    agent = sm.Agent(sm.optimal_plan(families.forest(3)))
    with pytest.raises(sm.ModelError, match="shape"):
        agent.to_sb3(gym.make("stablemix/Forest-v0"))
    with pytest.raises(sm.ModelError, match="Discrete or MultiDiscrete"):
        agent.to_sb3(gym.make("Pendulum-v1"))
