"""The files in released/ were written by release 0.1.0, and figures.json holds what it reported of them."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import stablemix as sm

FOLDER = Path(__file__).with_name("released")
FIGURES = json.loads((FOLDER / "figures.json").read_text())


@pytest.mark.parametrize("name", ["model.npz", "model.csv"])
def test_a_model_opens_whole(name):
    saved, built = sm.read_mdp(FOLDER / name), sm.MDP.from_env(gym.make("stablemix/Thermostat-v0", levels=6))
    assert (saved.states, saved.actions) == (built.states, built.actions)
    assert np.allclose(saved.P.toarray(), built.P.toarray()) and np.allclose(saved.r, built.r)


@pytest.mark.parametrize("name", FIGURES)
def test_a_plan_keeps_its_figures_and_its_criterion(name, tmp_path):
    sm.Plan.load(FOLDER / f"{name}.npz").save(tmp_path / "again.npz")
    for plan in (sm.Plan.load(FOLDER / f"{name}.npz"), sm.Plan.load(tmp_path / "again.npz")):
        then = FIGURES[name]
        assert (plan.gain, plan.slem, plan.budget) == pytest.approx((then["gain"], then["slem"], then["budget"]))
        assert (plan.request.criterion, plan.stage, plan.binding) == (then["criterion"], then["stage"], then["binding"])
        assert f"{plan.gain:.7g}" in str(plan)


def test_a_plan_keeps_its_request():
    plan = sm.Plan.load(FOLDER / "plan.npz")
    assert plan.request.epsilon == 0.1 and plan.request.start[plan.mdp.state_index((5, "off"))] == 1
    assert [(limit.name, limit.at_most) for limit in plan.request.limits] == [("duty", 0.6)]
    assert "estimate" in sm.Plan.load(FOLDER / "estimated_plan.npz").notes[-1]


@pytest.mark.parametrize("kind", [sm.FastMixingAgent, sm.StableLPAgent, sm.Agent])
def test_an_agent_acts(kind):
    name = {sm.FastMixingAgent: "fast_mixing", sm.StableLPAgent: "stable_lp", sm.Agent: "optimal"}[kind]
    agent = kind.load(FOLDER / f"{name}_agent.npz", seed=0)
    assert agent.predict(np.full(20_000, 5))[0].mean() == pytest.approx(agent.policy[5, 1], abs=0.02)


def test_a_learner_keeps_its_counts_and_goes_on():
    agent = sm.LearningAgent.load(FOLDER / "learning_agent.npz", gym.make("stablemix/Thermostat-v0", levels=6))
    assert agent.num_timesteps == 2000 and agent.plan.intervals.gain.low < agent.plan.gain
    assert agent.learn(100).num_timesteps == 2100 and agent.plan.request.criterion == "mixing_time"


def test_a_grid_agent_takes_raw_observations():
    agent, env = sm.Agent.load(FOLDER / "grid_agent.npz"), gym.make("Pendulum-v1")
    assert isinstance(agent.plan.mdp, sm.GridModel)
    assert env.action_space.contains(agent.predict(env.reset(seed=0)[0])[0])
