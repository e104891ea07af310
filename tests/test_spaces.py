"""Composite spaces, and measuring in environments that state no model."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, iterate

import stablemix as sm
from stablemix.envs.spaces import FiniteSpace

SPACES = [
    Tuple([Discrete(2, start=3), Discrete(3)]),
    MultiDiscrete([2, 3], start=[-1, 5], dtype=np.int32),
    Dict(shelf=Discrete(3), open=Discrete(2)),
    Dict(a=Tuple([Discrete(1), MultiBinary(1)]), b=MultiDiscrete([[3], [1]])),
]


class Ring(gym.Env):
    """Six states in any space. The last of six actions moves on with probability 1/2, and pays the position."""

    def __init__(self, observation_space, action_space, stated):
        self.observation_space, self.action_space = observation_space, action_space
        self.states, self.actions = FiniteSpace.of(observation_space), FiniteSpace.of(action_space)
        if stated:
            self.P, self.r = np.repeat(np.eye(6)[:, None], 6, axis=1), np.zeros((6, 6))
            self.P[:, 5], self.r[:, 5] = (np.eye(6) + np.roll(np.eye(6), 1, axis=1)) / 2, 10 + np.arange(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.states.position(options["state"]) if options else 0
        return self.states.values(self.at), {}

    def step(self, action):
        moves = self.actions.position(action) == 5
        reward, self.at = moves * (10 + self.at), (self.at + (moves and self.np_random.random() < 0.5)) % 6
        return self.states.values(self.at), reward, False, False, {}


@pytest.mark.parametrize("space", SPACES)
def test_values_are_numbered_as_gymnasium_batches_them(space):
    finite, many = FiniteSpace.of(space), batch_space(space, 40)
    many.seed(0)
    batch = many.sample()
    positions = finite.positions(batch)
    assert positions.tolist() == [finite.position(value) for value in iterate(many, batch)]
    assert set(positions) == set(range(6)) and many.contains(finite.values(positions))
    assert all(space.contains(finite.values(k)) and finite.position(finite.labels[k]) == k for k in range(6))


@pytest.mark.parametrize("space", SPACES)
def test_composite_spaces_are_read_planned_saved_and_measured(space, tmp_path):
    env = sm.RecordHistograms(Ring(space, space, stated=True))
    sm.Agent(sm.optimal_plan(sm.MDP.from_env(env))).save(tmp_path / "agent.npz")
    agent, (observation, _) = sm.Agent.load(tmp_path / "agent.npz"), env.reset(seed=0)
    action = agent.predict(observation)[0]
    assert agent.plan.gain == pytest.approx(12.5) and space.contains(action) and env.step(action)[1] == 10
    assert env.histograms.sum() == 2
    result = sm.measure_mixing(env, agent, rollouts=100, steps=5, start=observation, seed=0)
    assert result.follows_model and result.start_set
    with pytest.raises(sm.ModelError, match="Observations must be"):
        agent.predict(77)


def test_a_learner_is_measured_in_its_real_environment_against_long_runs():
    env = Ring(Discrete(6), Discrete(6), stated=False)
    learner = sm.LearningAgent(env, max_gain_loss=0, seed=0).learn(5000)
    truth = sm.evaluate(Ring(Discrete(6), Discrete(6), stated=True), learner).tv_curve(15, 2)
    for agent in (learner, learner.policy):
        result = sm.measure_mixing(env, agent, rollouts=1000, steps=15, start=2, seed=0)
        assert result.tv == pytest.approx(truth, abs=0.07) and result.gain == pytest.approx(12.5, abs=0.05)
        assert (result.exact is None) == (agent is not learner)
        assert json.dumps(result.to_dict(), allow_nan=False) and "within 1/4" in str(result) and result.plot()


def test_blackjack_is_learnt():
    env = gym.make("Blackjack-v1")
    agent = sm.LearningAgent(env, max_gain_loss=0, seed=0).learn(30_000)
    assert (20, 10, 0) in agent.plan.mdp.states
    assert (agent.predict((20, 10, 0))[0], agent.predict((10, 10, 0))[0]) == (0, 1)  # stick on 20, and hit on 10
