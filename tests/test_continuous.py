import json
import math
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from stablemix import Agent, FastMixingAgent, ModelError, discretize, measure_mixing, optimal_plan
from stablemix.cli import main

THERMOSTAT = "stablemix/ContinuousThermostat-v0"
EXAMPLES = Path(__file__).parent.parent / "agents"


class Rotation(gym.Env):
    """Turns a point of [0, 1) by a fixed amount, so it never mixes. Only `place` sets its state."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,), dtype=float), gym.spaces.Discrete(1, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random()
        return np.array([self.x]), {}

    def step(self, action):
        paid, self.x = self.x, (self.x + 0.1251) % 1
        return np.array([self.x]), paid, False, False, {}


def place(env, point):
    env.x = point[0]


def test_a_cell_is_split_in_proportion_to_its_overlaps():
    model = discretize(Rotation(), 10, samples=1000, set_state=place)
    assert model.P.toarray()[0, 1:3] == pytest.approx([0.749, 0.251], abs=2e-3)
    assert model.r[:, 0] == pytest.approx(np.arange(0.05, 1, 0.1), abs=1e-4)
    assert model.states[0] == (0.05,) and Agent(optimal_plan(model)).predict([0.3])[0] == 3


def test_the_measurement_exposes_mixing_that_only_the_grid_has():
    model = discretize(Rotation(), 10, samples=100, set_state=place)
    result = measure_mixing(Rotation(), optimal_plan(model), rollouts=1000, steps=80, start=[0.33], seed=0)
    assert result.tv.min() > 0.7 and result.exact[-1] < 0.05 and result.mixing_time is None
    assert "grid mixes faster" in str(result) and result.gain == pytest.approx(0.5, abs=0.02)
    assert result.response[:2, 0] == pytest.approx([0.4551, 0.5802])
    assert json.dumps(result.to_dict(), allow_nan=False) and result.plot().get_legend()


def test_a_fine_grid_agrees_with_the_real_system():
    room = discretize(gym.make(THERMOSTAT), (100, range(2)), bounds={0: (19, 25)}, samples=200)
    agent = FastMixingAgent(room, criterion="mixing_time", start=(24, 0))
    result = measure_mixing(room, agent, rollouts=2000, steps=40, start=(24, 0), seed=0)
    assert np.abs(result.tv - result.exact).max() < 0.12 and result.gain == pytest.approx(result.grid_gain, rel=0.02)


def test_bounds_that_are_too_tight_are_reported():
    model = discretize(gym.make(THERMOSTAT), (10, 2), bounds={0: (20, 21)}, samples=20)
    assert "Widen them" in str(measure_mixing(model, optimal_plan(model), rollouts=100, steps=10, seed=0))


def test_a_saved_agent_takes_observations_and_returns_actions(tmp_path):
    env = gym.make("Pendulum-v1")
    agent = Agent(optimal_plan(discretize(env, (9, 9), actions=[-2, 0.5, 2], samples=4)))
    agent.save(tmp_path / "agent.npz")
    loaded, batch = Agent.load(tmp_path / "agent.npz"), np.array([env.reset(seed=k)[0] for k in range(20)])
    assert np.array_equal(loaded.predict(batch)[0], agent.predict(batch)[0]) and loaded.predict(batch)[0].shape == (
        20,
        1,
    )
    assert env.action_space.contains(loaded.predict(batch[0])[0])
    assert measure_mixing(env, loaded, rollouts=50, steps=5, seed=0).steps == 5
    with pytest.raises(ModelError, match="3 finite numbers"):
        loaded.predict([0.0, 1.0])


def test_an_episode_restarts_and_the_environment_is_left_alone():
    env = gym.make("CartPole-v1", sutton_barto_reward=True)
    env.reset(seed=0)
    before = env.unwrapped.state.copy()
    model = discretize(env, 3, bounds={1: (-2, 2), 3: (-3, 3)}, samples=10)
    fallen = model.grid.cells([4.0, 0, 0.4, 2.9])
    assert model.r[fallen, 0] < -0.8 and model.P[2 * int(fallen), int(model.grid.cells([0, 0, 0, 0]))] > 0.8
    assert np.array_equal(env.unwrapped.state, before)


@pytest.mark.parametrize(
    "env, options, message",
    [
        (Rotation(), {}, "Pass set_state"),
        (Rotation(), {"set_state": lambda env, point: None}, "does not put"),
        (Rotation(), {"set_state": lambda env, point: place(env, point / 2)}, "does not put"),
        ("CartPole-v1", {}, "Axis 1 is unbounded"),
        ("FrozenLake-v1", {}, "LearningAgent"),
        ("Pendulum-v1", {"bins": (5, 5, 5)}, "make one angle"),
        ("Pendulum-v1", {"bins": 2000}, "4,000,000 cells"),
        ("Pendulum-v1", {"bins": 900, "samples": 100}, "the limit is 100,000,000"),
        ("Pendulum-v1", {"actions": [0, 3]}, r"actions\[1\]"),
        ("Pendulum-v1", {"bounds": {1: (2, -2)}}, "in that order"),
        ("Pendulum-v1", {"bounds": {2: (0, 1)}}, "axes from 0 to 1"),
    ],
)
def test_what_cannot_be_gridded_is_refused(env, options, message):
    with pytest.raises(ModelError, match=message):
        discretize(gym.make(env) if isinstance(env, str) else env, **{"bins": 4} | options)


def test_the_thermostat_follows_its_physics():
    check_env(gym.make(THERMOSTAT).unwrapped)
    env = gym.make(THERMOSTAT, noise=0, minutes=60, resistance=3, capacity=1, cooling=5)
    env.reset(options={"state": (24, 0)})
    observation, reward, *_ = env.step(1)
    assert observation == pytest.approx([17 + 7 * math.exp(-1 / 3), 1])
    assert reward == pytest.approx(-(0.2 * 5 / 2.5 + 0.5 * 2**2 + 0.03))
    env = gym.make(THERMOSTAT, noise=0.5, minutes=6000)
    env.reset(seed=0)
    assert np.std([env.step(0)[0][0] for _ in range(900)]) == pytest.approx(0.5 * math.sqrt(4 / 2), rel=0.1)


def test_the_command_grids_and_measures(capsys):
    grid = ["ContinuousThermostat", "--bins", "20", "2", "--bounds", "0=18:26", "--samples", "30"]
    assert main(["measure", *grid, "--optimal", "--rollouts", "100", "--steps", "10", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["grid_gain"] < 0
    assert main(["plan", "ContinuousThermostat-v0"]) == 2
    assert "--bins" in capsys.readouterr().err


def test_the_pendulum_swings_up():
    returns = runpy.run_path(str(EXAMPLES / "pendulum.py"))["returns"]
    assert len(returns) == 100 and np.mean(returns) >= -200


def test_a_fleet_settles_much_sooner_after_a_blackout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "blackout.py"))
    assert 3 * example["settling"]["fast mixing"] <= example["settling"]["optimal"]
    assert example["extra_cost"] <= 0.03
