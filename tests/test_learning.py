import gymnasium as gym
import numpy as np
import pytest

from stablemix import Agent, FastMixingAgent, LearningAgent, ModelError, PlanningError, evaluate


class Opaque(gym.Env):
    """Shows nothing of an environment but its spaces, `reset` and `step`."""

    def __init__(self, env):
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.reset, self.step = env.reset, env.step


class Lock(gym.Env):
    """Only one action in each state leads on, and the others return to the start. Random play never gets far."""

    observation_space, action_space = gym.spaces.Discrete(25, start=100), gym.spaces.Discrete(3, start=-1)

    def __init__(self, prize=1.0):
        self.prize, self.steps = prize, 0

    def reset(self, *, seed=None, options=None):
        self.depth = 0
        return 100, {}

    def step(self, action):
        self.steps += 1
        self.depth = self.depth + 1 if action == self.depth % 3 - 1 else 0
        return 100 + self.depth, self.prize if self.depth == 24 else 0.0, self.depth == 24, False, {}


@pytest.mark.parametrize("name", ["Thermostat", "MachineReplacement", "Inventory"])
def test_it_nearly_matches_the_plan_that_knows_the_model(name):
    env = gym.make(f"stablemix/{name}-v0")
    known = FastMixingAgent(env).plan
    truth = evaluate(env, LearningAgent(Opaque(env), seed=0).learn(100_000))
    assert truth.gain >= 0.97 * known.optimum.gain
    assert truth.mixing_time() <= 1.5 * known.mixing_time()


def test_it_explores_deeply_and_restarts_episodes():
    env = Lock()
    agent = LearningAgent(env, max_gain_loss=0, seed=0).learn(5000)
    assert env.steps == agent.num_timesteps == 5000
    assert agent.estimate.supported[:24].all() and agent.estimate.left_out_states == [124]
    assert agent.plan.gain == pytest.approx(1 / 24)
    assert agent.predict(np.array([100, 101, 102]))[0].tolist() == [-1, 0, 1]


def test_a_time_limit_is_not_learnt_as_a_transition():
    env = gym.make("stablemix/RiverSwim-v0", max_episode_steps=9)
    counts = LearningAgent(env, seed=0).learn(3000).estimate.counts.toarray()
    assert counts.sum() == 3000 and not counts[env.unwrapped.mdp.P.toarray() == 0].any()


def test_a_loaded_agent_goes_on_learning(tmp_path):
    env = gym.make("stablemix/Inventory-v0", capacity=8)
    agent = LearningAgent(env, max_gain_loss=0.05, seed=1).learn(2000)
    assert np.array_equal(agent.policy, LearningAgent(env, max_gain_loss=0.05, seed=1).learn(2000).policy)
    agent.save(tmp_path / "agent.npz")
    loaded = LearningAgent.load(tmp_path / "agent.npz", env)
    assert np.array_equal(loaded.policy, agent.policy) and loaded.estimate.notes == agent.estimate.notes
    added = loaded.learn(500).estimate.counts - agent.estimate.counts
    assert added.min() == 0 and added.sum() == 500 and loaded.plan.request.max_gain_loss == 0.05
    with pytest.raises(ModelError, match="no environment"):
        LearningAgent.load(tmp_path / "agent.npz").learn(1)
    with pytest.raises(ModelError, match="does not fit"):
        LearningAgent.load(tmp_path / "agent.npz", Lock())
    Agent(agent.plan).save(tmp_path / "plain.npz")
    with pytest.raises(ModelError, match="not a LearningAgent"):
        LearningAgent.load(tmp_path / "plain.npz")


def test_a_saved_learner_keeps_its_options(tmp_path):
    env, options = (
        gym.make("stablemix/Forest-v0", ages=4),
        {"criterion": "slem", "max_recovery_cost": 3.0, "effort": 0.5},
    )
    LearningAgent(env, seed=0, **options).learn(300).save(tmp_path / "agent.npz")
    request = LearningAgent.load(tmp_path / "agent.npz", env).learn(100).plan.request
    assert {name: getattr(request, name) for name in options} == options
    assert LearningAgent(env).criterion == "mean_mixing_time"
    with pytest.raises(ModelError, match="max_recovery_cost"):
        LearningAgent(env, max_recovery_cost=-1)


def test_misuse_is_explained():
    for use in (lambda agent: agent.predict(100), lambda agent: agent.policy, lambda agent: agent.save("unused")):
        with pytest.raises(PlanningError, match="Call learn"):
            use(LearningAgent(Lock()))
    with pytest.raises(ModelError, match="discretize"):
        LearningAgent(gym.make("Pendulum-v1"))
    with pytest.raises(ModelError, match="total_timesteps"):
        LearningAgent(Lock()).learn(0)
    with pytest.raises(ModelError, match="State 123, action 1: the reward is nan"):
        LearningAgent(Lock(prize=np.nan), seed=0).learn(5000)
